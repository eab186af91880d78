"""Price a node of a graph."""

from tfgauge.base.data_types import is_float
from tfgauge.base.shapes import byte_size
from tfgauge.core import pricing
from tfgauge.core.table import Executions, Record
from tfgauge.formulas import rules
from tfgauge.formulas.rules import Op, ValueOf
from tfgauge.graphdef.nodes import Nodes, input_dtypes, output_dtypes


def _price(
    record: Record, nodes: Nodes, executions: Executions, value_of: ValueOf
) -> bool:
    """Fill in a record from its executions. True if a trace could say more."""
    node = nodes[record.name]
    made = output_dtypes(node)

    def find_formula() -> pricing.CostOfOne | None:
        # Its inputs' dtypes are slow to find, and matter only if it makes no
        # floats.
        dtypes = made
        if not any(map(is_float, made)):
            dtypes = input_dtypes(nodes, node) + made
        formula = rules.formula_for(node, dtypes)
        if formula is None:
            return None
        return lambda shapes: formula(Op(node, *shapes, value_of))

    pricing.set_executions(
        record, executions, lambda shapes: sum(map(byte_size, made, shapes))
    )
    return pricing.price(record, find_formula)
