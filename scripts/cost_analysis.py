#!/usr/bin/env python3
"""A model's measured cost against its predicted cost, and its peak memory.

Usage: cost_analysis.py PATH [flags]

The graph is rewritten by Grappler, and what comes out is measured as it is.
The prediction comes from this machine's calibrated kernels and the graph's
shapes, never from the model's own timings. A TFLite model gets its arena and
its latency, and no prediction. With a device's name, nothing is run: its data
sheet gives the least time that the model could take, and whether it fits.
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
  cost_analysis.py llama_preset/ --decode 4096 --dtype_policy int8 --device l4
  cost_analysis.py model.keras --train --device v100 --step_ms 100
"""

import sys
from collections.abc import Sequence

from absl import flags

try:
    from tfgauge import common
    from tfgauge.base import cli, console, outputs, processes, tf_logs
    from tfgauge.base.errors import UserError
    from tfgauge.base.tables import parse_size
    from tfgauge.commands import model_flags
    from tfgauge.commands.cost import (
        batch_sizes,
        bounds,
        bounds_report,
        cost_findings,
        cost_report,
        data_sheets,
        graph_analysis,
        lite_analysis,
    )
    from tfgauge.commands.cost.batch_sizes import largest_batch as largest_batch
    from tfgauge.commands.cost.graph_analysis import GraphAnalysis
    from tfgauge.core import description, results
    from tfgauge.core.backend import DEVICE_FILE
    from tfgauge.core.request import Purpose, Request
    from tfgauge.core.result_keys import BatchSearch, CostResult, DataSheet
    from tfgauge.graph.backend import SessionJob
    from tfgauge.graph.running import grappler
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

FLAGS_OF_THIS_MACHINE = (
    *("estimator", "recalibrate", "save_device", "rewriter_config"),
    *("per_node_report", "verbose"),
)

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
    "device",
    None,
    "A device file to predict for. Or bounds, for a device's name "
    f"({', '.join(data_sheets.NAMES)}) or its figures "
    "(tflops=100,gbps=1000,memory=16GiB).",
    flag_values=FLAGS,
)
flags.DEFINE_float(
    "step_ms",
    None,
    "A time that you measured on that device, to give its MFU.",
    lower_bound=1e-6,
    upper_bound=1e12,
    flag_values=FLAGS,
)
flags.DEFINE_integer(
    "top",
    None,
    "List only this many op types and live tensors.",
    lower_bound=1,
    flag_values=FLAGS,
)
cli.define_json(FLAGS)
model_flags.define(FLAGS)
model_flags.define_run_settings(FLAGS)


def settings() -> graph_analysis.CostSettings:
    if FLAGS.device and FLAGS.estimator == "grappler":
        raise UserError(
            "--device is for the calibrated estimator, not Grappler's."
        )
    return graph_analysis.CostSettings(
        static=FLAGS.static,
        rewriter_config=FLAGS.rewriter_config,
        memory_report=FLAGS.memory_report,
        warmup=FLAGS.warmup,
        steps=FLAGS.steps,
        estimator=FLAGS.estimator,
        device=FLAGS.device,
        save_device=FLAGS.save_device,
        recalibrate=FLAGS.recalibrate,
    )


def tell(text: str) -> None:
    """Print part of the report now. The JSON may have standard output."""
    if FLAGS.json == "-":
        console.note(text, keep="\n")
    else:
        console.say(text)


def start_worker() -> None:
    """Runs first in the process that confirms a batch. It must be in this
    script, which has tfgauge inside it if it is a single file."""
    processes.become_worker()
    tf_logs.silence()


def peak_line(analysis: GraphAnalysis) -> str:
    found = {**description.computation(analysis.job), **analysis.peak}
    return cost_findings.of_peak(found, was_run=not FLAGS.static)


def tell_batch(job: SessionJob, limit: int) -> tuple[int, BatchSearch]:
    """A run that confirms the batch can take minutes, so the answer is printed
    before it starts."""
    question = batch_sizes.BatchQuestion(job, limit, FLAGS.static)
    fit = question.fit()
    first_answer = cost_findings.of_batch(
        fit.batch_size, question.unconfirmed(fit)
    )
    tell(first_answer)
    batch_size, search = batch_sizes.confirmed(question, fit, start_worker)
    answer = cost_findings.of_batch(batch_size, search)
    if answer != first_answer:
        tell(f"  That is corrected by what runs held:\n{answer}")
    tell(cost_report.batch_details(search))
    return batch_size, search


