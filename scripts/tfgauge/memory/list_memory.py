"""The bytes that a loop's lists hold: its results, and what gradients need."""

from tfgauge.base import data_types
from tfgauge.base.shapes import byte_size
from tfgauge.core.table import Record, Table
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.nodes import Node, Nodes, attr, input_dtypes
from tfgauge.graphdef.op_types import any_of

APPENDS = any_of(
    r"TensorList(SetItem|PushBack) TensorArrayWrite\w* StackPush\w*"
)
_FILLS = any_of(
    r"TensorList(FromTensor|Scatter\w*) TensorArray(Scatter|Split)\w*"
)
_READS = op_types.IDENTITIES | {"ReadVariableOp"}


def writes_list(op: str) -> bool:
    return bool(APPENDS.fullmatch(op) or _FILLS.fullmatch(op))


def copies_list(node: Node) -> bool:
    """The gradient of a list starts as one of zeros, as large as that."""
    is_of_list = attr(node, "T") == data_types.VARIANT
    return bool(node.op == "ZerosLike" and is_of_list)


def _item_of(write: Node) -> str:
    """The tensor that an op appends."""
    return str(write.input[1 if "Push" in write.op else 2])


def _is_same_each_iteration(nodes: Nodes, tensor: str) -> bool:
    """A list holds such a tensor many times, but its bytes once."""
    source = control_flow.source_in_iteration(
        nodes, walk.origin(nodes, tensor, _READS)
    )
    if source.op in op_types.ENTERS or source.op == "Const":
        return True
    return control_flow.is_loop_invariant(nodes, source)


def _is_in_another_list(nodes: Nodes, tensor: str) -> bool:
    """A gradient keeps each iteration's state and each iteration's result.
    These are the same tensors, one iteration apart."""
    merge = control_flow.source_in_iteration(nodes, tensor)
    back_edge = control_flow.back_edge(nodes, merge)
    if back_edge is None:
        return False
    result = walk.origin(nodes, back_edge.input[0], op_types.IDENTITIES)
    return any(
        walk.origin(nodes, _item_of(node), op_types.IDENTITIES) == result
        for node in nodes.values()
        if APPENDS.fullmatch(node.op)
    )


def _lists_made(write: Node, table: Table, nodes: Nodes) -> int:
    """An inner loop starts a new list in each iteration of the outer one."""
    source = control_flow.source_in_iteration(nodes, write.input[0])
    if control_flow.back_edge(nodes, source):
        source = control_flow.loop_entry(nodes, source)
    maker = walk.origin_node(nodes, source.name)
    is_handed_on = maker.op in op_types.MERGES  # by the outer loop
    return 1 if is_handed_on else table.records[maker.name].runs or 1


def added_bytes(record: Record, table: Table, nodes: Nodes) -> int:
    """What an op that writes to a list adds to it over all iterations."""
    node = nodes[record.name]
    dtypes = input_dtypes(nodes, node)
    items = {
        shapes: max(map(byte_size, dtypes, shapes.inputs))
        for shapes in record.executions
    }
    largest = max(items.values(), default=0)
    if _FILLS.fullmatch(node.op):
        return largest
    if node.op == "TensorListSetItem":
        always_same_place = walk.const_value(nodes, node.input[1]) is not None
        if always_same_place:
            return 0
    item = _item_of(node)
    if _is_same_each_iteration(nodes, item) or _is_in_another_list(nodes, item):
        return 0
    total = sum(items[run] * times for run, times in record.executions.items())
    # The item of the last iteration is still an activation of its own.
    return max(0, total // _lists_made(node, table, nodes) - largest)
