"""Statistics of timing samples. No clock is read here."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypedDict


class Summary(TypedDict):
    median: float
    mean: float
    min: float
    p90: float
    p99: float
    spread: float  # the interquartile range


class Ratio(NamedTuple):
    value: float
    noise: float  # the factor, either way, by which chance could have moved it


def percentile(values: Sequence[float], percent: float) -> float:
    """The value below which `percent` percent lie, interpolated."""
    ranked = sorted(values)
    position = (len(ranked) - 1) * percent / 100
    below = int(position)
    above = min(below + 1, len(ranked) - 1)
    weight = position - below
    return ranked[below] * (1 - weight) + ranked[above] * weight


def summarize(values: Sequence[float]) -> Summary:
    return {
        "median": percentile(values, 50),
        "mean": math.fsum(values) / len(values),
        "min": min(values),
        "p90": percentile(values, 90),
        "p99": percentile(values, 99),
        "spread": percentile(values, 75) - percentile(values, 25),
    }


def t_quantile(probability: float, freedom: float) -> float:
    """Student's t, by integrating its density from the middle outward.

    With t = sqrt(freedom) x tan(angle), the range is finite, and the density
    is a power of cos(angle).
    """
    log_scale = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    scale = math.exp(log_scale) / math.sqrt(math.pi)
    step = math.pi / 8000
    area = 0.5
    angle = 0.0
    while area < probability and angle < math.pi / 2 - step:
        density = scale * math.cos(angle + step / 2) ** (freedom - 1)
        area += density * step
        angle += step
    return math.sqrt(freedom) * math.tan(angle)


def estimate_ratio(
    new: Sequence[float], old: Sequence[float], confidence: float = 0.99
) -> Ratio:
    """new / old, from independent estimates of each.

    The noise is Welch's interval on the logarithms.
    """
    import statistics  # slow to import, and most commands do not need it

    new_logs = [math.log(value) for value in new]
    old_logs = [math.log(value) for value in old]
    ratio = math.exp(statistics.fmean(new_logs) - statistics.fmean(old_logs))
    if len(new) < 2 or len(old) < 2:
        return Ratio(ratio, noise=math.inf)

    # These are the variances of the two means.
    new_variance = statistics.variance(new_logs) / len(new)
    old_variance = statistics.variance(old_logs) / len(old)
    variance = new_variance + old_variance
    if not variance:
        return Ratio(ratio, noise=1.0)
    freedom = variance**2 / (
        new_variance**2 / (len(new) - 1) + old_variance**2 / (len(old) - 1)
    )
    margin = t_quantile((1 + confidence) / 2, freedom) * math.sqrt(variance)
    return Ratio(ratio, noise=math.exp(min(margin, 50)))  # avoids overflow


def mean_ratio(ratios: Sequence[float], confidence: float) -> Ratio:
    """The geometric mean of several estimates of one ratio, and Student's
    interval around it."""
    import statistics

    logs = [math.log(ratio) for ratio in ratios]
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    margin = t_quantile((1 + confidence) / 2, len(logs) - 1) * error
    return Ratio(math.exp(statistics.fmean(logs)), math.exp(margin))
