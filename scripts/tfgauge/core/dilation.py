"""Count a dilated convolution by the layer's own positions.

TensorFlow dilates some convolutions by moving space into the batch, which pads
it. What is computed there is cropped away afterwards, and is not counted.
"""

import math
from collections import defaultdict
from fractions import Fraction

from tfgauge.core.table import Record, Table
from tfgauge.graphdef.names import is_control, node_of

# Each by TensorFlow's names and by TFLite's.
_RESHAPES = {
    "Squeeze",
    "ExpandDims",
    "Reshape",
    "SQUEEZE",
    "EXPAND_DIMS",
    "RESHAPE",
}
_CROPS = {"BatchToSpaceND", "BATCH_TO_SPACE_ND"}


def _output_over_input(mover: Record) -> Fraction:
    """The ratio of their elements, over all of the op's executions."""
    taken = 0
    made = 0
    for shapes, times in mover.executions.items():
        if not shapes.inputs[0] or not shapes.outputs[0]:
            return Fraction(1)
        taken += times * math.prod(shapes.inputs[0])
        made += times * math.prod(shapes.outputs[0])
    return Fraction(made, taken) if taken and made else Fraction(1)


def _share_by_source(gradient: Record, table: Table) -> Fraction:
    """The share of a gradient's MACs that is not spent on padding."""
    source = table.records[node_of(gradient.inputs[2])]
    while source.type in _RESHAPES:
        source = table.records[node_of(source.inputs[0])]
    if source.type == "SpaceToBatchND":
        return 1 / _output_over_input(source)
    return Fraction(1)


def _share_by_user(record: Record, users: dict[str, list[Record]]) -> Fraction:
    """The share of a convolution's output that is not cropped away."""
    for user in users[record.name]:
        if user.type in _CROPS:
            return _output_over_input(user)
        if user.type in _RESHAPES:
            return _share_by_user(user, users)
    return Fraction(1)


def undo_padding(table: Table) -> None:
    users = defaultdict(list)
    for record in table.records.values():
        if record.inputs and not is_control(record.inputs[0]):
            users[node_of(record.inputs[0])].append(record)
    for record in table.records.values():
        if not record.macs or "conv" not in record.type.lower():
            continue
        if "Backprop" in record.type:
            share = _share_by_source(record, table)
        else:
            share = _share_by_user(record, users)
        macs = int(record.macs * share)
        record.flops -= 2 * (record.macs - macs)
        record.macs = macs
