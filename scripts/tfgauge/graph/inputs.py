"""Find the tensors that must be fed, and cut the graph at them."""

import re
from collections.abc import Iterable

from tfgauge.base import data_types
from tfgauge.base.errors import UserError
from tfgauge.base.reach import reach
from tfgauge.base.shapes import FREE, Shape, shape_of, shapes_fit
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.names import (
    CONTROL,
    canonical,
    is_control,
    node_of,
    split_tensor,
)
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    all_inputs,
    arg_dtypes,
    attr,
    data_inputs,
    declared_shape,
    dtype_of,
    make_placeholder,
    output_dtypes,
    rewired,
)
from tfgauge.graphdef.op_types import op_def

# Ops that wait for an input pipeline. Their outputs are fed instead.
PIPELINE = re.compile(
    r"QueueDequeue\w*|IteratorGetNext(Sync)?|ReaderRead\w*|\w*Unstage\w*"
)


def is_source_op(op: str) -> bool:
    """Does an op of this type bring data in from outside the graph?"""
    return op in op_types.PLACEHOLDERS or PIPELINE.fullmatch(op) is not None


def _fills_its_own_queue(nodes: Nodes, dequeue: Node) -> bool:
    if not dequeue.input:
        return False
    queue = walk.origin(nodes, dequeue.input[0])
    return any(
        "Enqueue" in node.op and walk.origin(nodes, node.input[0]) == queue
        for node in nodes.values()
    )


def _pipeline_ends(nodes: Nodes) -> set[str]:
    """The pipeline ops that can be fed, and that the run would wait at."""
    ends = {name for name, node in nodes.items() if PIPELINE.fullmatch(node.op)}
    if ends:
        ends -= control_flow.enclosed(nodes)
    return {
        name for name in ends if not _fills_its_own_queue(nodes, nodes[name])
    }


def find_inputs(
    nodes: Nodes, roots: list[str], named: Iterable[str]
) -> list[str]:
    """The tensors to feed: those named, and whatever else the roots wait on."""
    nodes = walk.prune(nodes, roots)
    named = set(named)
    pipeline_ends = _pipeline_ends(nodes)
    inputs = set()

    def needs_feeding(name: str) -> bool:
        return name in pipeline_ends or nodes[name].op in op_types.PLACEHOLDERS

    def is_input(tensor: str) -> bool:
        name = node_of(tensor)
        if tensor in named or needs_feeding(name):
            return True
        if nodes[name].op == "PlaceholderWithDefault":
            default = walk.prune(nodes, [name])
            return any(needs_feeding(source) for source in default)
        return False

    def visit(tensor: str) -> list[str]:
        name = node_of(tensor)
        data_tensor = name if is_control(tensor) else tensor
        if not is_input(data_tensor):
            return [canonical(source) for source in all_inputs(nodes[name])]
        only_waits = is_control(tensor) and name in pipeline_ends
        if not only_waits:
            inputs.add(canonical(data_tensor))
        return []

    reach(roots, visit)
    places = {name: place for place, name in enumerate(nodes)}

    def graph_order(tensor: str) -> tuple[int, int]:
        name, slot = split_tensor(tensor)
        return places[name], slot

    return sorted(inputs, key=graph_order)


def _dequeued_shape(nodes: Nodes, dequeue: Node, slot: int) -> Shape:
    """A queue states the shape of one element, and a dequeue how many."""
    queue = walk.origin_node(nodes, dequeue.input[0])
    element_shapes = attr(queue, "shapes", [])
    if slot >= len(element_shapes):
        return None
    rows = []
    for tensor in data_inputs(dequeue)[1:]:
        count = walk.const_value(nodes, tensor)
        rows.append(FREE if count is None else int(count))
    return (*rows, *(shape_of(element_shapes[slot]) or ()))


def stated_shape(nodes: Nodes, tensor: str) -> Shape:
    """A tensor's shape as its node's attributes have it."""
    name, slot = split_tensor(tensor)
    node = nodes[name]
    if (shape := declared_shape(node)) is not None:
        return shape
    if slot == CONTROL:
        return None
    for key in "output_shapes", "_output_shapes":
        protos = attr(node, key, [])
        if slot < len(protos) and not protos[slot].unknown_rank:
            return shape_of(protos[slot])
    if node.op.startswith("QueueDequeue"):
        return _dequeued_shape(nodes, node, slot)
    return None


def dtype_to_feed(nodes: Nodes, tensor: str) -> int:
    """A tensor's dtype. If its op is unknown, the ops that take it may say."""
    if dtype := dtype_of(nodes, tensor):
        return dtype
    for user, position in walk.find_users(nodes)[node_of(tensor)]:
        definition = op_def(user.op)
        if definition and canonical(user.input[position]) == tensor:
            dtypes = []
            for arg in definition.input_arg:
                dtypes += arg_dtypes(user, arg)
            if position < len(dtypes):
                return dtypes[position]
    return data_types.UNKNOWN


def _check_can_be_fed(nodes: Nodes, tensors: list[str]) -> None:
    names = {node_of(tensor) for tensor in tensors}
    inner = {
        name for name in names if nodes[name].op not in op_types.PLACEHOLDERS
    }
    if not inner:
        return
    if enclosed := inner & control_flow.enclosed(nodes):
        raise UserError(
            f"{min(enclosed)} is inside a loop or branch, and can't be fed."
        )


def _redirect(nodes: Nodes, new_names: dict[str, str]) -> None:
    """Make nodes take these tensors from elsewhere, and not wait for the ops
    that made them."""
    dropped = {"^" + node_of(tensor) for tensor in new_names}
    for name, node in nodes.items():
        old = [canonical(tensor) for tensor in all_inputs(node)]
        kept = [tensor for tensor in old if tensor not in dropped]
        new = [new_names.get(tensor, tensor) for tensor in kept]
        if new != old:
            nodes[name] = rewired(node, new)


def cut_at(
    nodes: Nodes,
    tensors: list[str],
    signature_shapes: dict[str, Shape],
    given_shapes: dict[str, Shape],
) -> dict[str, str]:
    """Put a placeholder in place of each tensor. Returns their names."""
    _check_can_be_fed(nodes, tensors)
    placeholders = {}
    for tensor in tensors:
        name, slot = split_tensor(tensor)
        node = nodes[name]
        shape = stated_shape(nodes, tensor)
        if shape is None:
            shape = signature_shapes.get(tensor)
        # A placeholder's shape is a constraint. Another op's may be stale.
        is_binding = node.op.startswith("Placeholder")
        if not is_binding and not shapes_fit(shape, given_shapes.get(tensor)):
            shape = None
        if len(output_dtypes(node)) != 1:  # the node stays, for its others
            name = f"{name}/fed_{slot}"
        nodes[name] = make_placeholder(
            name, dtype_to_feed(nodes, tensor), shape
        )
        placeholders[tensor] = name
    renamed = {old: new for old, new in placeholders.items() if old != new}
    if renamed:
        _redirect(nodes, renamed)
    return placeholders
