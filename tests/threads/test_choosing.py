"""Ranking and searching settings, with no process started."""

import random

import pytest

from tfgauge.threads import grid_search, ranking, sweeps


def row(intra, medians, p99=1):
    return {
        "inter_op_threads": 1,
        "intra_op_threads": intra,
        "clients": 1,
        "xla": False,
        "error": None,
        "tie": False,
        "median_ms": sorted(medians)[2],
        "worker_median_ms": medians,
        "p99_ms": p99,
    }


def test_ties_go_to_fewer_threads():
    slow, near, fast = (
        row(1, [20, 21, 19, 22, 20]),
        row(2, [10.5, 9.5, 11, 10.2, 9.9]),
        row(4, [10, 10, 10, 9.8, 10], 50),
    )
    assert ranking.choose_best([slow, near, fast], False, None, 4) is near
    assert [r["tie"] for r in (slow, near, fast)] == [False, True, True]
    assert ranking.choose_best([slow, fast], False, None, 4) is fast
    assert ranking.choose_best([slow, fast], False, 10, 4) is slow


@pytest.mark.parametrize("seed", range(20))
def test_search_on_a_noisy_64_core_surface(seed):
    rng = random.Random(seed)
    branches, serial = rng.choice([1, 2, 4, 8, 16]), rng.uniform(0.01, 0.2)
    handoff, crowding = 10 ** rng.uniform(-3.5, -1.5), rng.uniform(0.05, 0.6)

    def latency(inter, intra):
        lanes = min(inter, branches)
        work = serial + (1 - serial) / min(lanes**0.7 * intra, 64)
        return (work + handoff * (intra + inter / 4)) * (
            1 + crowding * max(0, lanes * intra / 64 - 1)
        )

    looks = []

    def measure(points):
        looks.extend(points)
        drift = rng.lognormvariate(0, 0.2)
        return [
            latency(*p) * drift * rng.lognormvariate(0, 0.03) for p in points
        ]

    axis = range(1, 65)
    found = grid_search.search([axis, axis], measure, lambda: True)
    assert latency(*found) <= 1.05 * min(
        latency(a, b) for a in axis for b in axis
    )
    assert len(looks) <= 64 * 64 / 10


def test_runs_are_dealt_out_to_the_rounds():
    assert sweeps.runs_by_round(7, 5) == [1, 1, 1, 2, 2]
    assert sweeps.runs_by_round(2, 5) == [1, 1]
