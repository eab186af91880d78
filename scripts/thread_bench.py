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
  thread_bench.py model.tflite --intra_op_threads 1-4
  thread_bench.py saved_model/ --tune --max_p99_ms 50
"""

import dataclasses
import itertools
import math
import os
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from multiprocessing.connection import Connection

from absl import flags

try:
    from tfgauge import common
    from tfgauge.base import cli, machine, outputs, shared_flags
    from tfgauge.base.errors import UserError
    from tfgauge.formats import locate_graph
    from tfgauge.graph import model_flags
    from tfgauge.graph.job import Job, Request
    from tfgauge.graph.model_flags import MOST_THREADS
    from tfgauge.lite import jobs as lite_jobs
    from tfgauge.results import json_files
    from tfgauge.results.threads_keys import ThreadsResult
    from tfgauge.run.session import ConfigProto
    from tfgauge.threads import thread_report, worker_process, workers
    from tfgauge.threads.axes import Axes
    from tfgauge.threads.messages import Environment, Plan, Setting
    from tfgauge.threads.ranking import Goal
    from tfgauge.threads.sweeps import Allowance, Sweeper, Trial
    from tfgauge.threads.threads_result import Trials, make_result
    from tfgauge.threads.tuning import Tuner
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
LARGEST_NUMBER = 2**16  # of a batch size or a core
LARGEST_TUNED_BATCH = 256
MOST_SETTINGS = 10_000
POOL_VARIABLES = {
    "TF_NUM_INTEROP_THREADS": "inter_op_threads",
    "TF_NUM_INTRAOP_THREADS": "intra_op_threads",
}
NOT_FOR_LITE = {
    "inter_op_threads": "its ops run one at a time; "
    "--intra_op_threads sets its threads",
    "cpu_num": "it has no devices",
    "xla": "XLA does not compile it",
    "dump_timeline": "its interpreter gives no times by op",
}

FLAGS = flags.FlagValues()
flags.DEFINE_integer(
    "cpu_num",
    1,
    "CPU devices, not cores.",
    lower_bound=1,
    upper_bound=MOST_THREADS,
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "inter_op_threads", "1", model_flags.INTER_OP_HELP, flag_values=FLAGS
)
flags.DEFINE_string(
    "intra_op_threads", "1", model_flags.INTRA_OP_HELP, flag_values=FLAGS
)
flags.DEFINE_string(
    "batch_size", None, "Sizes of a free first dimension.", flag_values=FLAGS
)
flags.DEFINE_string(
    "clients", "1", "Callers that run at once.", flag_values=FLAGS
)
flags.DEFINE_string(
    "cpus", None, "Pin to these cores, as numactl -C does.", flag_values=FLAGS
)
flags.DEFINE_multi_string(
    "env", [], "NAME=VALUE; repeat it to compare.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "xla", False, "Compare with and without XLA.", flag_values=FLAGS
)
flags.DEFINE_integer(
    "steps",
    200,
    "Timed runs for each setting and client. Unless given, a close call gets "
    "more.",
    lower_bound=1,
    flag_values=FLAGS,
)
flags.DEFINE_float(
    "seconds",
    None,
    "Time each setting for this long.",
    lower_bound=0.001,
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "dump_timeline",
    False,
    f"Trace one more run to {TIMELINE}.",
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "tune", False, "Search for the best setting.", flag_values=FLAGS
)
flags.DEFINE_float(
    "max_p99_ms",
    None,
    "Seek the highest throughput within this p99.",
    lower_bound=0.0001,
    flag_values=FLAGS,
)
flags.DEFINE_float(
    "budget",
    120,
    "Seconds that --tune may take.",
    lower_bound=1,
    flag_values=FLAGS,
)
shared_flags.define_format(FLAGS, ["text", "markdown", "csv"])
shared_flags.define_json(FLAGS)
model_flags.define(FLAGS)


# What the flags ask for.


def numbers(flag: str, least: int, most: int) -> list[int]:
    """A flag's '1,2,4' or '1-8' as a list; empty if it has no value."""
    text = getattr(FLAGS, flag)
    if text is None:
        return []
    bad_list = UserError(
        f"--{flag} {text}: write numbers from {least} to {most} as 4, 1,2,4 "
        "or 1-8."
    )
    found: list[int] = []
    for part in text.split(","):
        ends = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", part.strip())
        if not ends:
            raise bad_list
        first = int(ends[1])
        last = int(ends[2] or first)
        if not least <= first <= last <= most:
            raise bad_list
        found += range(first, last + 1)
    return found


