#!/usr/bin/env python3
"""How to serve a model on a CPU: in which form, and with which threads.

Usage: thread_bench.py PATH [flags]

Give a list (1,2,4) or a range (1-8) to compare settings. Each setting runs
in processes of its own, one at a time. Made-up float inputs are all ones.

--variants converts the model, and recommends the fastest form whose outputs
are those of the graph.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  thread_bench.py model.keras --variants all --samples x.npy --save_best best
  thread_bench.py model/ --cpu_num 8 --inter_op_threads 1 --intra_op_threads 8
  thread_bench.py saved_model/ --inter_op_threads 1,2 --intra_op_threads 1-8
  thread_bench.py saved_model/ --batch_size 1,8,32 --clients 1,4 --cpus 0-3
  thread_bench.py model.keras --env TF_ENABLE_ONEDNN_OPTS=0 \\
      --env TF_ENABLE_ONEDNN_OPTS=1
  thread_bench.py model.tflite --intra_op_threads 1-4
  thread_bench.py saved_model/ --tune --max_p99_ms 50
"""

import contextlib
import dataclasses
import math
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection

from absl import flags

try:
    from tfgauge import common
    from tfgauge.base import cli, console, machine, outputs
    from tfgauge.base.errors import UserError
    from tfgauge.commands import model_flags
    from tfgauge.commands.model_flags import MOST_THREADS
    from tfgauge.commands.threads import (
        grid,
        saving,
        thread_findings,
        thread_report,
        worker_process,
        worker_tasks,
        workers,
    )
    from tfgauge.commands.threads.grid import Axes
    from tfgauge.commands.threads.ranking import Goal
    from tfgauge.commands.threads.sweeps import Allowance, Sweeper, Trial
    from tfgauge.commands.threads.threads_result import Trials, make_result
    from tfgauge.commands.threads.tuning import Tuner
    from tfgauge.commands.threads.variants import Variants
    from tfgauge.commands.threads.workers import Failed, Plan, Setting
    from tfgauge.core import agreement, results
    from tfgauge.core.request import Purpose
    from tfgauge.core.result_keys import ThreadsResult, Variant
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
SECONDS_FOR_A_VARIANT = 5  # of timed runs, unless the user says how many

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
flags.DEFINE_string(
    "variants",
    "graph",
    "Ways to run the model, beside the graph: all, or some of "
    f"{', '.join(variant.value for variant in Variant)}.",
    flag_values=FLAGS,
)
flags.DEFINE_bool("xla", False, "Add xla to the variants.", flag_values=FLAGS)
model_flags.define_samples(FLAGS)
flags.DEFINE_float(
    "max_error",
    agreement.ROUNDING,
    "Recommend a variant only if its outputs differ from the graph's by at "
    "most this share of the largest.",
    lower_bound=0,
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "save_best",
    None,
    "Write the best variant to this new path: a .tflite file or a SavedModel.",
    flag_values=FLAGS,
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
    if sweeper.variants.compares and not is_fixed:
        seconds = min(seconds, SECONDS_FOR_A_VARIANT)
    sweeper.compare(
        trials,
        allowance(seconds),
        contenders=lambda: (
            trials if is_fixed else goal.contenders(trials, cores)
        ),
        wants_more=lambda: not is_fixed and goal.is_open(trials, cores),
    )


def sweep(variants: Variants, axes: Axes, goal: Goal, trials: Trials) -> None:
    if axes.setting_count() > MOST_SETTINGS:
        raise UserError(f"That is over {MOST_SETTINGS:,} settings. Use --tune.")
    variants.prepare(axes.settings())
    trials.compared = [Trial(setting) for setting in axes.settings()]
    compare(Sweeper(variants), trials.compared, goal)


def tune(tuner: Tuner, axes: Axes, goal: Goal, trials: Trials) -> None:
    """Search, then measure the best settings against the default afresh."""
    plan = tuner.sweeper.plan
    scout = tuner.scout(axes).workload
    cores = math.ceil(machine.usable_cores(plan.pinned_cores))
    grid.widen_for_search(FLAGS, axes, cores, scout.has_free_batch)
    if not plan.has_two_pools:
        axes.inter_op_threads = [1]
    trials.compared = tuner.finalists(axes, goal)
    trials.is_cut_short = tuner.is_cut_short
    # The rest of the time is for starting workers, and for more rounds.
    seconds = tuner.sweeper.seconds_left / len(trials.compared) / 3
    compare(tuner.sweeper, trials.compared, goal, seconds)


def timeline(variants: Variants, trials: Trials, result: ThreadsResult) -> str:
    """A Chrome trace of one more run: of the best setting, or if that is not in
    a session, of the first that is."""
    settings = [
        trial.setting
        for trial, row in zip(trials.compared, result["results"], strict=False)
        if row is result["best"] and not row.get("searched")
    ]
    settings += [trial.setting for trial in trials.measured()]
    traceable = Variant.GRAPH, Variant.XLA
    setting = next((s for s in settings if s.variant in traceable), Setting())
    try:
        with workers.started(variants.plan_for(setting), setting) as worker:
            return worker.call(worker_tasks.trace, runs=1)
    except Failed as error:
        raise UserError(f"The traced run failed: {error}") from None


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
        samples=FLAGS.samples,
    )


