"""Ranking and searching settings, with no process started."""

import random

import pytest

from tfgauge.base import machine
from tfgauge.graph.job import Request
from tfgauge.threads import grid_search, ranking, sweeps, thread_report
from tfgauge.threads.messages import Plan, Ready, Setting, Slice
from tfgauge.threads.threads_result import Trials, make_result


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
    slow = row(1, [20, 21, 19, 22, 20])
    near = row(2, [10.5, 9.5, 11, 10.2, 9.9])
    fast = row(4, [10, 10, 10, 9.8, 10], p99=50)
    assert ranking.choose_best([slow, near, fast], False, None, 4) is near
    assert [r["tie"] for r in (slow, near, fast)] == [False, True, True]
    assert ranking.choose_best([slow, fast], False, None, 4) is fast
    assert ranking.choose_best([slow, fast], False, 10, 4) is slow


@pytest.mark.parametrize("seed", range(20))
def test_search_on_a_noisy_64_core_surface(seed):
    rng = random.Random(seed)
    branches = rng.choice([1, 2, 4, 8, 16])
    serial = rng.uniform(0.01, 0.2)
    handoff = 10 ** rng.uniform(-3.5, -1.5)
    crowding = rng.uniform(0.05, 0.6)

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


def trial(intra, times_ms):
    """A setting that ran once in each round, and took these times."""
    ready = Ready(
        model_path="model",
        computation={},
        heading="",
        warnings=[],
        batch_size=1,
        has_free_batch=False,
        machine=machine.describe(),
        pools=None,
        affinity=[0],
        load_ms=1,
        first_run_ms=1,
        run_ms=1,
        rss=None,
    )
    rounds = [[Slice([ms], ms / 1000, ms / 1000, 1, None)] for ms in times_ms]
    return sweeps.Trial(Setting(1, intra), [ready], rounds)


def result_of(trials, is_tuned=False, max_p99_ms=None):
    return make_result(Plan(None, Request()), trials, is_tuned, max_p99_ms)


@pytest.mark.parametrize(
    ("max_p99_ms", "figures"),
    [
        (None, "12.500 ms, against 10.000 ms"),
        (99, "80.00 samples/s, against 100.00 samples/s"),
    ],
)
def test_a_tie_with_a_much_slower_setting_is_warned_of(max_p99_ms, figures):
    trials = Trials([trial(1, [9, 12.5, 16]), trial(2, [10, 10, 10])])
    found = result_of(trials, max_p99_ms=max_p99_ms)
    assert found["best"]["intra_op_threads"] == 1
    (warning,) = [each for each in found["warnings"] if "tie" in each]
    assert figures in warning
    assert "Raise --steps or --seconds" in warning


def test_a_close_tie_is_not_warned_of():
    found = result_of(Trials([trial(1, [9, 10.9, 16]), trial(2, [10] * 3)]))
    assert found["best"]["intra_op_threads"] == 1
    assert not any("tie" in each for each in found["warnings"])


def test_a_default_that_was_not_measured_is_not_said_to_be_unbeaten():
    def report(trials):
        return thread_report.report("", result_of(trials, True), "text")

    winner = trial(1, [10, 10])
    default = trial(0, [10, 10])
    assert "nothing beat" in report(Trials([winner, default]))
    assert "nothing beat" not in report(Trials(searched=[winner]))  # Ctrl-C
    default.error = "it ended with SIGKILL"
    assert "nothing beat" not in report(Trials([winner, default]))