def environments() -> list[Environment]:
    """Each combination of the values that --env gives its variables.

    One that sizes a pool sets that pool's flag, since a session's config would
    override it.
    """
    choices = defaultdict(list)
    for spec in FLAGS.env:
        name, equals, value = spec.partition("=")
        if not equals or not name.isidentifier():
            raise UserError(f"--env {spec}: write it as NAME=VALUE.")
        choices[name].append((name, value))
    for name, flag in POOL_VARIABLES.items():
        if name not in choices:
            continue
        if FLAGS[flag].present:
            raise UserError(f"Pass --{flag} or --env {name}, not both.")
        values = [value for _, value in choices.pop(name)]
        FLAGS[flag].parse(",".join(values))
    return list(itertools.product(*choices.values()))


def asked_axes() -> Axes:
    env = environments()  # first, since it may set the thread flags
    return Axes(
        inter_op_threads=numbers("inter_op_threads", 0, MOST_THREADS),
        intra_op_threads=numbers("intra_op_threads", 0, MOST_THREADS),
        batch_size=numbers("batch_size", 1, LARGEST_NUMBER),
        clients=numbers("clients", 1, MOST_THREADS),
        xla=[False, True] if FLAGS.xla else [False],
        env=env,
    )


def pinned_cores() -> list[int] | None:
    if FLAGS.cpus is None:
        return None
    cores = set(numbers("cpus", 0, LARGEST_NUMBER))
    allowed = machine.affinity()
    if not hasattr(os, "sched_setaffinity") or not cores.issubset(allowed):
        raise UserError(
            f"--cpus {FLAGS.cpus}: this process can be pinned to {allowed} "
            "only."
        )
    return sorted(cores)


def allowance(most_seconds: float = math.inf) -> Allowance:
    runs = FLAGS.steps
    if FLAGS.seconds and not FLAGS["steps"].present:
        runs = 10**9  # only the time counts
    return Allowance(runs, min(most_seconds, FLAGS.seconds or math.inf))


# Measuring.


def start_worker(parent: Connection, plan: Plan, setting: Setting) -> None:
    """Where each worker process starts.

    It must be in this script. The worker then imports the script before all
    else, and a script that is a single file has tfgauge inside it.
    """

    def load(request: Request) -> tuple[Job, ConfigProto | None]:
        if plan.is_lite:  # an interpreter has no inter-op pool
            request = dataclasses.replace(request, inter_op_threads=0)
        job = common.prepare(common.load_model(request), request)
        if plan.is_lite:
            return job, None
        return job, common.session_config(request, cpus=plan.cpu_devices)

    worker_process.work(parent, plan, setting, load)


def compare(
    sweeper: Sweeper, trials: list[Trial], goal: Goal, seconds: float = math.inf
) -> None:
    """Time each for up to `seconds`, and go on while the answer is open,
    unless the user said how long to measure."""
    is_fixed = FLAGS["steps"].present or FLAGS.seconds
    cores = machine.usable_cores(sweeper.plan.pinned_cores)
    sweeper.compare(
        trials,
        allowance(seconds),
        wants_more=lambda: not is_fixed and goal.is_open(trials, cores),
    )


def sweep(plan: Plan, axes: Axes, goal: Goal, trials: Trials) -> None:
    if axes.setting_count() > MOST_SETTINGS:
        raise UserError(f"That is over {MOST_SETTINGS:,} settings. Use --tune.")
    trials.compared = [Trial(setting) for setting in axes.settings()]
    compare(Sweeper(plan), trials.compared, goal)


