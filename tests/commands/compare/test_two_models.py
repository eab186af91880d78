"""compare_runs on two models, which it counts and times in turns."""

import contextlib
import itertools
import json
import random
from pathlib import Path

import keras
import pytest

from support import lite_models
from support.networks import stack
from support.tools import error, result, run, stored
from tfgauge.commands.compare import two_models, verdicts
from tfgauge.commands.compare.verdicts import parse_budgets
from tfgauge.core import timing


def dense_model(path, width):
    model = stack((10,), keras.layers.Dense(width, name="only"))
    model.save(path)
    return model


def test_both_are_counted_and_timed():
    dense_model("old.keras", 100)
    dense_model("new.keras", 110)
    arguments = ["old.keras", "new.keras", "--batch_size", 2, "--steps", 2]
    found = result("compare_runs", *arguments)
    macs, *_, latency = found["metrics"]
    assert (macs["old"], macs["new"]) == (2000, 2200)
    assert [change["name"] for change in found["changes"]] == ["only"]
    least, most = latency["interval"]
    assert least < latency["change"] < most
    assert latency["new"] == pytest.approx(
        latency["old"] * (1 + latency["change"])
    )
    done = run("compare_runs", *arguments, "--max_increase", "macs=5%")
    assert done.status == 1 and "5 rounds of fresh sessions" in done.out


def test_a_model_beside_its_conversion():
    lite_models.from_keras(dense_model("m.keras", 100), "m.tflite")
    arguments = ["m.keras", "m.tflite", "--steps", 2, "--allow_code"]
    macs, *_, latency = result("compare_runs", *arguments)["metrics"]
    assert macs["old"] == macs["new"] == 1000
    assert latency["rounds"] == 5


def test_static_counts_and_bad_input():
    dense_model("m.keras", 100)
    Path("r.json").write_text(json.dumps(stored("model_prof")))
    found = result("compare_runs", "m.keras", "m.keras", "--static")
    assert "latency" not in [row["metric"] for row in found["metrics"]]
    for arguments, message in [
        ("m.keras r.json", "two results or two models"),
        ("r.json r.json --batch_size 2", "is for two models"),
        ("m.keras m.keras --static --max_increase latency=1%", "never runs"),
        ("m.keras m.keras --json m.keras", "will not be overwritten"),
        ("m.keras gone.keras", "no such file"),
    ]:
        assert message in error("compare_runs", *arguments.split())


class Machine:
    """A clock that drifts by a factor of two, and sessions that differ."""

    def __init__(self, session_spread):
        self.rng = random.Random(0)
        self.session_spread = session_spread
        self.slowness = (
            1 + abs(i % 400 - 200) / 200 for i in itertools.count()
        )

    def starter(self, ms):
        class Session:
            own_ms = 0

            def run(session):
                return session.own_ms * next(self.slowness)

        def start():
            session = Session()
            session.own_ms = ms * self.rng.gauss(1, self.session_spread)
            return contextlib.nullcontext(session)

        return start


@pytest.mark.parametrize(
    ("new_ms", "spread", "verdict", "takes_longer"),
    [
        (4.0, 0.005, "ok", False),
        (4.6, 0.005, "over budget", False),
        (4.0, 0.04, "ok", True),
        (4.2, 0.005, "inconclusive", True),
    ],
)
def test_it_measures_until_the_budget_is_decided(
    new_ms, spread, verdict, takes_longer, monkeypatch
):
    monkeypatch.setattr(timing, "rewarm", lambda runner: runner.run())
    monkeypatch.setattr(timing, "milliseconds", lambda action: action())
    budget = parse_budgets(["latency=5%"])["latency"]
    machine = Machine(spread)

    def verdict_of(found):
        return verdicts.judge_pair(found, budget)["verdict"]

    found = two_models.time_both(
        machine.starter(4.0),
        machine.starter(new_ms),
        two_models.Schedule(warmup=0, steps=20, max_seconds=60),
        lambda found: verdict_of(found) != "inconclusive",
    )
    assert verdict_of(found) == verdict
    assert (found.rounds > two_models.FEWEST_ROUNDS) == takes_longer
    factor, noise = found.ratio
    assert factor / noise < new_ms / 4 < factor * noise


def timed_result(path, ms, probe_ms, **changes):
    content = stored("model_prof") | changes
    content["latency_ms"] = {
        "samples_ms": [ms] * 10,
        "probe_ms": [probe_ms] * 10,
    }
    Path(path).write_text(json.dumps(content))
    return path


def test_stored_timings_show_what_the_change_is_of():
    """7 ms on a machine that is 1.75 times as fast is 12.25 ms."""
    paths = timed_result("a.json", 10, 3.5), timed_result("b.json", 7, 2)
    budget = ["--max_increase", "latency=10%"]
    done = run("compare_runs", *paths, *budget)
    (row,) = [line for line in done.out.splitlines() if "latency ms" in line]
    assert row.split()[2:5] == ["10.00", "12.25", "+22.50%"]
    assert row.endswith("inconclusive") and done.status == 0
    assert "measured 7.00 ms while the speed probe took 2.00 ms" in done.out
    assert run("compare_runs", *paths, *budget, "--strict").status == 1


def test_a_budget_that_cannot_be_applied_fails():
    paths = timed_result("a.json", 10, 2), timed_result("b.json", 10, 2)
    other = timed_result("c.json", 10, 2, threads=[7, 7])
    budget = ["--max_increase", "latency=10%"]
    assert run("compare_runs", *paths, *budget, "--strict").status == 0
    assert run("compare_runs", paths[0], other, *budget).status == 1
    assert run("compare_runs", paths[0], other, *budget, "--strict").status == 1
    assert run("compare_runs", paths[0], other, "--strict").status == 0
