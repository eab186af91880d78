"""Apply the rules to one op's executions."""

from tfgauge.base.data_types import is_float
from tfgauge.base.shapes import byte_size
from tfgauge.count.records import Record

# Importing the rules registers them.
from tfgauge.formulas import (
    linalg_rules,  # noqa: F401
    other_rules,  # noqa: F401
    product_rules,  # noqa: F401
    rules,
)
from tfgauge.formulas.rules import Op, Unknown
from tfgauge.graphdef.nodes import Nodes, input_dtypes, output_dtypes
from tfgauge.run.traces import Executions
from tfgauge.shapes.trip_counts import ValueOf


def _set_shapes(
    record: Record, dtypes: list[int], executions: Executions
) -> None:
    record.executions = executions
    if executions:
        usual = max(executions, key=executions.__getitem__)
        record.input_shapes = usual.inputs
        record.output_shapes = usual.outputs
    record.output_bytes = 0
    for shapes, times in executions.items():
        record.output_bytes += times * sum(
            map(byte_size, dtypes, shapes.outputs)
        )


def price(
    record: Record, nodes: Nodes, executions: Executions, value_of: ValueOf
) -> bool:
    """Fill in a record from its executions. True if a trace could say more."""
    node = nodes[record.name]
    made = output_dtypes(node)
    _set_shapes(record, made, executions)
    record.macs = 0
    record.flops = 0
    record.uncounted = ""
    if record.runs == 0:
        return False
    try:
        # Its inputs' dtypes are slow to find, and matter only if it makes no
        # floats.
        dtypes = made
        if not any(map(is_float, made)):
            dtypes = input_dtypes(nodes, node) + made
        formula = rules.formula_for(node, dtypes)
    except Unknown as reason:
        record.uncounted = str(reason)
        return record.runs is None  # it may turn out never to run
    if formula is None:
        return False
    if record.runs is None:
        record.uncounted = rules.UNKNOWN_RUNS
        return True

    macs = 0
    flops = 0
    try:
        for shapes, times in executions.items():
            cost = formula(Op(node, shapes.inputs, shapes.outputs, value_of))
            macs += times * int(cost.macs)
            flops += times * int(cost.flops)
    except Unknown as reason:
        record.uncounted = str(reason)
        return True
    except Exception as error:  # a user's rule, or a malformed op
        record.uncounted = f"its rule failed: {error!r}"
        return False
    record.macs = macs
    record.flops = flops
    return False
