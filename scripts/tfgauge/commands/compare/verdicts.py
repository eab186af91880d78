"""How much each metric may grow, and whether it has."""

from __future__ import annotations

import dataclasses
import itertools
import re
import statistics
from fractions import Fraction
from typing import TYPE_CHECKING, TypedDict

from tfgauge.base.errors import UserError, did_you_mean
from tfgauge.base.statistics import estimate_ratio
from tfgauge.base.tables import parse_size
from tfgauge.commands.compare.figures import COUNTS, TimedRuns

if TYPE_CHECKING:
    from typing_extensions import NotRequired

    from tfgauge.commands.compare.two_models import PairedTiming

# How much each metric may grow, as --max_increase says it.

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


# Judge the change of one metric against its budget.

OK = "ok"
INCONCLUSIVE = "inconclusive"
OVER_BUDGET = "over budget"
NOT_COMPARABLE = "not comparable"
NOT_GATED = "not gated"

# Timings in separate processes differ by these factors, however many runs each
# has. The speed probe corrects less of that for a model with a short latency.
_LEAST_NOISE = 1.08
_LEAST_NOISE_IF_SHORT = 1.2
_SHORT_MS = 20
_STRETCHES = 5


class MetricRow(TypedDict):
    metric: str
    old: float
    new: float
    budget: str | None
    verdict: str  # empty if there is nothing to judge
    change: float | None  # as a fraction of the old figure
    noise: NotRequired[float]  # likewise
    # Of stored timings: `new` at the machine's speed when `old` was measured,
    # and the speed probe's typical time beside the old and the new.
    new_at_old_speed: NotRequired[float]
    probe_ms: NotRequired[list[float]]
    # Of two models timed in turns: the least and the most that `change` may be.
    interval: NotRequired[list[float]]
    rounds: NotRequired[int]


def _row(
    metric: str, old: float, new: float, budget: Budget | None
) -> MetricRow:
    return {
        "metric": metric,
        "old": old,
        "new": new,
        "budget": budget.text if budget else None,
        "verdict": "",
        "change": new / old - 1 if old else None,
    }


def judge_count(
    metric: str, old: int, new: int, budget: Budget | None
) -> MetricRow:
    row = _row(metric, old, new, budget)
    if budget:
        is_over = new - old > budget.allowed_increase(old)
        row["verdict"] = OVER_BUDGET if is_over else OK
    return row


def _most_ratio(budget: Budget, old_ms: float) -> Fraction:
    return 1 + budget.allowed_increase(old_ms) / Fraction(old_ms)


def judge_pair(timing: PairedTiming, budget: Budget | None) -> MetricRow:
    """A verdict needs the whole interval on one side of the budget."""
    factor, noise = timing.ratio
    row = _row("latency", timing.old_ms, timing.old_ms * factor, budget)
    row["noise"] = noise - 1
    row["interval"] = [factor / noise - 1, factor * noise - 1]
    row["rounds"] = timing.rounds
    if budget:
        limit = _most_ratio(budget, timing.old_ms)
        if factor * noise <= limit:
            row["verdict"] = OK
        elif factor / noise <= limit:
            row["verdict"] = INCONCLUSIVE
        else:
            row["verdict"] = OVER_BUDGET
    return row


def fails(row: MetricRow, strict: bool) -> bool:
    if not row["budget"]:
        return False
    is_open = row["verdict"] == INCONCLUSIVE and not strict
    return row["verdict"] != OK and not is_open


def _steady_times(timing: TimedRuns) -> list[float]:
    """Samples over their probes, as the medians of a few stretches of time."""
    pairs = zip(timing.samples_ms, timing.probe_ms, strict=True)
    ratios = [sample / probe for sample, probe in pairs]
    count = min(_STRETCHES, len(ratios))
    edges = [len(ratios) * i // count for i in range(count + 1)]
    return [
        statistics.median(ratios[start:stop])
        for start, stop in itertools.pairwise(edges)
    ]


def _typical_probe_ms(timing: TimedRuns) -> float:
    """The probe time by which judge_timing() in effect divides the median."""
    steady = statistics.geometric_mean(_steady_times(timing))
    return statistics.median(timing.samples_ms) / steady


def judge_timing(
    title: str,
    old: TimedRuns,
    new: TimedRuns,
    budget: Budget | None,
    why_not_gated: str | None,
) -> MetricRow:
    old_ms = float(statistics.median(old.samples_ms))
    new_ms = float(statistics.median(new.samples_ms))
    row = _row(title, old_ms, new_ms, budget)
    if why_not_gated:
        row["verdict"] = f"{NOT_GATED}: {why_not_gated}"
        return row

    factor, noise = estimate_ratio(
        _steady_times(new), _steady_times(old), confidence=0.95
    )
    least_noise = _LEAST_NOISE_IF_SHORT if old_ms < _SHORT_MS else _LEAST_NOISE
    noise = max(noise, least_noise)
    row["change"] = factor - 1
    row["noise"] = noise - 1
    row["new_at_old_speed"] = old_ms * factor
    row["probe_ms"] = [_typical_probe_ms(old), _typical_probe_ms(new)]
    if budget:
        limit = _most_ratio(budget, old_ms)
        if factor <= limit:
            row["verdict"] = OK
        elif factor / noise <= limit:
            row["verdict"] = INCONCLUSIVE
        else:
            row["verdict"] = OVER_BUDGET
    return row
