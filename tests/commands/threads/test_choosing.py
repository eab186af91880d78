"""Ranking and searching settings, with no process started."""

import dataclasses
import random

import pytest

from tfgauge import common
from tfgauge.base import machine
from tfgauge.commands.page.of_threads import of_threads
from tfgauge.commands.threads import grid_search, sweeps, thread_report
from tfgauge.commands.threads.ranking import Goal
from tfgauge.commands.threads.threads_result import Trials, make_result
from tfgauge.commands.threads.variants import Variants, Verdict
from tfgauge.commands.threads.workers import (
    Plan,
    Ready,
    Setting,
    Slice,
    Workload,
)
from tfgauge.core.agreement import Agreement
from tfgauge.core.backend import Backend
from tfgauge.core.request import Purpose, Request
from tfgauge.core.result_keys import Variant

PLAN = Plan(None, common.parse(Request(), Purpose.SERVING), Backend)
GRAPH_ALONE = Variants(PLAN)


def trial(intra, times_ms, is_disturbed=False):
    """A setting that ran once in each round, and took these times."""
    ready = Ready(
        workload=Workload("model", {}, "", [], 1, False, None),
        warnings=[],
        machine=machine.describe(),
        pools=None,
        affinity=[0],
        load_ms=1,
        first_run_ms=1,
        run_ms=1,
        rss=None,
        process_seconds=0,
    )
    rounds = [
        [Slice([ms], ms / 1000, ms / 1000, 1, None, 0, is_disturbed)]
        for ms in times_ms
    ]
    return sweeps.Trial(Setting(1, intra), [ready], rounds)


def result_of(*compared, searched=(), **goal):
    trials = Trials(list(compared), list(searched))
    return make_result(GRAPH_ALONE, trials, Goal(**goal))


def report(found):
    return thread_report.report("", found, "text")


STEADY = [10, 10, 10, 10, 10]
WITHIN_3_PERCENT = [10.2, 10.3, 10.2, 10.1, 10.3]
NOISY = [9, 12.5, 16, 8, 15]


@pytest.mark.parametrize("by_throughput", [False, True])
@pytest.mark.parametrize(
    ("simpler", "best", "note"),
    [
        (WITHIN_3_PERCENT, 1, "tie"),
        ([10.6, 10.7, 10.6, 10.7, 10.6], 2, None),  # steadily 6% slower
        (NOISY, 2, "undecided"),
        ([9, 11.5, 10.1, 9.2, 11], 2, "undecided"),  # close, but not shown so
        ([10.1], 2, "undecided"),  # one round shows nothing
    ],
)
def test_a_tie_must_be_shown(simpler, best, note, by_throughput):
    found = result_of(
        trial(1, simpler), trial(2, STEADY), by_throughput=by_throughput
    )
    assert found["best"]["intra_op_threads"] == best
    row = found["results"][0]
    assert (row["tie"], row["undecided"]) == (
        note == "tie",
        note == "undecided",
    )
    assert ("too close" in report(found)) == (note == "undecided")


@pytest.mark.parametrize("seed", range(5))
def test_noise_does_not_make_a_slow_setting_the_best(seed):
    rng = random.Random(seed)
    for _ in range(20):
        slow = [15 * rng.lognormvariate(0, 0.2) for _ in range(5)]
        fast = [10 * rng.lognormvariate(0, 0.2) for _ in range(5)]
        found = result_of(trial(1, slow), trial(2, fast))
        fastest_ms = min(row["median_ms"] for row in found["results"])
        assert found["best"]["median_ms"] <= 1.05 * fastest_ms


def test_a_setting_over_the_limit_is_not_chosen():
    rows = trial(1, [20] * 5), trial(2, [10, 10, 10, 10, 50])
    assert result_of(*rows)["best"]["intra_op_threads"] == 2
    assert result_of(*rows, max_p99_ms=30)["best"]["intra_op_threads"] == 1
    assert result_of(*rows, max_p99_ms=5)["best"] is None


@pytest.mark.parametrize(
    ("other", "is_open"),
    [
        (trial(1, NOISY), True),
        (trial(4, NOISY), True),  # it may be much faster
        (trial(1, [10.1, 10.9, 10, 10.6, 10.2]), True),  # it may tie
        (trial(4, [10.1, 10.9, 10, 10.6, 10.2]), False),  # it would still lose
        (trial(1, WITHIN_3_PERCENT), False),
        (trial(1, [20, 21, 19, 22, 20]), False),
        (trial(1, NOISY, is_disturbed=True), False),
    ],
)
def test_whether_more_rounds_could_change_the_advice(other, is_open):
    assert Goal().is_open([other, trial(2, STEADY)], cores=4) == is_open


