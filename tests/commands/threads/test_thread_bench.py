"""thread_bench, with its worker processes."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.builders import checkpoint, dense, graph_file
from support.tools import command, error, result, run
from tfgauge.base import machine
from tfgauge.commands.threads import ranking, thread_report, workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_the_originals_command():
    checkpoint(dense)
    args = (
        "thread_bench",
        ".",
        "--cpu_num",
        8,
        "--inter_op_threads",
        1,
        "--intra_op_threads",
        999,
        "--json",
        "r.json",
    )
    done = run(*args, "--dump_timeline", "False")
    assert re.search(
        r"cpu_num:  8\ninter_op_threads:  1\nintra_op_threads:  999\n"
        r"AVG Time:  [\d.]+  ms\n",
        done.out,
    )
    assert "oversubscribes" in done.err and "(all 1)" in done.out
    assert (
        len(json.loads(Path("r.json").read_text())["best"]["samples_ms"]) == 200
    )
    assert not os.path.exists("timeline.json")
    run("thread_bench", ".", "--seconds", 0.05, "--dump_timeline")
    assert json.loads(Path("timeline.json").read_text())["traceEvents"]


@pytest.mark.slow
def test_workers_have_the_pools_and_cores_asked_for():
    core = machine.affinity()[-1]
    args = (
        "--inter_op_threads",
        "3",
        "--intra_op_threads",
        "1,5",
        "--cpus",
        core,
        "--steps",
        10,
        "--clients",
        2,
    )
    found = result("thread_bench", checkpoint(dense), *args, "--batch_size", 4)
    assert found["best"] in found["results"]
    for one, intra in zip(found["results"], (1, 5), strict=True):
        assert one["pools"] == {
            "inter_op_threads": 3,
            "intra_op_threads": intra,
        }
        assert one["affinity"] == [core] and len(one["worker_median_ms"]) == 5
        assert (len(one["samples_ms"]), one["batch_size"]) == (20, 4)


@pytest.mark.slow
def test_environment_and_xla():
    found = result(
        "thread_bench",
        checkpoint(dense),
        "--env",
        "OMP_NUM_THREADS=2",
        "--xla",
        "--steps",
        1,
    )
    assert [(r["env"], r["xla"]) for r in found["results"]] == [
        ({"OMP_NUM_THREADS": "2"}, x) for x in (False, True)
    ]
    assert any(
        "ignores OMP_NUM_THREADS" in warning for warning in found["warnings"]
    )
    assert (
        "OMP_NUM_THREADS" not in os.environ
        or os.environ["OMP_NUM_THREADS"] != "2"
    )


@pytest.mark.slow
def test_tune_ends_with_lines_to_paste():
    out = run(
        "thread_bench",
        checkpoint(dense),
        "--tune",
        "--budget",
        30,
        "--max_p99_ms",
        5000,
        "--steps",
        10,
    ).out
    for words in (
        "Measured again",
        "set_intra_op_parallelism_threads(",
        "TF_NUM_INTEROP_THREADS=",
        "--tensorflow_intra_op_parallelism=",
    ):
        assert words in out


@pytest.mark.parametrize(
    ("sent", "words"),
    [(signal.SIGKILL, "out of memory"), (signal.SIGSTOP, "hung")],
)
def test_a_lost_worker_is_a_failed_row(monkeypatch, sent, words):
    ask = workers.Worker.time_slice

    def sabotaged(worker, count):
        if worker.setting.intra_op_threads == 2:
            worker.timeout = -4.5  # half a second, with the allowance
            os.kill(worker.process.pid, sent)
        return ask(worker, count)

    monkeypatch.setattr(workers.Worker, "time_slice", sabotaged)
    good, bad = result(
        "thread_bench",
        checkpoint(dense),
        "--intra_op_threads",
        "1,2",
        "--steps",
        2,
    )["results"]
    assert (
        good["median_ms"] > 0
        and bad["median_ms"] is None
        and words in bad["error"]
    )


@pytest.mark.slow
def test_ctrl_c_prints_what_there_is_and_leaves_nothing():
    def group():
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, parent, leader = (
                    stat.read_text().rpartition(")")[2].split()[:3]
                )
                if int(leader) == child.pid and state != "Z":
                    found.append((int(stat.parent.name), int(parent)))
        return found

    args = command(
        "thread_bench",
        checkpoint(dense),
        "--intra_op_threads",
        "1,2",
        "--seconds",
        2,
    )
    with subprocess.Popen(
        args,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A background job starts with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        seen = set()
        while len(seen) < 3 and child.poll() is None:  # the first round is over
            seen |= {
                pid
                for pid, parent in group()
                if parent not in (child.pid, os.getpid())
            }
            time.sleep(0.05)
        os.killpg(child.pid, signal.SIGINT)
        out, err = child.communicate(timeout=60)
    assert (
        child.returncode == 130 and "AVG Time" in out and "Traceback" not in err
    )
    time.sleep(0.2)
    assert group() == []


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--intra_op_threads 4-2", "1-8"),
        ("--clients 0", "from 1"),
        ("--cpus 9999", "pinned"),
        ("--env A", "NAME=VALUE"),
        ("-o z", "no tensor"),
    ],
)
def test_bad_usage(args, words):
    assert words in error("thread_bench", checkpoint(dense), *args.split())


def test_a_variable_that_sizes_a_pool_is_what_gets_measured():
    path = graph_file(dense)
    args = path, "--env", "TF_NUM_INTRAOP_THREADS=2", "--steps", 2
    (row,) = result("thread_bench", *args)["results"]
    assert (row["intra_op_threads"], row["env"]) == (2, {})
    assert "not both" in error("thread_bench", *args, "--intra_op_threads", 1)


def test_the_lines_to_paste_have_the_batch_size_and_xla():
    best = {"inter_op_threads": 1, "intra_op_threads": 2, "env": {}}
    best |= {"batch_size": 32, "clients": 4, "xla": True}
    found = {"best": best, "results": [best], "tuned": True, "busy": False}
    lines = "\n".join(thread_report._lines_to_paste(found))
    assert "batches of 32, from 4 clients" in lines
    assert "--xla_cpu_compilation_enabled=true" in lines


@pytest.mark.slow
def test_only_an_open_number_of_steps_is_added_to(monkeypatch):
    answers = iter([True, True, False])
    monkeypatch.setattr(ranking.Goal, "is_open", lambda *_: next(answers))
    args = "thread_bench", graph_file(dense), "--intra_op_threads", "1,2"

    def rounds(*flags):
        rows = result(*args, *flags)["results"]
        return [len(row["worker_median_ms"]) for row in rows]

    assert rounds("--steps", 2) == [2, 2]
    assert rounds() == [7, 7]


@pytest.mark.parametrize(("busy_windows", "is_busy"), [(2, False), (999, True)])
def test_disturbed_runs_are_measured_again(monkeypatch, busy_windows, is_busy):
    windows = []

    def was_busy(*_):
        windows.append(len(windows) < busy_windows)
        return windows[-1]

    def patient_three_times(patience, window, was_busy):
        return was_busy and len(windows) <= 3

    monkeypatch.setattr(machine.Window, "was_busy", was_busy)
    monkeypatch.setattr(machine.Patience, "wants_again", patient_three_times)
    found = result("thread_bench", graph_file(dense), "--steps", 8)
    assert len(windows) >= 3 and len(found["best"]["samples_ms"]) == 8
    assert found["busy"] == is_busy
    assert any("busy" in each for each in found["warnings"]) == is_busy


@pytest.mark.real_load
@pytest.mark.slow
def test_other_work_on_the_same_core_is_noticed(monkeypatch):
    core = machine.affinity()[-1]
    spin = f"import os; os.sched_setaffinity(0, [{core}])\nwhile True: pass"
    monkeypatch.setattr(machine.Patience, "wants_again", lambda *_: False)
    with subprocess.Popen([sys.executable, "-c", spin]) as other_work:
        try:
            flags = "--cpus", core, "--seconds", 1
            assert result("thread_bench", graph_file(dense), *flags)["busy"]
        finally:
            other_work.kill()


@pytest.mark.slow
def test_no_run_is_awaited_beyond_the_budget(monkeypatch):
    """Every worker after the first is stopped, as by a run that takes hours."""
    ask = workers.Worker.time_slice

    def stalled(worker, count):
        if worker.setting.intra_op_threads:
            os.kill(worker.process.pid, signal.SIGSTOP)
        return ask(worker, count)

    monkeypatch.setattr(workers.Worker, "time_slice", stalled)
    found = result("thread_bench", graph_file(dense), "--tune", "--budget", 1)
    (scout,) = found["results"]  # none waited for --timeout, and failed
    assert scout["searched"] and scout["intra_op_threads"] == 0
