#!/usr/bin/env python3
"""Latency and throughput by CPU thread setting, and which to serve with.

Usage: thread_bench.py PATH [flags]

Give a list (1,2,4) or a range (1-8) to compare settings. Each setting runs
in processes of its own, one at a time. Made-up float inputs are all ones.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  thread_bench.py model/ --cpu_num 8 --inter_op_threads 1 --intra_op_threads 8
  thread_bench.py saved_model/ --inter_op_threads 1,2 --intra_op_threads 1-8
  thread_bench.py saved_model/ --batch_size 1,8,32 --clients 1,4 --cpus 0-3
  thread_bench.py model.keras --env TF_ENABLE_ONEDNN_OPTS=0 \\
      --env TF_ENABLE_ONEDNN_OPTS=1
  thread_bench.py saved_model/ --tune --max_p99_ms 50
"""

import dataclasses
import functools
import itertools
import math
import os
import re
import sys
import time
from collections.abc import Sequence
from typing import Any

from absl import flags

try:
    from tfgauge import common
    from tfgauge.base import cli, console, files, machine
    from tfgauge.base.errors import UserError
    from tfgauge.graph import model_flags
    from tfgauge.graph.job import Job, Request
    from tfgauge.results import json_files
    from tfgauge.results.common_keys import Result, new_result
    from tfgauge.results.threads_keys import setting_label
    from tfgauge.threads import grid_search as tuning
    from tfgauge.threads import sweeps, thread_report, workers
    from tfgauge.threads.sweeps import AXES, Row, Trial
    from tfgauge.threads.workers import Plan, Setting
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

TIMELINE = "timeline.json"
Axes = dict[str, list[Any]]  # values to compare, by field of Setting
MOST = 2**16  # the largest number in a list

FLAGS = flags.FlagValues()
on: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_integer("cpu_num", 1, "CPU devices, not cores.", 1, 4096, **on)
flags.DEFINE_string(
    "inter_op_threads",
    "1",
    "Ops that run at once; 0 is TensorFlow's choice.",
    **on,
)
flags.DEFINE_string(
    "intra_op_threads",
    "1",
    "Threads within an op; 0 is TensorFlow's choice.",
    **on,
)
flags.DEFINE_string(
    "batch_size", None, "Sizes of a free first dimension.", **on
)
flags.DEFINE_string("clients", "1", "Callers that run at once.", **on)
flags.DEFINE_string(
    "cpus", None, "Pin to these cores, as numactl -C does.", **on
)
flags.DEFINE_multi_string("env", [], "NAME=VALUE; repeat it to compare.", **on)
flags.DEFINE_bool("xla", False, "Compare with and without XLA.", **on)
flags.DEFINE_integer(
    "steps", 200, "Timed runs for each setting and client.", 1, **on
)
flags.DEFINE_float(
    "seconds", None, "Time each setting for this long.", 0.001, **on
)
flags.DEFINE_bool(
    "dump_timeline", False, f"Trace one more run to {TIMELINE}.", **on
)
flags.DEFINE_bool("tune", False, "Search for the best setting.", **on)
flags.DEFINE_float(
    "max_p99_ms",
    None,
    "Seek the highest throughput within this p99.",
    0.0001,
    **on,
)
flags.DEFINE_float(
    "budget", 120, "Seconds that --tune aims to stay within.", 1, **on
)
flags.DEFINE_enum(
    "format", "text", ["text", "markdown", "csv"], "The report's format.", **on
)
model_flags.define(FLAGS)


def numbers(flag: str, least: int) -> list[int]:
    """A flag's '1,2,4' or '1-8' as a list."""
    found: list[int] = []
    for part in str(FLAGS[flag].value).split(","):
        ends = re.fullmatch(r"\s*([0-9]+)(?:-([0-9]+))?\s*", part)
        most = 4096 if flag.endswith(("threads", "clients")) else MOST
        if (
            not ends
            or not least <= int(ends[1]) <= int(ends[2] or ends[1]) <= most
        ):
            raise UserError(
                f"--{flag} {FLAGS[flag].value}: write numbers from {least} to "
                f"{most} as 4, 1,2,4 or 1-8."
            )
        found += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    return found


