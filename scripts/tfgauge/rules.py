"""Count an op of your own:

    from tfgauge.rules import Cost, rule

    @rule("MyOp")
    def my_op(op):
        return Cost(macs=op.size(0) * op.input(1)[-1])

tfgauge's own rules are in core/formulas/. They are imported here, before yours,
so that a rule of yours for the same op replaces them.
"""

from tfgauge.core.formulas import (
    other_rules,  # noqa: F401
    product_rules,  # noqa: F401
)
from tfgauge.core.formulas.rules import Cost, Op, Unknown, rule

__all__ = ["Cost", "Op", "Unknown", "rule"]
