"""compare_runs's budgets, verdicts and causes."""

import json
import random
from pathlib import Path

import keras
import pytest

from support import networks
from support.tools import STORED, STORED_TOOLS, error, result, run, stored
from tfgauge.commands.compare import figures
from tfgauge.commands.compare.figures import Component


def gate(old, new, *budgets):
    Path("old.json").write_text(json.dumps(old))
    Path("new.json").write_text(json.dumps(new))
    flags = ["--max_increase", *budgets] if budgets else []
    return run("compare_runs", "old.json", "new.json", *flags)


def timed(ms, speed=1, seed=0):
    rng = random.Random(seed)
    found = stored("model_prof")
    found["latency_ms"]["samples_ms"] = [
        ms * speed * rng.uniform(0.97, 1.03) for _ in range(50)
    ]
    found["latency_ms"]["probe_ms"] = [2 * speed] * 50
    return found


def test_ten_percent_exactly_and_its_cause():
    profiles = []
    for width in 100, 110:  # Keras numbers the second model's layer anew
        networks.stack((100,), keras.layers.Dense(width)).save("m.keras")
        profiles.append(result("model_prof", "m.keras"))
    assert gate(*profiles, "macs=10%", "params=1010", "bytes=4040B").status == 0
    for budget in "macs=9.99%", "params=0", "bytes=3KiB", "macs=0.999k":
        assert gate(*profiles, budget).status == 1
    assert (
        "| macs | 10,000 | 11,000 | +10.00% |"
        in run(
            "compare_runs", "old.json", "new.json", "--format", "markdown"
        ).out
    )
    (change,) = result("compare_runs", "old.json", "new.json")["changes"]
    assert (change["kind"], change["macs"]) == ("changed", 1000)


def test_an_inserted_layer_is_the_only_one_blamed():
    old = [
        Component(name, {"macs": macs})
        for name, macs in [("m/dense", 1), ("m/dense_1", 2), ("m/dense_2", 3)]
    ]
    new = [
        Component(f"m_1/dense_{8 + i}", {"macs": macs})
        for i, macs in enumerate([1, 7, 2, 3])
    ]
    pairs = [
        (before and before.amounts["macs"], after.amounts["macs"])
        for before, after in figures.pair_up(old, new)
    ]
    assert pairs == [(1, 1), (None, 7), (2, 2), (3, 3)]


@pytest.mark.parametrize(
    ("new", "status", "verdict"),
    [
        (timed(100, 2, 1), 0, "ok"),
        (timed(114), 0, "inconclusive"),
        (timed(150, 0.5), 1, "over budget"),
    ],
)
def test_latency_is_judged_over_the_probe(new, status, verdict):
    for budget in "latency=10%", "latency=10ms":
        done = gate(timed(100), new, budget)
        assert done.status == status and f"  {verdict}\n" in done.out


def test_another_machine_is_not_gated():
    new = timed(500)
    new["machine"]["cpu"] = "another"
    done = gate(timed(100), new, "latency=10%")
    assert done.status == 1 and "different machines" in done.out


@pytest.mark.parametrize(
    "change", [{"uncounted": [{"name": "a"}]}, {"inputs": {"x": [9, 9]}}]
)
def test_unfair_comparisons_do_not_pass(change):
    done = gate(stored("model_prof"), stored("model_prof") | change, "macs=5%")
    assert done.status == 1 and "Not a fair comparison" in done.out


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]
)
@pytest.mark.parametrize("tool", STORED_TOOLS)
def test_stored_baselines_open_however_they_were_saved(tool, encoding):
    path = STORED / f"{tool}-v1.json"
    Path("again.json").write_bytes(
        path.read_text().replace("\n", "\r\n").encode(encoding)
    )
    found = result("compare_runs", path, "again.json")
    assert {row["change"] for row in found["metrics"]} == {0}
    assert not found["changes"]


@pytest.mark.parametrize(
    ("new", "budgets", "words"),
    [
        (stored("thread_bench"), [], "one tool"),
        ([1], [], "not a tfgauge result"),
        (stored("model_prof") | {"format_version": 2}, [], "Upgrade"),
        (stored("model_prof") | {"totals": None}, [], "not as tfgauge wrote"),
        (
            stored("model_prof")
            | {
                "totals": dict.fromkeys(
                    stored("model_prof")["totals"], float("nan")
                )
            },
            [],
            "not valid JSON",
        ),
        (
            stored("model_prof") | {"latency_ms": None},
            ["latency=5%"],
            "do not both have",
        ),
        (stored("model_prof"), ["mac=5%"], "Did you mean macs"),
        (stored("model_prof"), ["macs=lots"], "write it as"),
    ],
)
def test_bad_input(new, budgets, words):
    done = gate(stored("model_prof"), new, *budgets)
    assert done.status == 2 and words in done.err


def test_a_baseline_is_never_overwritten():
    gate(timed(1), timed(1))
    assert "is an input" in error(
        "compare_runs", "old.json", "new.json", "--json", "old.json"
    )
    assert "is an input" in error("html_report", "old.json", "-o", "old.json")


def test_whole_numbers_saved_with_a_point():
    new = json.loads(json.dumps(stored("model_prof")), parse_int=float)
    assert gate(stored("model_prof"), new, "macs=0").status == 0


def test_partial_params_fail_only_the_budgets_of_weights():
    old = stored("model_prof")
    new = old | {"params_partial": True}
    for budget in "params=0", "bytes=0":
        done = gate(old, new, budget)
        assert done.status == 1 and "not comparable" in done.out
    assert gate(old, new, "macs=0").status == 0


def test_timings_of_a_busy_machine_are_not_gated():
    Path("busy.json").write_text(
        json.dumps(stored("thread_bench") | {"busy": True})
    )
    budget = "--max_increase", "latency=50%"
    done = run("compare_runs", "busy.json", "busy.json", *budget)
    assert done.status == 1 and "not gated: a busy machine" in done.out
