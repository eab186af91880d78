"""Which ops need no buffer of their own for their result."""

import math

from tfgauge.core.table import Record
from tfgauge.formulas import op_lists
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.nodes import Nodes

STORED = {"Const", "Placeholder", *op_types.VARIABLES}
# Ops that hand on their input's buffer,
VIEWS = {
    *op_types.ALIASES,
    *op_types.MERGES,
    *"""
    Reshape Squeeze ExpandDims Bitcast EnsureShape IdentityN ReadVariableOp
    CheckNumerics NoOp TensorListGetItem TensorArrayReadV3 Assign AssignAdd
    AssignSub TensorListPopBack
    """.split(),
}
# and ops that do when their output has as many elements.
_VIEWS_IF_SAME_SIZE = set(
    "StridedSlice Slice Pad Tile Pack Unpack Split BroadcastTo Sum".split()
)
# Ops that write their result over an input that nothing else needs.
IN_PLACE = {
    *op_lists.ELEMENTWISE,
    *"AddN Select SelectV2 ZerosLike Snapshot".split(),
    *"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3".split(),
}


def viewed_input(op: str, slot: int) -> int:
    """Which input a view's output shares its buffer with."""
    if op == "IdentityN":
        return slot
    if op == "Split":  # its axis comes first
        return 1
    if op == "TensorArrayReadV3":  # its flow tensor stands for the array
        return -1
    return 0


def _reverses(record: Record, nodes: Nodes) -> bool:
    """A slice such as x[::-1] keeps every element, and is still a copy."""
    if record.type != "StridedSlice":
        return False
    strides = walk.const_value(nodes, record.inputs[3])
    return strides is not None and bool((strides < 0).any())


def is_view(record: Record, nodes: Nodes) -> bool:
    """Does this op hand on a buffer, and touch none of its bytes?"""
    if record.type in VIEWS or record.type in STORED:
        return True
    if record.type != "Transpose" and record.type not in _VIEWS_IF_SAME_SIZE:
        return False
    taken = record.input_shapes[viewed_input(record.type, 0)]
    made = record.output_shapes[0]
    if taken is None or made is None:
        return False
    if record.type in _VIEWS_IF_SAME_SIZE:
        is_same_size = math.prod(taken) == math.prod(made)
        return is_same_size and not _reverses(record, nodes)
    axes = walk.const_value(nodes, record.inputs[1])
    if axes is None:
        return False
    # A transpose moves no bytes if only axes of size 1 change places.
    moved = [axis for axis in axes if taken[axis] != 1]
    return moved == sorted(moved)
