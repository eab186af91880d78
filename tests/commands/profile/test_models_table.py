"""One row for each model and size."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers as kl

from support.networks import stack
from support.tools import error, result, run
from tfgauge import common
from tfgauge.graph.running.session import Runner


def model(units, path):
    """At a length of N: 1000 x units x N MACs, and 1000 x units params."""
    stack((None, 1000), kl.Dense(units, use_bias=False)).save(path)
    return path


def two_models():
    return model(100, "a_1%.keras"), model(300, "b.keras")


SIZES = "-i", "x=1,N,1000", "--vary", "N=10,20"


def test_rows_go_by_model_and_then_by_size(monkeypatch):
    loaded = []
    load = common.load

    def note_and_load(request):
        loaded.append(request.path)
        return load(request)

    monkeypatch.setattr(common, "load", note_and_load)
    found = result("model_prof", *two_models(), *SIZES)["results"]
    assert [(r["vary"], r["totals"]["macs"]) for r in found] == [
        ({"N": 10}, 1_000_000),
        ({"N": 20}, 2_000_000),
        ({"N": 10}, 3_000_000),
        ({"N": 20}, 6_000_000),
    ]
    assert loaded == ["a_1%.keras", "b.keras"]


def test_text_and_csv():
    args = "model_prof", *two_models(), *SIZES
    lines = run(*args).out.splitlines()
    assert lines[4].split()[-3:] == ["0.300", "6.00", "12.00"]
    assert lines[0].endswith("Params (M)  MACs (M)  FLOPs (M)")
    rows = list(csv.DictReader(io.StringIO(run(*args, "--format", "csv").out)))
    assert [float(row["MACs (G)"]) for row in rows] == [1e-3, 2e-3, 3e-3, 6e-3]
    assert run(*args, "--format", "markdown").out.startswith("| Model")


def test_groups_and_the_optimizer_are_columns():
    layers = kl.Dense(6, name="up"), kl.Dense(1, name="down")
    x = keras.Input((None, 2), name="x")
    keras.Sequential([x, *layers]).save("model.keras")
    args = "-i x=1,N,2 --vary N=1 --train --group up --format csv".split()
    (row,) = csv.DictReader(
        io.StringIO(run("model_prof", "model.keras", *args).out)
    )
    assert row["Optimizer"] == "Adam"
    assert float(row["up (% of MACs)"]) == pytest.approx(100 * 24 / (24 + 18))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles():
    Path("bad&_#.pb").write_text("no model")
    args = *two_models(), "bad&_#.pb", *SIZES, "--format", "latex"
    table = run("model_prof", *args).out
    assert r"a\_1\%.keras" in table
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout


def test_timings_are_interleaved(monkeypatch):
    turns = []
    run_once = Runner.run

    def record(runner):
        if not turns or turns[-1] is not runner:
            turns.append(runner)
        return run_once(runner)

    monkeypatch.setattr(Runner, "run", record)
    found = result("model_prof", *two_models(), *SIZES, "--steps", 10)
    assert len(turns) >= 4 * 5
    for row in found["results"]:
        assert len(row["latency_ms"]["samples_ms"]) == 10


def test_one_that_fails_is_a_row():
    args = model(100, "a.keras"), "absent.keras", "--json", "table.json"
    done = run("model_prof", *args, "-i", "x=1,5,N", "--vary", "N=1000,999")
    assert done.status == 2
    good, *failed = json.loads(Path("table.json").read_text())["results"]
    assert good["totals"]["macs"] == 500_000
    assert "999" in failed[0]["error"] and "absent" in failed[2]["error"]
    assert done.out.count("failed: ") == 3
    assert "is a table" in error("compare_runs", "table.json", "table.json")


def test_weights_that_depend_on_the_size():
    Path("net.py").write_text(
        "import keras\n"
        "net = lambda: keras.Sequential([keras.layers.Dense(2)])\n"
    )
    args = "net.py:net", "-i", "x=B,N", "--vary", "N=3,5", "B=1,10"
    found = result("model_prof", *args)["results"]
    assert [(r["totals"]["params"], r["totals"]["macs"]) for r in found] == [
        (8, 6),
        (8, 60),
        (12, 10),
        (12, 100),
    ]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--vary", "N=1,2"], "no shape has N"),
        (["-i", "x=1,N,1000", "--vary", "N=0,2"], "write it as"),
        (["-i", "x=B,1,1000", "--vary", "B=1,2", "--batch_size", 4], "both"),
        ([*SIZES, "--depth", 1], "one model at one size"),
        ([*SIZES, "--print-flops"], "one model at one size"),
        ([*SIZES, "--json", "a.keras"], "a.keras"),
    ],
)
def test_bad_usage(args, words):
    assert words in error("model_prof", model(1, "a.keras"), *args)


def test_figures_of_very_different_sizes_have_their_own_units():
    """5,830 params against 2,000,000; and 999,999 is not 1000.00 k."""
    for name, inputs, units in (
        ("a", 583, 10),
        ("b", 1000, 2000),
        ("c", 999, 1001),
    ):
        stack((inputs,), kl.Dense(units, use_bias=False)).save(f"{name}.keras")
    lines = run("model_prof", "a.keras", "b.keras", "c.keras").out.splitlines()
    assert lines[0].split()[2:] == ["Params", "MACs", "FLOPs"]
    params = [" ".join(line.split()[3:5]) for line in lines[1:4]]
    assert params == ["5.83 k", "2.00 M", "1.00 M"]


def test_a_latency_has_its_spread_and_its_threads():
    flags = "-i x=1,1,1000 --steps 3 --json t.json".split()
    text = run("model_prof", *two_models(), *flags, "--format", "csv").out
    timed = json.loads(Path("t.json").read_text())["results"]
    for row, found in zip(
        csv.DictReader(io.StringIO(text)), timed, strict=True
    ):
        low, high = np.percentile(found["latency_ms"]["samples_ms"], [25, 75])
        assert float(row["Spread (ms)"]) == pytest.approx(high - low)
        assert row["Threads"] == f"{found['machine']['cores']:g} (default)"
