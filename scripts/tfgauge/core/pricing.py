"""Apply an op's formula to its executions, whatever format it is from."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from tfgauge.base.shapes import Shape
from tfgauge.core.table import Executions, OpShapes, Record

# Importing the rules registers them.
from tfgauge.formulas import (
    linalg_rules,  # noqa: F401
    other_rules,  # noqa: F401
    product_rules,  # noqa: F401
    rules,
)
from tfgauge.formulas.rules import Cost, NeedsRun, Unknown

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
