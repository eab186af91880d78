#!/usr/bin/env python3
"""What changed between two models or results, and whether it is over budget.

Usage: compare_runs.py OLD NEW [flags]

OLD and NEW are two models, which are counted and then timed in turns. Or they
are two files from --json in model_prof, checkpoint_sizes, cost_analysis or
thread_bench, whose timings are too noisy for a tight latency budget.

The exit status is 1 if a budget is broken or cannot be applied, as when a count
is partial or two timings are of different machines. A latency that is
"inconclusive" exits with 0, unless you pass --strict.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  compare_runs.py old.keras new.keras --max_increase latency=5% --strict
  compare_runs.py main.json branch.json
  compare_runs.py main.json branch.json --format markdown \\
      --max_increase macs=5% params=0 bytes=1MiB latency=10%
"""

import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

try:
    from tfgauge.base import cli, outputs, shared_flags
    from tfgauge.base.errors import UserError
    from tfgauge.compare import causes, compare_report, operands, verdicts
    from tfgauge.compare.budgets import METRICS, Budget, parse_budgets
    from tfgauge.compare.compare_report import Comparison
    from tfgauge.compare.figures import WEIGHT_COUNTS, Figures, figures_of
    from tfgauge.compare.verdicts import MetricRow, judge_count, judge_timing
    from tfgauge.graph import model_flags
    from tfgauge.graph.job import Job, Request
    from tfgauge.results import json_files
    from tfgauge.results.common_keys import new_result
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

# The code that loads and runs models is imported where it is used, since two
# results need none of it.
if TYPE_CHECKING:
    from tfgauge.compare.interleaving import Starter

FLAGS = flags.FlagValues()
flags.DEFINE_multi_string(
    "max_increase",
    [],
    "Budgets, as in macs=5% params=0 bytes=1MiB latency=2ms. For "
    f"{', '.join(METRICS)}.",
    flag_values=FLAGS,
)
shared_flags.define_format(FLAGS, ["text", "markdown"])
flags.DEFINE_integer(
    "top",
    10,
    "How many changed layers or tensors to list.",
    lower_bound=0,
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "strict",
    False,
    "Exit with 1 too if a budget is inconclusive.",
    flag_values=FLAGS,
)
shared_flags.define_json(FLAGS, outputs.COMPARISON)
FLAGS_OF_RESULTS = {*FLAGS, "tf_logs"}  # the others are for two models

flags.DEFINE_bool(
    "static", False, "Count two models, and run neither.", flag_values=FLAGS
)
flags.DEFINE_float(
    "max_seconds",
    60,
    "How long to go on timing while a latency budget is undecided.",
    lower_bound=0,
    flag_values=FLAGS,
)
model_flags.define(FLAGS)
model_flags.define_run_settings(FLAGS)
FLAGS["steps"].help = "Timed runs of each model in a round (0.6 s of them)."
FLAGS["warmup"].help = "Untimed runs of each model before a round (2)."


def input_shapes(figures: Figures) -> dict[str, str]:
    shapes = {}
    for name, shape in figures.inputs.items():
        if shape and figures.batch_is_a_setting:
            shape = shape[1:]
        shapes[name] = str(shape)
    return shapes


def have_same_inputs(old: Figures, new: Figures) -> bool:
    """The same shapes, under the same names unless those have changed."""
    old_shapes = input_shapes(old)
    new_shapes = input_shapes(new)
    if old_shapes.keys() == new_shapes.keys():
        return old_shapes == new_shapes
    return sorted(old_shapes.values()) == sorted(new_shapes.values())


def why_not_comparable(old: Figures, new: Figures) -> list[str]:
    reasons = []
    if old.is_partial:
        reasons.append("The old result is partial.")
    if new.is_partial:
        reasons.append("The new result is partial.")
    if bool(old.optimizer) != bool(new.optimizer):
        reasons.append("One is of a training step, and the other is not.")
    if not have_same_inputs(old, new):
        reasons.append(
            f"The input shapes differ: {old.inputs} against {new.inputs}."
        )
    return reasons