def test_a_busy_machine_has_no_winner_in_the_report_or_on_the_page():
    found = result_of(trial(1, [20] * 5, True), trial(2, STEADY, True))
    assert found["busy"]
    text = report(found)
    assert "no reliable winner" in text
    assert "best" not in text.lower() and "export" not in text
    section = of_threads(found)
    assert "no reliable winner" in " ".join(section["answer"])
    assert not any(row["best"] for row in section["data"]["rows"])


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
    found, _ = grid_search.search([axis, axis], measure, lambda: True)
    assert latency(*found) <= 1.05 * min(
        latency(a, b) for a in axis for b in axis
    )
    assert len(looks) <= 64 * 64 / 10


def test_runs_are_dealt_out_to_the_rounds():
    assert sweeps.runs_by_round(7, 5) == [1, 1, 1, 2, 2]
    assert sweeps.runs_by_round(2, 5) == [1, 1]


@pytest.mark.parametrize("most_that_fits", [1, 5, 40, 256])
def test_the_batch_grows_from_below(most_that_fits):
    tried = []

    def measure(points):
        tried.extend(batch for _, batch in points)
        return [
            1 / (threads * batch) if batch <= most_that_fits else 1e9 * batch
            for threads, batch in points
        ]

    axes = [[1, 2], range(1, 257)]
    found = grid_search.search(axes, measure, lambda: True, [1], (2, 1))
    threads, batch = found.best
    assert not found.is_cut_short
    assert threads == 2 and 0.9 * most_that_fits <= batch <= most_that_fits
    assert 2 in tried and max(tried) <= 2 * most_that_fits


def test_what_tuning_claims_against_the_default():
    def said(*compared):
        return report(result_of(*compared, searched=[trial(1, STEADY)]))

    winner = trial(1, STEADY)
    assert "1.50 times as fast" in said(winner, trial(0, [15] * 5))
    assert "nothing beat" in said(winner, trial(0, STEADY))
    assert "nothing beat" in said(winner, trial(0, NOISY))
    assert "ended before" in said()
    assert "ended before" in said(winner, trial(0, []))
    failed = trial(0, STEADY)
    failed.error = "it ended with SIGKILL"
    assert "failed to run" in said(winner, failed)


def test_a_search_that_ends_while_the_batch_grows_says_so():
    looks = []

    def measure(points):
        looks.extend(points)
        return [1 / batch for _, batch in points]

    axes = [[1, 2], range(1, 257)]
    found = grid_search.search(
        axes, measure, lambda: len(looks) < 3, [1], (2, 1)
    )
    assert found == ((2, 4), True)
    trials = Trials([], [trial(1, STEADY)], is_cut_short=True)
    text = report(make_result(GRAPH_ALONE, trials, Goal()))
    assert "Best of those tried" in text and "Raise --budget" in text


def of_variant(name, times_ms, error=0.0, excluded=None):
    made = trial(1, times_ms)
    made.setting = Setting(1, 1, variant=Variant(name))
    made.verdict = Verdict(Agreement(error, 1.0), 50, excluded, 1000)
    return made


def variants_result(*compared):
    plan = dataclasses.replace(PLAN, samples="x.npy")
    return make_result(Variants(plan, Variant), Trials(list(compared)), Goal())


def test_the_answer_has_the_gains_and_what_a_loss_would_add():
    found = variants_result(
        of_variant("graph", STEADY),
        of_variant("tflite", [4] * 5, 1e-6),
        of_variant("tflite_dynamic", [1], 0.0123, "differs"),
        of_variant("tflite_int8", [0.5], 0.9, "differs"),
        of_variant("predict", [80]),
    )
    assert report(found).splitlines()[:5] == [
        "Best for latency: tflite, threads 1.",
        "It takes 4 ms: 2.5 times as fast as the graph, and 20 times as fast "
        "as predict.",
        "Against the graph it has an error of 1e-06 on 50 samples, and the "
        "same top-1 on 100%.",
        "tflite_dynamic would be 4 times as fast as that, with an error of "
        "0.012 on 50 samples, and the same top-1 on 100%. --max_error 0.013 "
        "admits it.",
        "tflite_int8 would be 8 times as fast as that, with an error of 0.9 on "
        "50 samples, and the same top-1 on 100%. Those are other answers.",
    ]
    dots = of_threads(found)["data"]["variants"]
    assert [each["gain"] for each in dots] == [1, 2.5, 10, 20, 0.125]
    assert [each["name"] for each in dots if each["best"]] == ["tflite"]


def test_a_lossless_variant_wins_a_tie():
    lossy = of_variant("tflite_int8", STEADY, 0.01)
    found = variants_result(lossy, of_variant("xla", WITHIN_3_PERCENT))
    assert found["best"]["variant"] == "xla"


def test_only_variants_that_may_win_get_more_rounds():
    trials = [
        of_variant("graph", [12]),
        of_variant("tflite", [10]),
        of_variant("xla", [30]),
        of_variant("tflite_int8", [1], 0.1, "differs"),
    ]
    assert Goal().contenders(trials, cores=2) == trials[:2]