def widen_for_search(axes: Axes, cores: int, has_free_batch: bool) -> None:
    """--tune searches the lists that were given, and else all that fits."""
    largest = {"inter_op_threads": cores, "intra_op_threads": cores}
    if FLAGS.max_p99_ms:
        largest["clients"] = 2 * cores
        if has_free_batch:
            largest["batch_size"] = LARGEST_TUNED_BATCH
    for axis, most in largest.items():
        if not FLAGS[axis].present:
            setattr(axes, axis, list(range(1, most + 1)))


def tune(plan: Plan, axes: Axes, goal: Goal, trials: Trials) -> None:
    """Search, then measure the best settings against the default afresh."""
    tuner = Tuner(plan, trials.searched, FLAGS.budget)
    scout = tuner.scout(axes)
    cores = math.ceil(machine.usable_cores(plan.pinned_cores))
    widen_for_search(axes, cores, scout.has_free_batch)
    if plan.is_lite:
        axes.inter_op_threads = [1]
    trials.compared = tuner.finalists(axes, goal)
    trials.is_cut_short = tuner.is_cut_short
    # The rest of the time is for starting workers, and for more rounds.
    seconds = tuner.sweeper.seconds_left / len(trials.compared) / 3
    compare(tuner.sweeper, trials.compared, goal, seconds)


def setting_to_trace(trials: Trials, result: ThreadsResult) -> Setting:
    """The best one; if none is, the first that could be measured."""
    for trial, row in zip(trials.compared, result["results"], strict=False):
        if row is result["best"] and not row.get("searched"):
            return trial.setting
    return trials.measured()[0].setting


def bench(paths: list[str]) -> int:
    request = model_flags.read_request(FLAGS, paths)
    request.cpu_only = True
    request.ones = True
    request.keep_compiled = True
    axes = asked_axes()
    plan = Plan(
        entry=start_worker,
        request=request,
        cpu_devices=FLAGS.cpu_num,
        pinned_cores=pinned_cores(),
        warmup=FLAGS.warmup,
        tf_logs=FLAGS.tf_logs,
        is_lite=locate_graph.is_lite_model(request.path),
    )
    if plan.is_lite:
        lite_jobs.refuse_given(FLAGS, NOT_FOR_LITE)
    if FLAGS.dump_timeline:
        outputs.check(TIMELINE, outputs.TIMELINE)
        outputs.check_apart([TIMELINE, FLAGS.json])

    by_throughput = bool(FLAGS.max_p99_ms) or axes.varies_workload()
    goal = Goal(by_throughput, FLAGS.max_p99_ms)
    trials = Trials()
    interrupted = False
    try:
        if FLAGS.tune:
            tune(plan, axes, goal, trials)
        else:
            sweep(plan, axes, goal, trials)
    except KeyboardInterrupt:
        if not trials.measured():
            raise
        interrupted = True
    if not trials.measured():
        raise UserError(
            f"No setting could be measured: {trials.compared[0].error}"
        )
    ready = trials.measured()[0].workers[0]

    result = make_result(plan, trials, goal)
    if interrupted:
        result["warnings"].append("Interrupted: the figures are partial.")
    elif FLAGS.dump_timeline:
        timeline = workers.timeline(plan, setting_to_trace(trials, result))
        outputs.write(TIMELINE, outputs.TIMELINE, timeline)
    report = thread_report.report(ready.heading, result, FLAGS.format)
    json_files.emit(result, report, FLAGS.json)
    if interrupted:
        return cli.INTERRUPTED
    return cli.DONE if result["best"] else cli.CHECK_FAILED


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    try:
        return cli.run(bench, FLAGS, __doc__, argv)
    finally:
        if argv is None:  # a calling program may use the server again
            workers.stop_server()


if __name__ == "__main__":
    sys.exit(main())
