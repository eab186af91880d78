"""Statistics of timing samples. No clock is read here."""

import math
import statistics
from collections.abc import Sequence


def percentile(values: Sequence[float], share: float) -> float:
    """The value below which `share` percent lie, interpolated."""
    ranked = sorted(values)
    low, weight = divmod((len(ranked) - 1) * share / 100, 1)
    high = min(int(low) + 1, len(ranked) - 1)
    return ranked[int(low)] * (1 - weight) + ranked[high] * weight


def summary(values: Sequence[float]) -> dict[str, float]:
    """Median, mean, tails, and the spread as the interquartile range."""
    return {
        "median": percentile(values, 50),
        "mean": math.fsum(values) / len(values),
        "min": min(values),
        "p90": percentile(values, 90),
        "p99": percentile(values, 99),
        "spread": percentile(values, 75) - percentile(values, 25),
    }


def t_quantile(share: float, freedom: float) -> float:
    """Student's t, by integrating its density."""
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    step, area, angle = math.pi / 8000, 0.5, 0.0
    while area < share and angle < math.pi / 2 - step:  # t = sqrt(v) tan(angle)
        density = (
            scale
            / math.sqrt(math.pi)
            * math.cos(angle + step / 2) ** (freedom - 1)
        )
        area, angle = area + density * step, angle + step
    return math.sqrt(freedom) * math.tan(angle)


def ratio(
    new: Sequence[float], old: Sequence[float], confidence: float = 0.99
) -> tuple[float, float]:
    """new / old from independent estimates of each, and the factor by which
    noise could have moved it (Welch's interval on the logarithms)."""
    logs = [[math.log(value) for value in side] for side in (new, old)]
    change = math.exp(statistics.fmean(logs[0]) - statistics.fmean(logs[1]))
    if min(map(len, logs)) < 2:
        return change, math.inf
    errors = [statistics.variance(side) / len(side) for side in logs]
    if not any(errors):
        return change, 1.0
    shares = (
        e**2 / (len(side) - 1) for e, side in zip(errors, logs, strict=True)
    )
    freedom = sum(errors) ** 2 / sum(shares)
    margin = t_quantile((1 + confidence) / 2, freedom) * math.sqrt(sum(errors))
    return change, math.exp(min(margin, 50))
