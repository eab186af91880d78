#!/usr/bin/env python3
"""A model's measured cost against its predicted cost, and its peak memory.

Usage: cost_analysis.py PATH [flags]

The graph is rewritten by Grappler, and what comes out is measured as it is.
The prediction comes from this machine's calibrated kernels and the graph's
shapes, never from the model's own timings. A TFLite model gets its arena and
its latency, and no prediction.
From Python, call largest_batch.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  cost_analysis.py saved_model/ --memory_report
  cost_analysis.py --input model.ckpt.meta --fetch add_1 --per_node_report
  cost_analysis.py frozen.pb --rewriter_config 'optimizers: "constfold"'
  cost_analysis.py model.keras --memory_limit 4GiB
  cost_analysis.py model.keras --train --memory_report --memory_limit 16GiB
  cost_analysis.py model.tflite --memory_report --memory_limit 256KiB
  cost_analysis.py --save_device server.json
  cost_analysis.py model.keras --static --device server.json
"""

import dataclasses
import functools
import multiprocessing
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from absl import flags

try:
    from tfgauge import batch_sizes, common
    from tfgauge.base import (
        cli,
        console,
        devices,
        machine,
        outputs,
        processes,
        shared_flags,
        tf_logs,
    )
    from tfgauge.base.errors import UserError, without_advice
    from tfgauge.base.units import parse_size
    from tfgauge.batch_sizes import largest_batch as largest_batch
    from tfgauge.cost import cost_report, cost_result, grappler, lite_analysis
    from tfgauge.cost.cost_result import Measurement
    from tfgauge.count import op_times
    from tfgauge.count.records import Table
    from tfgauge.formats import locate_graph
    from tfgauge.formats.model import Model
    from tfgauge.graph import description, model_flags
    from tfgauge.graph.job import Job, Request
    from tfgauge.kernels import calibration, device_choice, device_files
    from tfgauge.kernels.device_files import Device
    from tfgauge.kernels.kernel_timing import Probe
    from tfgauge.lite import interpreter
    from tfgauge.lite import jobs as lite_jobs
    from tfgauge.lite.interpreter import CannotRunError, LiteRunner
    from tfgauge.memory import confirming, simulation
    from tfgauge.memory.batch_search import Fit
    from tfgauge.results import json_files
    from tfgauge.results.common_keys import Timing
    from tfgauge.results.cost_keys import (
        Confirmation,
        CostResult,
        PeakMemory,
    )
    from tfgauge.run import safety, timing, traces
    from tfgauge.run.session import ConfigProto, Runner
    from tfgauge.training import phases
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "input", None, "The model, in place of PATH.", flag_values=FLAGS
)
flags.DEFINE_string(
    "rewriter_config",
    "",
    "Grappler's RewriterConfig, as text.",
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "per_node_report", False, "Show each node too.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "verbose",
    False,
    "Show the nodes as an OpPerformanceList.",
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "memory_report", False, "Show the peak of live tensors.", flag_values=FLAGS
)
flags.DEFINE_string(
    "memory_limit",
    None,
    "Find the largest batch whose tensors fit, as in 4GiB.",
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "static", False, "Predict, and never run the model.", flag_values=FLAGS
)
flags.DEFINE_enum(
    "estimator",
    "calibrated",
    ["calibrated", "grappler"],
    "Where the analytical figures come from.",
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "recalibrate",
    False,
    "Measure this machine's kernels again.",
    flag_values=FLAGS,
)
outputs.define(
    FLAGS,
    "save_device",
    outputs.DEVICE,
    "Write this machine's calibration here.",
    read_by="device",
)
flags.DEFINE_string(
    "device", None, "Predict for the machine of this file.", flag_values=FLAGS
)
flags.DEFINE_integer(
    "top",
    None,
    "List only this many op types and live tensors.",
    lower_bound=1,
    flag_values=FLAGS,
)
shared_flags.define_json(FLAGS)
model_flags.define(FLAGS)
model_flags.define_run_settings(FLAGS)


def measure(
    original: Job, job: Job, table: Table, probe: Probe | None
) -> Measurement:
    """Time both graphs, and charge the times of its ops to the table."""
    config = common.session_config(job.request, rewrite=False)
    with Runner(job, config) as runner, Runner(original, config) as other:
        between = probe.sample_now_and_then if probe else None
        latency = timing.latency(
            runner, config, FLAGS.warmup, FLAGS.steps, between
        )
        traced = timing.trace_runs(runner, FLAGS.steps)
        ratio = timing.latency_ratio(other, runner, FLAGS.warmup, FLAGS.steps)
    op_times.charge(table, job, traced.usages)
    fullest = max(
        traced.all_runs, key=lambda run: traces.allocator_peak(run, job.device)
    )
    return Measurement(
        latency,
        original_ms=ratio * latency["median"],
        allocator_peak=traces.allocator_peak(fullest, job.device),
        peak_by_device=traces.allocator_peaks(fullest),
    )


