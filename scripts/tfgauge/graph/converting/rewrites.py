"""Change a job's graph so that converters take it, and it computes the same."""

import itertools

from tfgauge.base.tensor_types import FREE
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import cpu_rewrites
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    Nodes,
    canonical,
    copy_node,
    data_inputs,
    dtype_of,
    graph_of,
    is_control,
    make_constant,
    make_node,
    node_of,
    rewired,
    tensor_name,
)

_WITHOUT_REF = {"RefSwitch": "Switch", "RefEnter": "Enter"}
_PLACE_OF_ELEMENT_SHAPE = {
    "TensorListReserve": 0,
    "TensorListFromTensor": 1,
    "TensorListStack": 1,
}


def _with_constant_settings(job: GraphJob, nodes: Nodes) -> Nodes:
    return nodes | {
        feed.node: make_constant(feed.node, feed.make(), feed.dtype)
        for feed in job.feeds
        if feed.is_a_setting
    }


def _with_branches_taken(nodes: Nodes) -> Nodes:
    """Keep only the side of a TensorFlow 1 branch that a constant chooses, as
    is_training does in batch normalization. Converters fail on most others."""
    kept = dict(nodes)
    dead: set[str] = set()
    not_taken: set[str] = set()  # the outputs of a Switch
    moved: dict[str, str] = {}

    def is_dead(tensor: str) -> bool:
        return node_of(tensor) in dead or canonical(tensor) in not_taken

    def pass_on(node: Node, tensor: str) -> None:
        inputs = [tensor, *filter(is_control, node.input)]
        dtype = {"type": dtype_of(nodes, node.name)}
        kept[node.name] = make_node(node.name, "Identity", inputs, T=dtype)

    for given in control_flow.in_order(nodes):
        inputs = [moved.get(canonical(t), t) for t in given.input]
        node = kept[given.name] = rewired(given, inputs)
        if node.op in op_types.MERGES and not control_flow.back_edge(
            nodes, given
        ):
            live = [t for t in data_inputs(given) if not is_dead(t)]
            if len(live) == 1:
                pass_on(node, moved.get(canonical(live[0]), live[0]))
            elif not live:
                dead.add(node.name)
        elif any(map(is_dead, given.input)):
            dead.add(node.name)
        elif node.op in ("Switch", "RefSwitch"):
            condition = walk.const_value(kept, node.input[1])
            if condition is not None:
                pass_on(node, node.input[0])
                not_taken.add(tensor_name(node.name, int(not condition)))
                moved[tensor_name(node.name, 1)] = node.name
    return {name: node for name, node in kept.items() if name not in dead}


def _with_sized_lists(nodes: Nodes, batch_size: int) -> Nodes:
    """A loop traced for any batch leaves the first size of its lists' elements
    free, and TFLite needs it."""
    sized = dict(nodes)
    for name, node in nodes.items():
        if node.op not in _PLACE_OF_ELEMENT_SHAPE:
            continue
        place = _PLACE_OF_ELEMENT_SHAPE[node.op]
        shape = walk.const_value(nodes, node.input[place])
        if shape is not None and shape.ndim and list(shape[:1]) == [FREE]:
            shape = shape.copy()
            shape[0] = batch_size
            constant = make_constant(f"{name}/sized", shape)
            sized[constant.name] = constant
            sized[name] = copy_node(node)
            sized[name].input[place] = constant.name
    return sized


def convertible(job: GraphJob, free_batch: bool, compiled: bool) -> GraphDef:
    nodes = _with_constant_settings(job, cpu_rewrites.runnable_nodes(job))
    nodes = _with_branches_taken(nodes)
    if not free_batch:
        nodes = _with_sized_lists(nodes, job.batch_size)
    graph = graph_of(nodes.values(), job.model.graph)
    for node in graph.node:
        node.op = _WITHOUT_REF.get(node.op, node.op)
        node.attr.pop("_class", None)  # which may name a replaced variable
    if compiled:  # XLA takes a loop only as a whole
        bodies = [function.node_def for function in graph.library.function]
        for node in itertools.chain(graph.node, *bodies):
            node.attr.pop("_lower_using_switch_merge", None)
    return graph
