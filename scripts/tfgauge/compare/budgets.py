"""How much each metric may grow, as --max_increase says it."""

import dataclasses
import re
from fractions import Fraction

from tfgauge.base.errors import UserError, did_you_mean
from tfgauge.base.units import parse_size
from tfgauge.compare.figures import COUNTS

METRICS = (*COUNTS, "latency")

_COUNT_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9}
_TIME_UNITS = {"ms": 1, "s": 1000}
_LIMIT = re.compile(r"\+?(?P<number>\d+\.?\d*|\.\d+) *(?P<unit>\w*|%)")


@dataclasses.dataclass(frozen=True)
class Budget:
    """Exact, so that 10% more is within a budget of 10%."""

    text: str  # as it was typed
    amount: Fraction  # in the metric's own unit, or else in percent
    is_percent: bool = False

    def allowed_increase(self, old: float) -> Fraction:
        if self.is_percent:
            return self.amount * Fraction(old) / 100
        return self.amount


def _parse_budget(metric: str, text: str) -> Budget:
    if metric == "bytes" and not text.endswith("%"):
        return Budget(text, Fraction(parse_size(text)))
    units = _TIME_UNITS if metric == "latency" else _COUNT_UNITS
    if match := _LIMIT.fullmatch(text):
        number = Fraction(match["number"])
        if match["unit"] == "%":
            return Budget(text, number, is_percent=True)
        if match["unit"] in units:
            return Budget(text, number * units[match["unit"]])
        if number == 0:  # which needs no unit
            return Budget(text, number)
    example = "2s" if metric == "latency" else "2G"
    raise UserError(
        f"--max_increase {metric}={text}: write it as 5% or {example}."
    )


def parse_budgets(texts: list[str]) -> dict[str, Budget]:
    """By metric. A text may hold several, with spaces or commas between."""
    budgets = {}
    for text in texts:
        for spec in re.split(r"[, ]+(?=\w+=)", text):
            metric, equals, limit = spec.partition("=")
            metric = metric.strip()
            if metric not in METRICS or not equals:
                raise UserError(
                    f"--max_increase {spec}: write NAME=LIMIT, where NAME is "
                    f"one of {', '.join(METRICS)}."
                    f"{did_you_mean(metric, METRICS)}"
                )
            budgets[metric] = _parse_budget(metric, limit.strip())
    return budgets