def asked_axes() -> Axes:
    axes: Axes = {
        axis: [None]
        if FLAGS[axis].value is None
        else numbers(axis, int("threads" not in axis))
        for axis in AXES
    }
    envs: dict[str, list[tuple[str, str]]] = {}
    for spec in FLAGS.env:
        name, equals, value = spec.partition("=")
        if not equals or not name.isidentifier():
            raise UserError(f"--env {spec}: write it as NAME=VALUE.")
        envs.setdefault(name, []).append((name, value))
    return axes | {
        "xla": [False, True][: 1 + FLAGS.xla],
        "env": list(itertools.product(*envs.values())),
    }


def pinned_cpus() -> list[int] | None:
    if FLAGS.cpus is None:
        return None
    cpus = sorted(set(numbers("cpus", 0)))
    if not hasattr(os, "sched_setaffinity") or set(cpus) - set(
        machine.affinity()
    ):
        raise UserError(
            f"--cpus {FLAGS.cpus}: this process can be pinned to "
            f"{machine.affinity()} only."
        )
    return cpus


def load(cpu_num: int, request: Request) -> tuple[Job, Any]:
    """What a worker does first."""
    job = common.prepare(common.load_model(request), request)
    return job, common.session_config(request, cpus=cpu_num)


def compare(plan: Plan, trials: list[Trial], seconds: float = math.inf) -> None:
    """Share each setting's steps among its workers, and measure them."""
    rounds = sweeps.ROUNDS if len(trials) > 1 else 1
    steps = (
        10**9 if FLAGS.seconds and not FLAGS["steps"].present else FLAGS.steps
    )
    shares = sweeps.shares(steps, rounds)
    seconds = min(seconds, FLAGS.seconds or math.inf) / len(shares)
    with console.progress("Measuring", len(shares) * len(trials)) as tick:
        for share in shares:
            sweeps.one_round(plan, trials, share, seconds, tick)


def search_space(axes: Axes, cores: int, batched: bool) -> Axes:
    """What --tune searches: the lists that were given, or else all that
    fits."""
    most = {"inter_op_threads": cores, "intra_op_threads": cores}
    if FLAGS.max_p99_ms:
        most |= {"clients": 2 * cores} | (
            {"batch_size": 256} if batched else {}
        )
    for axis in most.keys() - {axis for axis in AXES if FLAGS[axis].present}:
        axes[axis] = list(range(1, most[axis] + 1))
    return axes


def tune(
    plan: Plan, axes: Axes, trials: list[Trial], searched: list[Trial]
) -> None:
    """Search, then measure the winner against TensorFlow's default afresh."""
    start = time.monotonic()
    scout = Trial(Setting(batch_size=axes["batch_size"][0], env=axes["env"][0]))
    searched.append(scout)
    sweeps.one_round(plan, [scout], 3, 0.1)
    if scout.error:
        raise UserError(scout.error)
    about, cores = scout.abouts[0], math.ceil(machine.usable_cores(plan.cpus))
    # Seconds for one look at one setting, and when the search must end.
    look = (
        0.4
        + (about["load_ms"] + about["first_run_ms"] + 9 * about["run_ms"])
        / 1000
    )
    end = start + max(
        FLAGS.budget / 2, 0.9 * FLAGS.budget - 2 * sweeps.ROUNDS * look
    )
    # Numbers are searched by value, other things by their place in the list.
    scales = {
        axis: {v if type(v) is int else i: v for i, v in enumerate(values, 1)}
        for axis, values in search_space(axes, cores, about["batched"]).items()
    }

    def setting(point: tuning.Point) -> Setting:
        return Setting(
            *(s[n] for s, n in zip(scales.values(), point, strict=True))
        )

    def measure(points: list[tuning.Point]) -> list[float]:
        count = max(2, int((end - time.monotonic()) / look))
        group = [Trial(setting(point)) for point in points[:count]]
        searched.extend(group)
        sweeps.one_round(plan, group, 100, 0.3, lambda done: tick(done * look))
        costs = [cost(sweeps.row_of(trial)) for trial in group]
        return costs + [math.inf] * len(points[count:])

    with console.progress("Searching", end - start) as tick:
        grid = [list(scale) for scale in scales.values()]
        winner = setting(
            tuning.search(grid, measure, lambda: time.monotonic() < end)
        )
    default = dataclasses.replace(
        winner, inter_op_threads=0, intra_op_threads=0, xla=False
    )
    trials += map(Trial, dict.fromkeys([winner, default]))
    compare(plan, trials, FLAGS.budget / 20)


