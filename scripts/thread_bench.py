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
import math
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection

from absl import flags

try:
    from tfgauge import common
    from tfgauge.base import cli, machine, outputs
    from tfgauge.base.errors import UserError
    from tfgauge.commands import model_flags
    from tfgauge.commands.model_flags import MOST_THREADS
    from tfgauge.commands.threads import (
        grid,
        thread_report,
        worker_process,
        workers,
    )
    from tfgauge.commands.threads.grid import Axes
    from tfgauge.commands.threads.ranking import Goal
    from tfgauge.commands.threads.sweeps import Allowance, Sweeper, Trial
    from tfgauge.commands.threads.threads_result import Trials, make_result
    from tfgauge.commands.threads.tuning import Tuner
    from tfgauge.commands.threads.workers import Plan, Setting
    from tfgauge.core import results
    from tfgauge.core.request import Purpose
    from tfgauge.core.result_keys import ThreadsResult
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
MOST_SETTINGS = 10_000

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
cli.define_format(FLAGS, ["text", "markdown", "csv"])
cli.define_json(FLAGS)
model_flags.define(FLAGS)


def allowance(most_seconds: float = math.inf) -> Allowance:
    runs = FLAGS.steps
    if FLAGS.seconds and not FLAGS["steps"].present:
        runs = 10**9  # only the time counts
    return Allowance(runs, min(most_seconds, FLAGS.seconds or math.inf))


def start_worker(parent: Connection, plan: Plan, setting: Setting) -> None:
    """Where each worker process starts.

    It must be in this script. The worker then imports the script before all
    else, and a script that is a single file has tfgauge inside it.
    """
    worker_process.work(parent, plan, setting)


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


def tune(plan: Plan, axes: Axes, goal: Goal, trials: Trials) -> None:
    """Search, then measure the best settings against the default afresh."""
    tuner = Tuner(plan, trials.searched, FLAGS.budget)
    scout = tuner.scout(axes)
    cores = math.ceil(machine.usable_cores(plan.pinned_cores))
    grid.widen_for_search(FLAGS, axes, cores, scout.has_free_batch)
    if not plan.has_two_pools:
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


def make_plan(paths: list[str]) -> Plan:
    request = model_flags.read_request(FLAGS, paths)
    request.cpu_only = True
    asked = common.parse(request, Purpose.SERVING)
    backend = common.backend_for(request.path)
    backend.refuse(cli.flags_given(FLAGS))
    return Plan(
        entry=start_worker,
        asked=dataclasses.replace(asked, cpu_devices=FLAGS.cpu_num),
        backend=backend,
        pinned_cores=grid.pinned_cores(FLAGS),
        warmup=FLAGS.warmup,
        tf_logs=FLAGS.tf_logs,
    )


def bench(paths: list[str]) -> int:
    axes = grid.read_axes(FLAGS)
    plan = make_plan(paths)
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
    results.emit(result, report, FLAGS.json)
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
