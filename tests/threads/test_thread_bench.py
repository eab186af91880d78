import contextlib
import json
import math
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import checkpoint, command, dense, error, result, run

from tfgauge.base import machine
from tfgauge.base.statistics import estimate_ratio, summarize, t_quantile
from tfgauge.threads import grid_search, ranking, sweeps, workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_statistics():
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
    for freedom, quantile in (
        (1, 12.706),
        (4, 2.776),
        (30, 2.042),
    ):  # from the t table
        assert t_quantile(0.975, freedom) == pytest.approx(quantile, 0.01)
    logs = [
        0.1,
        0.2,
        0.3,
        0.4,
        0.5,
    ]  # their standard error is the root of 0.005
    found = estimate_ratio([math.exp(n) for n in logs], [1, 1], 0.95)
    assert found == pytest.approx(
        (math.exp(0.3), math.exp(2.776 * 0.005**0.5)), 0.001
    )
    assert sweeps.runs_by_round(7, 5) == [
        1,
        1,
        1,
        2,
        2,
    ] and sweeps.runs_by_round(2, 5) == [
        1,
        1,
    ]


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


@pytest.mark.parametrize(
    ("entry", "files"),
    [
        (
            "0::/a/b",
            {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"},
        ),
        (
            "3:cpu,cpuacct:/x",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "75000",
                "cpu,cpuacct/cpu.cfs_period_us": "50000",
            },
        ),
    ],
)
def test_cgroup_quota(entry, files):
    for name, text in {
        "proc/self/cgroup": entry,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert machine.cpu_quota(".") == 1.5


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


def test_tune_ends_with_lines_to_paste():
    out = run(
        "thread_bench",
        checkpoint(dense),
        "--tune",
        "--budget",
        4,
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
        if worker.ready.pools["intra_op_threads"] == 2:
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
        stdout=-1,
        stderr=-1,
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