def cost(row: Row) -> float:
    """What --tune lowers. A setting over the p99 limit costs more than any
    within."""
    if row["error"]:
        return math.inf
    if not FLAGS.max_p99_ms:
        return float(row["median_ms"])
    within = row["p99_ms"] <= FLAGS.max_p99_ms
    return float(1 / row["throughput"] if within else 1e9 * row["p99_ms"])


def cautions(rows: list[Row], cores: float) -> list[str]:
    found = [
        f"{setting_label(row)} failed: "
        f"{row['error'].splitlines()[0].rstrip('.')}."
        for row in rows
        if row["error"]
    ]
    most = max(
        max(row["inter_op_threads"], row["intra_op_threads"]) for row in rows
    )
    if most > math.ceil(cores):
        found.append(
            f"A pool of {most} threads oversubscribes the {cores:g} usable "
            "core(s), so its threads wait for each other."
        )
    return found


def conclude(plan: Plan, trials: list[Trial], searched: list[Trial]) -> Result:
    """The result, from whatever has been measured."""
    cores, rows = (
        machine.usable_cores(plan.cpus),
        [sweeps.row_of(t) for t in trials],
    )
    earlier = [
        sweeps.row_of(trial) | {"searched": True, "tie": False}
        for trial in sweeps.merged(searched)
    ]
    abouts = [about for trial in trials + searched for about in trial.abouts]
    loads = {
        (row["batch_size"], row["clients"]) for row in rows if not row["error"]
    }
    by_throughput = bool(FLAGS.max_p99_ms) or len(loads) > 1
    best = sweeps.choose(
        rows or earlier, by_throughput, FLAGS.max_p99_ms, cores
    )
    notes = [note for about in abouts for note in about["warnings"]]
    result = new_result(
        "thread_bench",
        abouts[0]["model"],
        notes + cautions(rows or earlier, cores),
    )
    result |= abouts[0]["facts"] | {
        "machine": abouts[0]["machine"],
        "cpu_num": FLAGS.cpu_num,
    }
    del result["threads"], result["batch_size"]  # each row has its own
    result |= {"tuned": FLAGS.tune, "max_p99_ms": FLAGS.max_p99_ms}
    result["objective"] = "throughput" if by_throughput else "latency"
    if (
        FLAGS.tune
        and best
        and len(rows) == 2
        and best is rows[0]
        and not rows[1]["error"]
    ):
        gain, tie = sweeps.slowdown(rows[1], best, by_throughput)
        result["gain_over_default"] = gain if gain > 1 and not tie else None
    return result | {"best": best, "results": rows + sorted(earlier, key=cost)}


def bench(paths: list[str]) -> int:
    request = model_flags.read_request(FLAGS, paths)
    request.ones = request.keep_compiled = True
    axes, loader = asked_axes(), functools.partial(load, FLAGS.cpu_num)
    plan = Plan(loader, request, pinned_cpus(), FLAGS.warmup, FLAGS.tf_logs)
    written = [FLAGS.json, TIMELINE if FLAGS.dump_timeline else None]
    files.check_outputs(written, [request.path])
    trials: list[Trial] = []
    searched: list[Trial] = []
    status = 0
    try:
        if FLAGS.tune:
            tune(plan, axes, trials, searched)
        elif math.prod(map(len, axes.values())) > 10_000:
            raise UserError("That is over 10,000 settings. Use --tune.")
        else:
            trials += [
                Trial(Setting(*values))
                for values in itertools.product(*axes.values())
            ]
            compare(plan, trials)
    except KeyboardInterrupt:
        status = 130
    measured = [t for t in trials + searched if any(t.rounds) and not t.error]
    if not measured:
        if status:
            return status
        raise UserError(f"No setting could be measured: {trials[0].error}")
    files.check_outputs(written, measured[0].abouts[0]["files"])
    result = conclude(plan, trials, searched)
    result["warnings"] += ["Interrupted: the figures are partial."] * bool(
        status
    )
    if FLAGS.dump_timeline and not status:
        rows = zip(trials, result["results"], strict=False)
        best = next(
            (t for t, row in rows if row is result["best"]), measured[0]
        )
        files.write(TIMELINE, workers.timeline(plan, best.setting))
    json_files.emit(
        result,
        thread_report.text(
            measured[0].abouts[0]["heading"], result, FLAGS.format
        ),
        FLAGS.json,
    )
    return status or int(result["best"] is None)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return cli.run(bench, FLAGS, __doc__, argv)
    finally:
        if argv is None:
            workers.stop_server()


if __name__ == "__main__":
    sys.exit(main())
