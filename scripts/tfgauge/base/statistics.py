"""Statistics of timing samples. No clock is read here."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

# Quantiles of Student's t, by the degrees of freedom.
_T_COLUMNS = (0.95, 0.975, 0.99, 0.995)
_T_TABLE = {
    1: (6.314, 12.706, 31.821, 63.657),
    2: (2.920, 4.303, 6.965, 9.925),
    3: (2.353, 3.182, 4.541, 5.841),
    4: (2.132, 2.776, 3.747, 4.604),
    5: (2.015, 2.571, 3.365, 4.032),
    6: (1.943, 2.447, 3.143, 3.707),
    7: (1.895, 2.365, 2.998, 3.499),
    8: (1.860, 2.306, 2.896, 3.355),
    10: (1.812, 2.228, 2.764, 3.169),
    15: (1.753, 2.131, 2.602, 2.947),
    20: (1.725, 2.086, 2.528, 2.845),
    30: (1.697, 2.042, 2.457, 2.750),
}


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
    """Student's t. Between two rows of the table it takes the larger value."""
    rows = [row for least, row in _T_TABLE.items() if least <= max(1, freedom)]
    return rows[-1][_T_COLUMNS.index(round(probability, 3))]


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