def look_at_the_model(variants: Variants, axes: Axes) -> None:
    """Refuse what cannot be saved before anything is measured, and let `all`
    mean those variants that this kind of model has."""
    try:
        facts = variants.original(min(axes.batch_size, default=None)).facts
    except Failed as error:
        raise UserError(f"No setting could be measured: {error}") from None
    if FLAGS.save_best:
        saving.check_model(facts)
    if "all" in grid.variant_names(FLAGS) and not facts.is_keras:
        axes.variants = [each for each in axes.variants if not each.is_of_keras]


def measure(variants: Variants, axes: Axes, goal: Goal, trials: Trials) -> None:
    tuner = Tuner(variants, trials.searched, FLAGS.budget)  # its clock starts
    if variants.compares or FLAGS.save_best:
        look_at_the_model(variants, axes)
    if FLAGS.tune:
        tune(tuner, axes, goal, trials)
    else:
        sweep(variants, axes, goal, trials)
    if not trials.measured():
        raise UserError(
            f"No setting could be measured: {trials.compared[0].error}"
        )


def measure_and_report(variants: Variants, axes: Axes) -> int:
    by_throughput = bool(FLAGS.max_p99_ms) or axes.varies_workload()
    goal = Goal(by_throughput, FLAGS.max_p99_ms)
    trials = Trials()
    interrupted = False
    try:
        measure(variants, axes, goal, trials)
    except KeyboardInterrupt:
        if not trials.measured():
            raise
        interrupted = True

    result = make_result(variants, trials, goal)
    status = cli.DONE if result["best"] else cli.CHECK_FAILED
    if interrupted:
        result["warnings"].append("Interrupted: the figures are partial.")
        status = cli.INTERRUPTED
    if FLAGS.dump_timeline and not interrupted:
        trace = timeline(variants, trials, result)
        outputs.write(TIMELINE, outputs.TIMELINE, trace)
    if FLAGS.save_best and not interrupted:
        try:
            result["saved"] = saving.save(
                FLAGS.save_best, result, goal, variants, bool(axes.batch_size)
            )
        except (Failed, UserError, OSError) as error:  # the figures still hold
            why = str(error).rstrip(".")
            result["warnings"].append(
                f"{FLAGS.save_best} was not written: {why}."
            )
            status = cli.CHECK_FAILED
    heading = trials.measured()[0].workers[0].workload.heading
    report = thread_report.report(heading, result, FLAGS.format)
    if FLAGS.format == "csv" and "saved" in result:
        console.note(thread_findings.findings(result)[-1])
    results.emit(result, report, FLAGS.json)
    return status


def bench(paths: list[str]) -> int:
    axes = grid.read_axes(FLAGS)
    plan = make_plan(paths)
    if FLAGS.train and (axes.variants != [Variant.GRAPH] or FLAGS.save_best):
        raise UserError("A training step has no variants, and is not saved.")
    if FLAGS.dump_timeline:
        outputs.check(TIMELINE, outputs.TIMELINE)
    if FLAGS.save_best:
        saving.check_path(FLAGS.save_best, axes.variants)
    timeline_path = TIMELINE if FLAGS.dump_timeline else None
    outputs.check_apart([timeline_path, FLAGS.json, FLAGS.save_best])
    variants = Variants(plan, axes.variants, FLAGS.max_error)
    with contextlib.closing(variants):
        return measure_and_report(variants, axes)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    try:
        return cli.run(bench, FLAGS, __doc__, argv)
    finally:
        if argv is None:  # a calling program may use the server again
            workers.stop_server()


if __name__ == "__main__":
    sys.exit(main())
