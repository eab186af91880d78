"""Set two results side by side: compare_runs's result, and its report."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from tfgauge.base import tables
from tfgauge.base.console import printable
from tfgauge.base.errors import UserError, how_many
from tfgauge.base.tables import Cell
from tfgauge.commands.compare import verdicts
from tfgauge.commands.compare.figures import (
    COUNTS,
    WEIGHT_COUNTS,
    Cause,
    Figures,
    changes_of,
    find_causes,
)
from tfgauge.commands.compare.verdicts import (
    Budget,
    MetricRow,
    judge_count,
    judge_timing,
)
from tfgauge.core.agreement import show_error, show_top1
from tfgauge.core.results import Result, new_result

if TYPE_CHECKING:
    from typing_extensions import NotRequired

# compare_runs's result, and its report as text or Markdown.

_USELESS_NOISE = 10  # a thousand percent


class OutputRow(TypedDict):
    name: str
    new_name: str
    output_error: float | None
    top1_agreement: float | None


class Answers(TypedDict, total=False):
    """How two models' outputs differ, if they were run."""

    output_error: float | None  # of the worst output
    top1_agreement: float | None  # likewise
    output_problem: str  # why there is no output_error
    outputs: list[OutputRow]
    judged_samples: int
    samples: str | None  # their file; None if they were made up
    max_error: float | None


class Comparison(Result, Answers):
    old_model: str
    passed: bool
    metrics: list[MetricRow]
    changes: list[Cause]
    macs_by_dtype: NotRequired[dict[str, dict[str, int]]]  # old and new


def _show_change(row: MetricRow) -> str:
    change = "-" if row["change"] is None else f"{row['change']:+.2%}"
    if "interval" in row:
        least, most = row["interval"]
        return f"{change} ({least:+.1%} to {most:+.1%})"
    if "noise" not in row:
        return change
    if row["noise"] >= _USELESS_NOISE:
        return f"{change} (too few runs)"
    return f"{change} (noise {row['noise']:.0%})"


def _metric_table(metrics: list[MetricRow], form: str) -> str:
    header = ["Metric", "Old", "New", "Change", "Budget", "Verdict"]
    rows: list[list[Cell]] = []
    for row in metrics:
        unit = "" if row["metric"] in COUNTS else " ms"
        rows.append(
            [
                row["metric"] + unit,
                row["old"],
                row.get("new_at_old_speed", row["new"]),
                _show_change(row),
                row["budget"] or "",
                row["verdict"],
            ]
        )
    return tables.render(header, rows, form, left=(0, 5))


def _how_timed(row: MetricRow) -> list[str]:
    """What a timing's figures are."""
    if "rounds" in row:
        return [
            f"The two ran in turns, in {row['rounds']} rounds of fresh "
            "sessions. In brackets is the 99% interval."
        ]
    if "probe_ms" not in row:
        return []
    old_probe, new_probe = row["probe_ms"]
    return [
        f"{row['metric']}: New is scaled to the machine's speed in the old "
        f"run. It measured {row['new']:.2f} ms while the speed probe took "
        f"{new_probe:.2f} ms, against {old_probe:.2f} ms in the old run."
    ]


def _dtype_table(old: dict[str, int], new: dict[str, int], form: str) -> str:
    """Only a TFLite model's result has its MACs by dtype."""
    rows: list[list[Cell]] = []
    for dtype in old | new:
        old_macs = old.get(dtype, 0) if old else None
        new_macs = new.get(dtype, 0) if new else None
        rows.append([dtype, old_macs, new_macs])
    return tables.render(["MACs by dtype", "Old", "New"], rows, form)


def _cause_table(every: list[Cause], form: str, top: int) -> str:
    shown = every[:top] if top else every
    header = [f"Cause ({len(shown)} of {len(every)})", "How"]
    header += changes_of(shown[0]).keys()
    rows = []
    for cause in shown:
        changes = [f"{change:+,}" for change in changes_of(cause).values()]
        rows.append([cause["name"], cause["kind"], *changes])
    return tables.render(header, rows, form, left=(0, 1))


def _has_same_answers(result: Answers) -> bool:
    """As far as --max_error asks."""
    error = result.get("output_error")
    most = result.get("max_error")
    return most is None or (error is not None and error <= most)