def why_not_gate_timings(old: Figures, new: Figures) -> str | None:
    if old.hardware["device"] != new.hardware["device"]:
        return "different devices"
    if old.hardware != new.hardware:
        return "different machines"
    if old.is_lite != new.is_lite:  # their speed probes differ too
        return "different runtimes"
    if old.threads != new.threads:
        return "different thread settings"
    if old.was_busy or new.was_busy:
        return "a busy machine"
    return None


def judge(
    old: Figures, new: Figures, budgets: dict[str, Budget], tool: str
) -> list[MetricRow]:
    """A row for each metric that both results have."""
    counts = [metric for metric in old.counts if metric in new.counts]
    timings = [title for title in old.timings if title in new.timings]
    available = set(counts)
    if timings:
        available.add("latency")
    if absent := budgets.keys() - available:
        raise UserError(
            f"There is a budget for {min(absent)}, which these {tool} results "
            "do not both have. (Latency needs --print-timing in model_prof, "
            "no --static, and the same settings in thread_bench; bytes need "
            "--memory_report in cost_analysis; non-zero counts need "
            "--sparsity.)"
        )
    rows = []
    for metric in counts:
        budget = budgets.get(metric)
        rows.append(
            judge_count(metric, old.counts[metric], new.counts[metric], budget)
        )
    for title in timings:
        row = judge_timing(
            title,
            old.timings[title],
            new.timings[title],
            budgets.get("latency"),
            why_not_gate_timings(old, new),
        )
        rows.append(row)
    return rows


def changed_conditions(old: Figures, new: Figures) -> list[str]:
    """What differs besides the figures, and leaves the comparison fair."""
    notes = []
    if old.output_count != new.output_count:
        notes.append("The two results compute a different number of outputs.")
    if old.optimizer and new.optimizer and old.optimizer != new.optimizer:
        notes.append(
            f"The optimizer was {old.optimizer}, and is {new.optimizer}."
        )
    if old.timings and new.timings and old.runtime != new.runtime:
        notes.append(f"The runtime was {old.runtime}, and is {new.runtime}.")
    return notes


def mark_not_comparable(
    old: Figures, new: Figures, rows: list[MetricRow]
) -> list[str]:
    """Replace the verdicts that cannot be trusted, and return the reasons."""
    if reasons := why_not_comparable(old, new):
        affected = rows
    elif old.has_partial_params or new.has_partial_params:
        reasons = ["A count of params is partial."]
        affected = [row for row in rows if row["metric"] in WEIGHT_COUNTS]
    else:
        return []
    for row in affected:
        if row["verdict"]:
            row["verdict"] = verdicts.NOT_COMPARABLE
    return reasons


def compare(old: Figures, new: Figures, rows: list[MetricRow]) -> Comparison:
    reasons = mark_not_comparable(old, new, rows)
    notes = [f"Not a fair comparison. {reason}" for reason in reasons]
    notes += changed_conditions(old, new)
    result: Comparison = {
        **new_result("compare_runs", new.model, notes),
        "old_model": old.model,
        "passed": not any(verdicts.fails(row, FLAGS.strict) for row in rows),
        "metrics": rows,
        "changes": [],
    }
    if (old.parts and new.parts) or old.is_lite == new.is_lite:
        result["changes"] = causes.find_causes(old.parts, new.parts)
    if old.macs_by_dtype or new.macs_by_dtype:
        result["macs_by_dtype"] = {
            "old": old.macs_by_dtype,
            "new": new.macs_by_dtype,
        }
    return result


def compare_results(
    paths: list[str], budgets: dict[str, Budget]
) -> tuple[Comparison, str]:
    """The comparison of two stored results, and its report."""
    for name in sorted(set(FLAGS) - FLAGS_OF_RESULTS):
        if FLAGS[name].present:
            raise UserError(
                f"--{FLAGS[name].name} is for two models, not for results."
            )
    old_path, new_path = paths
    stored = [json_files.load_result(path) for path in paths]
    old_tool, new_tool = (each["tool"] for each in stored)
    if old_tool != new_tool:
        raise UserError(
            f"{old_path} is from {old_tool} and {new_path} from {new_tool}. "
            "Compare results of one tool."
        )
    with json_files.reading(f"{old_path} or {new_path}"):
        old, new = map(figures_of, stored)
        result = compare(old, new, judge(old, new, budgets, new_tool))
        return result, compare_report.report(result, FLAGS.format, FLAGS.top)


