"""Apply an op's formula to its executions, whatever format it is from."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

from tfgauge.base.tensor_types import Shape
from tfgauge.core.formulas import (
    other_rules,  # noqa: F401
    product_rules,  # noqa: F401
    rules,
)
from tfgauge.core.formulas.rules import Cost, NeedsRun, Unknown
from tfgauge.core.table import Executions, OpShapes, Record, Table
from tfgauge.readers.protos.nodes import is_control, node_of

# Importing the rules registers them.

CostOfOne = Callable[[OpShapes], Cost]


def set_executions(
    record: Record,
    executions: Executions,
    bytes_made: Callable[[Sequence[Shape]], int],
) -> None:
    """`bytes_made` gives the bytes of outputs that have these shapes."""
    record.executions = executions
    if executions:
        usual = max(executions, key=executions.__getitem__)
        record.input_shapes = usual.inputs
        record.output_shapes = usual.outputs
    record.output_bytes = sum(
        times * bytes_made(shapes.outputs)
        for shapes, times in executions.items()
    )


def price(record: Record, find_formula: Callable[[], CostOfOne | None]) -> bool:
    """Fill in a record's costs from its executions. True if a run could say
    more.

    `find_formula` gives None for an op that is free, and raises Unknown for one
    that has no rule.
    """
    record.macs = 0
    record.flops = 0
    record.uncounted = ""
    if record.runs == 0:
        return False
    try:
        formula = find_formula()
        if formula is None:
            return False
        priced = [
            (formula(shapes), times)
            for shapes, times in record.executions.items()
            if times
        ]
        macs = sum(times * int(cost.macs) for cost, times in priced)
        flops = sum(times * int(cost.flops) for cost, times in priced)
    except Unknown as reason:
        record.uncounted = str(reason)
        # With its runs unknown, it may turn out never to run.
        return isinstance(reason, NeedsRun) or record.runs is None
    except Exception as error:  # a user's rule, or a malformed op
        record.uncounted = f"its rule failed: {error!r}"
        return False
    record.macs = macs
    record.flops = flops
    if record.runs is None:  # so those are only of the runs that are sure
        record.uncounted = rules.UNKNOWN_RUNS
    return record.runs is None


@contextlib.contextmanager
def temporary_rules() -> Iterator[None]:
    """Rules that are registered in this block end with it. tfgauge's own
    are there before it starts, since this file imports them."""
    before = dict(rules.RULES)
    try:
        yield
    finally:
        rules.RULES.clear()
        rules.RULES.update(before)


# Count a dilated convolution by the layer's own positions.
#
# TensorFlow dilates some convolutions by moving space into the batch, which
# pads it. What is computed there is cropped away afterwards, and is not
# counted.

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
