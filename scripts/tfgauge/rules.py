"""Count an op of your own:

    from tfgauge.rules import Cost, rule

    @rule("MyOp")
    def my_op(op):
        return Cost(macs=op.size(0) * op.input(1)[-1])

A rule of yours replaces tfgauge's for the same op. Those are in count/.
"""

from tfgauge.count.rules import Cost, Op, Unknown, rule

__all__ = ["Cost", "Op", "Unknown", "rule"]