# Two models.


def read_requests(paths: list[str]) -> list[Request]:
    """The flags apply to both models. But --import and --allow_code do not
    apply to a TFLite model that is compared with one of another format."""
    from tfgauge.formats.locate_graph import is_lite_model

    requests = []
    for path in paths:
        request = model_flags.read_request(FLAGS, [path])
        model_flags.read_run_settings(FLAGS, request)
        if is_lite_model(path) and not all(map(is_lite_model, paths)):
            request.imports = []
            request.allow_code = False
        requests.append(request)
    return requests


def count_model(request: Request, with_sparsity: bool) -> tuple[Job, Figures]:
    from tfgauge import common, profiling

    model = common.load_model(request)
    try:
        job = common.prepare(model, request)
    except UserError as error:
        raise UserError(f"{request.path}: {error}") from None
    settings = profiling.Settings(FLAGS.static, with_sparsity)
    counted = profiling.count(job, settings)
    job.warnings += counted.table.warnings()
    return job, figures_of(profiling.result_of(counted, settings))


def starter_of(job: Job) -> "Starter":
    """A function that makes a fresh session or interpreter for this model."""
    from tfgauge import common
    from tfgauge.lite.interpreter import LiteRunner
    from tfgauge.run.session import Runner

    if job.model.lite:
        return lambda: contextlib.nullcontext(LiteRunner(job))
    if job.compiled:
        request = dataclasses.replace(job.request, keep_compiled=True)
        job = common.prepare(job.model, request)
    return lambda: Runner(job, common.session_config(job.request))


def time_models(old: Job, new: Job, budget: Budget | None) -> MetricRow:
    from tfgauge.compare import interleaving

    def is_decided(timing: interleaving.PairedTiming) -> bool:
        verdict = verdicts.judge_pair(timing, budget)["verdict"]
        return verdict != verdicts.INCONCLUSIVE

    schedule = interleaving.Schedule(
        FLAGS.warmup, FLAGS.steps, FLAGS.max_seconds
    )
    timing = interleaving.time_both(
        starter_of(old), starter_of(new), schedule, is_decided
    )
    return verdicts.judge_pair(timing, budget)


def compare_models(
    paths: list[str], budgets: dict[str, Budget]
) -> tuple[Comparison, str]:
    """The comparison of two models, and its report."""
    latency_budget = budgets.pop("latency", None)
    if latency_budget and FLAGS.static:
        raise UserError("--static never runs, so it has no latency to judge.")
    with_sparsity = any(metric.startswith("nonzero") for metric in budgets)
    old_request, new_request = read_requests(paths)
    old_job, old = count_model(old_request, with_sparsity)
    new_job, new = count_model(new_request, with_sparsity)
    rows = judge(old, new, budgets, "model_prof")
    if not FLAGS.static:
        rows.append(time_models(old_job, new_job, latency_budget))
    result = compare(old, new, rows)
    report = compare_report.report(result, FLAGS.format, FLAGS.top)
    for path, job in zip(paths, [old_job, new_job], strict=True):
        for warning in dict.fromkeys(job.warnings):
            result["warnings"].append(f"{path}: {warning}")
    return result, report


def gate(paths: list[str]) -> int:
    if len(paths) != 2:
        raise UserError("Pass two models or two results: OLD NEW. See --help.")
    budgets = parse_budgets(FLAGS.max_increase)
    results = list(filter(operands.is_result, paths))
    if len(results) == 1:
        json_files.load_result(results[0])  # whose own error says more
        (other,) = set(paths) - set(results)
        raise UserError(
            f"{results[0]} is a result, and {other} is not. Pass two results "
            "or two models."
        )
    if results:
        result, report = compare_results(paths, budgets)
    else:
        result, report = compare_models(paths, budgets)
    json_files.emit(result, report, FLAGS.json)
    return cli.DONE if result["passed"] else cli.CHECK_FAILED


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return cli.run(gate, FLAGS, __doc__, argv, guard=True, most_paths=2)


if __name__ == "__main__":
    sys.exit(main())
