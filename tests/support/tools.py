"""Run the tools, in this process unless it says otherwise."""

import contextlib
import importlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support.builders import flat_device
from tfgauge import common
from tfgauge.core.request import Purpose, Request
from tfgauge.graph.running.session import Runner

ROOT = Path(__file__).resolve().parents[2]


def slow(value):
    """A parameter that only `make test-all` tries."""
    return pytest.param(value, marks=pytest.mark.slow)


def run(tool, *args):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = importlib.import_module(tool).main([str(a) for a in args])
    return SimpleNamespace(
        status=status, out=out.getvalue(), err=err.getvalue()
    )


def result(tool, *args):
    done = run(tool, "--json", "-", *args)
    assert done.status == 0, done.err
    return json.loads(done.out)


def error(tool, *args):
    """The message of a command that must fail as bad input."""
    done = run(tool, *args)
    assert done.status == 2, done.out
    assert len(done.err.splitlines()) <= 4
    assert "Unexpected" not in done.err  # so a check of ours foresaw it
    return done.err


def totals(*args):
    """model_prof's totals, which must be complete."""
    found = result("model_prof", *args)
    assert found["uncounted"] == []
    return SimpleNamespace(**found["totals"], method=found["counted_from"])


def command(tool, *args):
    return [
        sys.executable,
        str(ROOT / "scripts" / f"{tool}.py"),
        *map(str, args),
    ]


def process(tool, *args, **options):
    return subprocess.run(
        command(tool, *args), capture_output=True, text=True, **options
    )


def capped(commands):
    """The outcome of each command, run under caps on time and memory."""
    done = subprocess.run(
        [sys.executable, ROOT / "tests/support/capped_runs.py"],
        input=json.dumps(commands),
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT / "scripts")},
    )
    assert done.returncode == 0, done.stderr
    return [SimpleNamespace(**each) for each in json.loads(done.stdout)]


def with_ones(request):
    """Its job, whose made-up floats are all 1."""
    asked = common.parse(request, Purpose.SERVING)
    return common.load(asked).plan(asked)


def job_of(thing, request):
    """Of a graph or a function in memory."""
    asked = common.parse(request, Purpose.COUNTING)
    return common.load(asked, thing).plan(asked)


def computed(path, **options):
    """What the model computes from all-ones inputs, and the job."""
    request = Request(str(path), **options)
    job = with_ones(request)
    with Runner(job, common.session_config(request)) as runner:
        return runner.run(), job


def restored(path, **options):
    """Is dense() running on its saved weights? Those give 3 x 0.5 + 0.5."""
    (y,), job = computed(path, **options)
    return np.all(y == 2) and not job.weights_note.startswith("made up")


def sizes_result(*args):
    return result("checkpoint_sizes", *args)


STORED = ROOT / "tests" / "stored"
STORED_TOOLS = "model_prof checkpoint_sizes cost_analysis thread_bench".split()


def stored(tool):
    return json.loads((STORED / f"{tool}-v1.json").read_text())


TOOLS = (
    "model_prof checkpoint_sizes cost_analysis thread_bench compare_runs "
    "html_report"
).split()


def cost_result(*args):
    return result(
        "cost_analysis", *args, "--device", flat_device(), "--steps", 2
    )


def cost_text(*args):
    done = run("cost_analysis", *args, "--device", flat_device(), "--steps", 2)
    assert done.status == 0, done.err
    return done.out
