#!/usr/bin/env python3
"""What changed between two results, and whether it is over budget.

Usage: compare_runs.py OLD.json NEW.json [flags]

The files come from --json in model_prof, checkpoint_sizes, cost_analysis or
thread_bench. The exit status is 1 if a budget is broken or can't be judged
fairly.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  compare_runs.py main.json branch.json
  compare_runs.py main.json branch.json --format markdown \\
      --max_increase macs=5% params=0 bytes=1MiB latency=10%
"""

import sys
from collections.abc import Sequence

from absl import flags

try:
    from tfgauge.base import cli, files, shared_flags
    from tfgauge.base.errors import UserError
    from tfgauge.compare import causes, compare_report, verdicts
    from tfgauge.compare.budgets import METRICS, Budget, parse_budgets
    from tfgauge.compare.compare_report import Comparison
    from tfgauge.compare.figures import Figures, figures_of
    from tfgauge.compare.verdicts import MetricRow, judge_count, judge_timing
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
shared_flags.define_json(FLAGS)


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


def why_unfair(old: Figures, new: Figures) -> list[str]:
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
    return None


def judge(
    old: Figures, new: Figures, budgets: dict[str, Budget], tool: str
) -> list[MetricRow]:
    """A row for each metric that both results have."""
    counts = [metric for metric in old.counts if metric in new.counts]
    timings = [title for title in old.timings if title in new.timings]
    available = {*counts, "latency"} if timings else set(counts)
    if absent := budgets.keys() - available:
        raise UserError(
            f"There is a budget for {min(absent)}, which these {tool} results "
            "do not both have. (Latency needs --print-timing in model_prof, "
            "and the same settings in thread_bench; bytes need "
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


def compare(
    old: Figures, new: Figures, budgets: dict[str, Budget], tool: str
) -> Comparison:
    rows = judge(old, new, budgets, tool)
    notes = [f"Not a fair comparison. {why}" for why in why_unfair(old, new)]
    if notes:
        for row in rows:
            if row["verdict"]:
                row["verdict"] = verdicts.NOT_COMPARABLE
    notes += changed_conditions(old, new)
    failing = (verdicts.OVER_BUDGET, verdicts.NOT_COMPARABLE)
    failed = any(row["budget"] and row["verdict"] in failing for row in rows)
    result: Comparison = {
        **new_result("compare_runs", new.model, notes),
        "old_model": old.model,
        "passed": not failed,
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


def gate(paths: list[str]) -> int:
    if len(paths) != 2:
        raise UserError("Pass two results: OLD.json NEW.json. See --help.")
    old_path, new_path = paths
    budgets = parse_budgets(FLAGS.max_increase)
    files.check_outputs([FLAGS.json], paths)
    old = json_files.load_result(old_path)
    new = json_files.load_result(new_path)
    if old["tool"] != new["tool"]:
        raise UserError(
            f"{old_path} is from {old['tool']} and {new_path} from "
            f"{new['tool']}. Compare results of one tool."
        )
    with json_files.reading(f"{old_path} or {new_path}"):
        result = compare(figures_of(old), figures_of(new), budgets, new["tool"])
        report = compare_report.report(result, FLAGS.format, FLAGS.top)
    json_files.emit(result, report, FLAGS.json)
    return cli.DONE if result["passed"] else cli.CHECK_FAILED


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return cli.run(gate, FLAGS, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