def _about_outputs(result: Comparison, form: str) -> list[str]:
    if "output_error" not in result:
        return []
    if result["output_error"] is None:
        line = (
            f"The outputs are not shown to agree: {result['output_problem']}."
        )
    else:
        inputs = "made-up inputs (--samples gives real ones)"
        if result["samples"]:
            samples = how_many(result["judged_samples"], "sample")
            inputs = f"{samples} of {result['samples']}"
        error = show_error(result["output_error"])
        line = f"The outputs differ by {error} of the largest, on {inputs}."
        if not result["output_error"]:
            line = f"The outputs are the same, on {inputs}."
        if (share := result["top1_agreement"]) is not None:
            line += f" The top-1 is the same on {show_top1(share)}."
    blocks = [tables.paragraph([line], form)]
    if len(result.get("outputs", [])) > 1:
        rows: list[list[Cell]] = []
        for row in result["outputs"]:
            share = row["top1_agreement"]
            top1 = None if share is None else show_top1(share)
            error = show_error(row["output_error"])
            rows.append([row["name"], row["new_name"], error, top1])
        header = ["Old output", "New output", "Error", "Same top-1"]
        blocks.append(tables.render(header, rows, form, left=(0, 1)))
    return blocks


def _why_it_fails(row: MetricRow) -> str:
    if row["verdict"] == verdicts.NOT_COMPARABLE:
        return f"{row['metric']} cannot be compared fairly"
    growth = "grew from none"
    if row["change"] is not None:
        growth = f"grew by {row['change']:.2%}"
    return f"{row['metric']} {growth}, and its budget is {row['budget']}"


def _verdict(result: Comparison, budgeted: list[MetricRow]) -> str:
    if not _has_same_answers(result):
        return (
            "Failed: the outputs are not shown to be within --max_error "
            f"{result['max_error']:g}."
        )
    if any(row["verdict"].startswith(verdicts.NOT_GATED) for row in budgeted):
        return (
            "Failed: the latency budget cannot be applied to these timings. "
            "Pass the two models themselves."
        )
    if failed := [row for row in budgeted if verdicts.fails(row, strict=False)]:
        return f"Failed: {'; '.join(map(_why_it_fails, failed))}."
    if not result["passed"]:
        return "Failed: --strict asks that every budget is shown to hold."
    if all(row["verdict"] == verdicts.OK for row in budgeted):
        if result.get("max_error") is not None and not result["samples"]:
            return "Within budget, as far as made-up inputs show."
        return "Within budget."
    line = "No budget is shown to be broken."
    if any("probe_ms" in row for row in budgeted):
        line += " For a sharper test, pass the two models themselves."
    return line


def report(result: Comparison, form: str, top: int) -> str:
    escape = tables.escape_markdown if form == "markdown" else printable
    budgeted = [row for row in result["metrics"] if row["budget"]]
    has_limit = result.get("max_error") is not None
    asks_for_outputs = has_limit or result.get("samples")
    blocks = []
    if budgeted or has_limit:
        blocks.append(escape(_verdict(result, budgeted)))
    if asks_for_outputs:
        blocks += _about_outputs(result, form)
    blocks.append(escape(f"{result['old_model']} to {result['model']}"))
    blocks += [escape(warning) for warning in result["warnings"]]
    blocks.append(_metric_table(result["metrics"], form))
    if notes := [line for row in result["metrics"] for line in _how_timed(row)]:
        blocks.append(tables.paragraph(notes, form))
    if not asks_for_outputs:
        blocks += _about_outputs(result, form)
    if by_dtype := result.get("macs_by_dtype"):
        blocks.append(_dtype_table(by_dtype["old"], by_dtype["new"], form))
    if result["changes"]:
        blocks.append(_cause_table(result["changes"], form, top))
    return "\n\n".join(blocks)


# Set two results side by side, and judge whether that is fair.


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
    old: Figures,
    new: Figures,
    rows: list[MetricRow],
    strict: bool,
    answers: Answers | None = None,
) -> Comparison:
    answers = answers or {}
    reasons = _mark_not_comparable(old, new, rows)
    notes = [f"Not a fair comparison. {reason}" for reason in reasons]
    notes += _changed_conditions(old, new)
    result: Comparison = {
        **new_result("compare_runs", new.model, notes),
        "old_model": old.model,
        "passed": _has_same_answers(answers)
        and not any(verdicts.fails(row, strict) for row in rows),
        **answers,
        "metrics": rows,
        "changes": [],
    }
    if (old.parts and new.parts) or old.is_lite == new.is_lite:
        result["changes"] = find_causes(old.parts, new.parts)
    if old.macs_by_dtype or new.macs_by_dtype:
        result["macs_by_dtype"] = {
            "old": old.macs_by_dtype,
            "new": new.macs_by_dtype,
        }
    return result
