"""Set two results side by side, and judge whether that is fair."""

from tfgauge.base.errors import UserError
from tfgauge.compare import causes, verdicts
from tfgauge.compare.budgets import Budget
from tfgauge.compare.compare_report import Comparison
from tfgauge.compare.figures import WEIGHT_COUNTS, Figures
from tfgauge.compare.verdicts import MetricRow, judge_count, judge_timing
from tfgauge.results.common_keys import new_result


def _input_shapes(figures: Figures) -> dict[str, str]:
    shapes = {}
    for name, shape in figures.inputs.items():
        if shape and figures.batch_is_a_setting:
            shape = shape[1:]
        shapes[name] = str(shape)
    return shapes


def _have_same_inputs(old: Figures, new: Figures) -> bool:
    """The same shapes, under the same names unless those have changed."""
    old_shapes = _input_shapes(old)
    new_shapes = _input_shapes(new)
    if old_shapes.keys() == new_shapes.keys():
        return old_shapes == new_shapes
    return sorted(old_shapes.values()) == sorted(new_shapes.values())


def _why_not_comparable(old: Figures, new: Figures) -> list[str]:
    reasons = []
    if not old.complete.work:
        reasons.append("The old result is partial.")
    if not new.complete.work:
        reasons.append("The new result is partial.")
    if bool(old.optimizer) != bool(new.optimizer):
        reasons.append("One is of a training step, and the other is not.")
    if not _have_same_inputs(old, new):
        reasons.append(
            f"The input shapes differ: {old.inputs} against {new.inputs}."
        )
    return reasons


def _why_not_gate_timings(old: Figures, new: Figures) -> str | None:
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
            _why_not_gate_timings(old, new),
        )
        rows.append(row)
    return rows


def _changed_conditions(old: Figures, new: Figures) -> list[str]:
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


def _mark_not_comparable(
    old: Figures, new: Figures, rows: list[MetricRow]
) -> list[str]:
    """Replace the verdicts that cannot be trusted, and return the reasons."""
    if reasons := _why_not_comparable(old, new):
        affected = rows
    elif not old.complete.params or not new.complete.params:
        reasons = ["A count of params is partial."]
        affected = [row for row in rows if row["metric"] in WEIGHT_COUNTS]
    else:
        return []
    for row in affected:
        if row["verdict"]:
            row["verdict"] = verdicts.NOT_COMPARABLE
    return reasons


def compare(
    old: Figures, new: Figures, rows: list[MetricRow], strict: bool
) -> Comparison:
    reasons = _mark_not_comparable(old, new, rows)
    notes = [f"Not a fair comparison. {reason}" for reason in reasons]
    notes += _changed_conditions(old, new)
    result: Comparison = {
        **new_result("compare_runs", new.model, notes),
        "old_model": old.model,
        "passed": not any(verdicts.fails(row, strict) for row in rows),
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