def tables_of(result: CostResult, job: SessionJob) -> list[str]:
    """The original's, and what the rewrite did."""
    blocks = [
        cost_report.totals(result),
        cost_report.by_type(result, FLAGS.top),
    ]
    if FLAGS.per_node_report and FLAGS.verbose:
        blocks.append(cost_report.by_node_verbose(result, job.nodes))
    elif FLAGS.per_node_report:
        blocks.append(cost_report.by_node(result))
    if FLAGS.memory_report:
        blocks.append(cost_report.peak(result, FLAGS.top))
    return [*blocks, cost_report.rewrite(result)]


def analyse_graph(original: SessionJob, limit: int | None) -> None:
    """A question about memory is answered first, before any calibration."""
    analysis = GraphAnalysis(original, settings())
    job = analysis.job
    if FLAGS.memory_report:
        tell(peak_line(analysis))
    batch = None if limit is None else tell_batch(job, limit)

    result = analysis.result()
    if batch:
        result["max_batch_size"], result["batch_search"] = batch
        result["warnings"] += batch_sizes.notes_on(result["max_batch_size"])
    answer = cost_findings.of_time(result)
    if batch:
        answer.insert(0, f"\nAt batch {job.batch_size:,}:")
    elif FLAGS.memory_report:
        answer.insert(0, "")
    elif len(job.nodes) <= grappler.LARGE_GRAPH:
        answer.append(peak_line(analysis))
    blocks = [
        "\n".join(answer),
        description.heading(job),
        *tables_of(result, job),
    ]
    results.emit(result, "\n\n".join(blocks), FLAGS.json)


def bound_model(request: Request, sheet: DataSheet, limit: int | None) -> None:
    for name in FLAGS_OF_THIS_MACHINE:
        if FLAGS[name].present:
            raise UserError(f"--{name} does not go with a device's data sheet.")
    asked = common.parse(request, Purpose.COST_ANALYSIS)
    job = common.load(asked).plan(asked)
    result = bounds.analyse(job, sheet, FLAGS.step_ms, limit)
    heading = description.heading(job, with_device=False)
    text = bounds_report.report(heading, result, FLAGS.memory_report, FLAGS.top)
    results.emit(result, text, FLAGS.json)


def analyse_model(request: Request, limit: int | None) -> None:
    given = cli.flags_given(FLAGS) + ([DEVICE_FILE] if FLAGS.device else [])
    common.backend_for(request.path).refuse(given)
    request.cpu_only = graph_analysis.is_for_a_cpu(settings(), FLAGS.cpu)
    asked = common.parse(request, Purpose.COST_ANALYSIS)
    job = common.load(asked).plan(asked)
    if isinstance(job, SessionJob):  # for which alone there is a prediction
        analyse_graph(job, limit)
    else:
        result = lite_analysis.analyse(job, settings(), limit)
        text = lite_analysis.report(job, result, FLAGS.memory_report, FLAGS.top)
        results.emit(result, text, FLAGS.json)


def calibrate(request: Request) -> None:
    notes: list[str] = []
    asked = common.parse(request, Purpose.COST_ANALYSIS)
    graph_analysis.find_device(asked, settings(), notes)
    for note in notes:
        console.warn(note)


def analyse(paths: list[str]) -> int:
    may_only_calibrate = bool(FLAGS.save_device or FLAGS.recalibrate)
    request = model_flags.read_request(
        FLAGS, [*paths, FLAGS.input], optional=may_only_calibrate
    )
    limit = parse_size(FLAGS.memory_limit) if FLAGS.memory_limit else None
    if sheet := data_sheets.find(FLAGS.device):
        bound_model(request, sheet, limit)
    elif FLAGS.step_ms:
        raise UserError("--step_ms needs --device, with a name such as a100.")
    elif request.path:
        analyse_model(request, limit)
    else:
        calibrate(request)
    return cli.DONE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return model_flags.run_command(analyse, FLAGS, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
