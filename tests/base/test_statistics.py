"""Percentiles and intervals, against figures worked out or tabulated."""

import math

import pytest

from tfgauge.base.statistics import estimate_ratio, summarize, t_quantile


def test_summary():
    found = summarize([5, 1, 4, 2, 3, 100, 6, 7, 8, 9, 10])
    assert found == pytest.approx(
        {
            "median": 6,
            "mean": 155 / 11,
            "min": 1,
            "p90": 10,
            "p99": 91,
            "spread": 5,
        }
    )


@pytest.mark.parametrize(
    ("freedom", "quantile"), [(1, 12.706), (4, 2.776), (30, 2.042)]
)
def test_t_quantile_against_the_t_table(freedom, quantile):
    assert t_quantile(0.975, freedom) == pytest.approx(quantile, 0.01)


def test_ratio_and_its_noise():
    logs = [0.1, 0.2, 0.3, 0.4, 0.5]  # with a standard error of sqrt(0.005)
    found = estimate_ratio([math.exp(n) for n in logs], [1, 1], 0.95)
    assert found == pytest.approx(
        (math.exp(0.3), math.exp(2.776 * 0.005**0.5)), 0.001
    )
