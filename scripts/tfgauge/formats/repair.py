"""Undo what ties a graph to its author's machine or TensorFlow."""

import itertools

from tfgauge.base.errors import UserError
from tfgauge.formats.model import GraphModel
from tfgauge.graphdef import walk
from tfgauge.graphdef.nodes import GraphDef, Node, Nodes, by_name

# Up to this version of GraphDef, an empty shape meant an unknown one.
_LAST_VERSION_WITHOUT_SCALAR_SHAPES = 21
# Ops that need a variable, and what each is on a constant.
_ON_A_CONSTANT = {
    "RefSwitch": "Switch",
    "RefEnter": "Enter",
    "AssignAdd": "Add",
    "AssignSub": "Sub",
}


def unpin(graph: GraphDef) -> None:
    """Free each node of its device, its colocation and its choice of kernel."""
    bodies = [function.node_def for function in graph.library.function]
    for node in itertools.chain(graph.node, *bodies):
        node.device = ""
        for key in "_class", "_kernel":
            if key in node.attr:
                del node.attr[key]


def _mark_unknown_shape(node: Node) -> None:
    if node.op == "Placeholder" and "shape" in node.attr:
        shape = node.attr["shape"].shape
        if not shape.dim:
            shape.unknown_rank = True


def _finish_freezing(nodes: Nodes, node: Node) -> None:
    """Freezing leaves some ops pointing at what is now a constant."""
    if node.op not in _ON_A_CONSTANT or not node.input:
        return
    source = walk.origin_node(nodes, node.input[0])
    if source is not None and source.op == "Const":
        node.op = _ON_A_CONSTANT[node.op]
        node.attr.pop("use_locking", None)


def repair(model: GraphModel) -> None:
    """Change the model's graph in place. Its pins go to model.devices."""
    graph = model.graph
    nodes = by_name(graph)
    if len(nodes) < len(graph.node):
        raise UserError("The graph is broken: two nodes have the same name.")
    is_old = graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_SHAPES
    for node in graph.node:
        if node.device:
            model.devices[node.name] = node.device
        if is_old:
            _mark_unknown_shape(node)
        _finish_freezing(nodes, node)
    unpin(graph)