def follow_device_file(request: Request) -> None:
    """A graph is rewritten and measured on the kind of device that it is
    predicted for."""
    about = device_files.load(FLAGS.device)["machine"]
    if not devices.is_gpu(machine.device_of(about)):
        request.cpu_only = True
    elif not FLAGS.static and not devices.is_gpu(devices.chosen(FLAGS.cpu)):
        raise UserError(
            f"{FLAGS.device} is of a GPU, and this run would be on the CPU. "
            "Pass --static to predict without measuring."
        )


def calibration_config(request: Request) -> ConfigProto:
    config = common.session_config(request, rewrite=False)
    config.operation_timeout_in_ms = 0
    return config


def find_device(request: Request, notes: list[str]) -> Device | None:
    """The calibration to predict with; None for Grappler's estimator."""
    device = None
    if FLAGS.device:
        device = device_choice.from_file(FLAGS.device, notes)
    is_calibrated = FLAGS.estimator == "calibrated"
    is_to_keep = bool(FLAGS.save_device or FLAGS.recalibrate)
    if is_to_keep or (is_calibrated and not device):
        config = calibration_config(request)
        own = calibration.this_machine(
            config, FLAGS.recalibrate, is_to_keep, notes
        )
        if FLAGS.save_device:
            device_files.save(own, FLAGS.save_device)
        device = device or own
    if device is None or not is_calibrated:
        return None
    return device_files.with_a_sane_call(device)


# --memory_limit.


def start_worker() -> None:
    """Runs first in the worker, so that it ends if its parent does, even while
    it still waits for its task."""
    processes.become_worker()
    tf_logs.silence()


def run_once(request: Request, config_text: str, held: int) -> Confirmation:
    """What a fresh process does, so that its RSS is only this run's.

    `held` is the bytes of weights and feeds, which the allocator does not see.
    """
    job = common.prepare(common.load_model(request), request)
    job = batch_sizes.rewritten(job, config_text)
    with Runner(job, common.session_config(request, rewrite=False)) as runner:
        allocated = traces.allocator_peak(runner.trace().run_meta, job.device)
    return {
        "tensor_bytes": held + allocated,
        "peak_rss_bytes": machine.peak_rss(),
    }


def run_in_fresh_process(job: Job, fit: Fit) -> Confirmation:
    request = dataclasses.replace(job.request, batch_size=fit.batch_size)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, start_worker) as pool:
        return pool.submit(
            run_once, request, FLAGS.rewriter_config, fit.weights_and_feeds
        ).result()


# The report.


def report(job: Job, result: CostResult, peak: PeakMemory | None) -> str:
    blocks = [
        description.heading(job),
        cost_report.answer(result, peak),
        cost_report.totals(result),
        cost_report.by_type(result, FLAGS.top),
    ]
    if FLAGS.per_node_report and FLAGS.verbose:
        blocks.append(cost_report.by_node_verbose(result, job.nodes))
    elif FLAGS.per_node_report:
        blocks.append(cost_report.by_node(result))
    if FLAGS.memory_report:
        blocks.append(cost_report.peak(result, FLAGS.top))
    blocks.append(cost_report.rewrite(result))
    blocks.append(cost_report.wins(result))
    return "\n\n".join(blocks)


def tell(text: str) -> None:
    """Print part of the report now. The JSON may have standard output."""
    if FLAGS.json == "-":
        console.note(text.splitlines()[-1])
    else:
        console.say(text)


def add_batch(
    result: CostResult,
    text: str,
    model: Model,
    job: Job,
    table: Table,
    measured: Measurement,
    limit: int,
) -> str:
    """Returns the rest of the report. A run that confirms the batch can take
    minutes, so the answer is printed before it starts."""
    trains = job.step or phases.weight_updates(job)  # --train, or a train op
    purpose = "training" if trains else "inference"
    question = confirming.Question(
        job, limit, purpose, FLAGS.static, run_in_fresh_process
    )
    has_room = not confirming.why_not_run(limit, FLAGS.static)
    fit = batch_sizes.search(model, job, limit, FLAGS.static, has_room)
    search = confirming.unconfirmed(question, fit)
    first_answer = ""
    if not search["not_confirmed"]:
        first_answer = cost_report.batch_answer(fit.batch_size, search)
        tell(f"{text}\n\n{first_answer}")

    batch_size, search = confirming.confirmed_batch(question, fit)
    confirming.mark_if_upper_bound(search, job, table, measured.allocator_peak)
    result["max_batch_size"] = batch_size
    result["batch_search"] = search
    answer = cost_report.batch_answer(batch_size, search)
    details = cost_report.batch_details(search)
    if not first_answer:
        return f"{text}\n\n{answer}\n{details}"
    if answer == first_answer:
        return details
    return f"  That is corrected by what runs held:\n{answer}\n{details}"


