"""Judge the change of one metric against its budget."""

from __future__ import annotations

import itertools
import statistics
from fractions import Fraction
from typing import TYPE_CHECKING, TypedDict

from tfgauge.base.statistics import estimate_ratio
from tfgauge.compare.budgets import Budget
from tfgauge.compare.figures import Samples

if TYPE_CHECKING:
    from typing_extensions import NotRequired

OK = "ok"
INCONCLUSIVE = "inconclusive"
OVER_BUDGET = "over budget"
NOT_COMPARABLE = "not comparable"

# What separate processes differ by, however long each is timed. The probe
# corrects less of that in a short model.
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


def _steady_times(timing: Samples) -> list[float]:
    """Samples over their probes, as the medians of a few stretches of time."""
    pairs = zip(timing.samples_ms, timing.probe_ms, strict=True)
    ratios = [sample / probe for sample, probe in pairs]
    count = min(_STRETCHES, len(ratios))
    edges = [len(ratios) * i // count for i in range(count + 1)]
    return [
        statistics.median(ratios[start:stop])
        for start, stop in itertools.pairwise(edges)
    ]


def judge_timing(
    title: str,
    old: Samples,
    new: Samples,
    budget: Budget | None,
    why_not_gated: str | None,
) -> MetricRow:
    old_ms = float(statistics.median(old.samples_ms))
    new_ms = float(statistics.median(new.samples_ms))
    row = _row(title, old_ms, new_ms, budget)
    if why_not_gated:
        row["verdict"] = f"not gated: {why_not_gated}"
        return row

    factor, noise = estimate_ratio(
        _steady_times(new), _steady_times(old), confidence=0.95
    )
    least_noise = _LEAST_NOISE_IF_SHORT if old_ms < _SHORT_MS else _LEAST_NOISE
    noise = max(noise, least_noise)
    row["change"] = factor - 1
    row["noise"] = noise - 1
    if budget:
        limit = 1 + budget.allowed_increase(old_ms) / Fraction(old_ms)
        if factor <= limit:
            row["verdict"] = OK
        elif factor / noise <= limit:
            row["verdict"] = INCONCLUSIVE
        else:
            row["verdict"] = OVER_BUDGET
    return row