def count_and_rewrite(original: Job) -> tuple[Table, Job]:
    """A large graph that will not run is counted while Grappler works on it.
    Any other is counted first, which gives the clearer error if it is broken.
    """
    count = functools.partial(
        batch_sizes.count, original, as_it_runs=False, static=FLAGS.static
    )
    config_text = FLAGS.rewriter_config
    if not FLAGS.static or len(original.nodes) <= grappler.LARGE_GRAPH:
        return count(), batch_sizes.rewritten(original, config_text)

    if not config_text:
        config_text = grappler.ONE_ROUND
        original.warnings.append(grappler.ONE_ROUND_WARNING)
    with ThreadPoolExecutor(1) as pool:
        rewriting = pool.submit(batch_sizes.rewritten, original, config_text)
        return count(), rewriting.result()


def analyse_model(model: Model, request: Request, limit: int | None) -> None:
    original = common.prepare(model, request)
    if not FLAGS.static and not request.allow_side_effects:
        safety.check(original.nodes.values(), model.graph)
    original_table, job = count_and_rewrite(original)
    table = batch_sizes.count(job, as_it_runs=True, static=FLAGS.static)
    device = find_device(request, job.warnings)
    probe = None
    if device and not FLAGS.device:  # it is this machine's
        probe = Probe(calibration_config(request))
    measured = Measurement()
    if not FLAGS.static:
        measured = measure(original, job, table, probe)
    drift = None
    if device and probe:
        drift = device_choice.drift_since(device, probe, job.warnings)
        device = device_files.slowed_by(device, drift)
    cost_result.add_caveats(job, device)
    if FLAGS.device and not FLAGS.static:
        job.warnings.append(f"Measured here, but predicted for {FLAGS.device}.")

    result = cost_result.make_result(
        original, original_table, job, table, device, measured
    )
    if drift:
        result["drift"] = drift
    peak = None
    if FLAGS.memory_report or len(job.nodes) <= grappler.LARGE_GRAPH:
        peak = simulation.find_peak(job, table)
    if peak and FLAGS.memory_report:
        cost_result.add_peak(result, peak, job, table, measured)
    text = report(job, result, peak)
    if limit is not None:
        text = add_batch(result, text, model, job, table, measured, limit)
    every_warning = job.warnings + original_table.warnings()
    result["warnings"] = list(dict.fromkeys(every_warning))
    json_files.emit(result, text, FLAGS.json)


def measure_lite_model(job: Job) -> Timing | None:
    """A model for a microcontroller may not run here, and still has a peak."""
    asks_for_memory = FLAGS.memory_report or FLAGS.memory_limit
    try:
        if asks_for_memory:
            interpreter.check_does_not_abort(job)
        return timing.latency(LiteRunner(job), None, FLAGS.warmup, FLAGS.steps)
    except CannotRunError as error:
        if not asks_for_memory:
            raise
        job.warnings.append(
            f"No latency was measured. {without_advice(error)}."
        )
    return None


def analyse_lite_model(request: Request, limit: int | None) -> None:
    lite_jobs.refuse_given(FLAGS, lite_analysis.MEANINGLESS_FLAGS)
    job = common.prepare(common.load_model(request), request)
    peak = lite_analysis.peak_of(job, FLAGS.static)
    latency = None if FLAGS.static else measure_lite_model(job)
    result = lite_analysis.make_result(job, peak, latency)
    if limit is not None:
        batch_size, search = batch_sizes.search_lite_model(job, peak, limit)
        result["max_batch_size"] = batch_size
        result["batch_search"] = search
    text = lite_analysis.report(job, result, FLAGS.memory_report, FLAGS.top)
    json_files.emit(result, text, FLAGS.json)


def analyse(paths: list[str]) -> int:
    may_only_calibrate = bool(FLAGS.save_device or FLAGS.recalibrate)
    request = model_flags.read_request(
        FLAGS, [*paths, FLAGS.input], optional=may_only_calibrate
    )
    model_flags.read_run_settings(FLAGS, request)
    request.train_op = True
    limit = parse_size(FLAGS.memory_limit) if FLAGS.memory_limit else None
    if FLAGS.device and FLAGS.estimator == "grappler":
        raise UserError(
            "--device is for the calibrated estimator, not Grappler's."
        )

    if request.path and locate_graph.is_lite_model(request.path):
        analyse_lite_model(request, limit)
    elif request.path:
        if FLAGS.device:
            follow_device_file(request)
        analyse_model(common.load_model(request), request, limit)
    else:
        notes: list[str] = []
        find_device(request, notes)
        for note in notes:
            console.warn(note)
    return cli.DONE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return cli.run(analyse, FLAGS, __doc__, argv, guard=True)


if __name__ == "__main__":
    sys.exit(main())
