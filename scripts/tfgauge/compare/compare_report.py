"""compare_runs's result, and its report as text or Markdown."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfgauge.base import tables
from tfgauge.base.console import printable
from tfgauge.base.tables import Cell
from tfgauge.compare import verdicts
from tfgauge.compare.causes import Cause, changes_of
from tfgauge.compare.figures import COUNTS
from tfgauge.compare.verdicts import MetricRow
from tfgauge.results.common_keys import Result

if TYPE_CHECKING:
    from typing_extensions import NotRequired

_USELESS_NOISE = 10  # a thousand percent


class Comparison(Result):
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


def _last_line(result: Comparison, budgeted: list[MetricRow]) -> str:
    if any(row["verdict"].startswith(verdicts.NOT_GATED) for row in budgeted):
        return (
            "Failed: the latency budget cannot be applied to these timings. "
            "Pass the two models themselves."
        )
    if any(verdicts.fails(row, strict=False) for row in budgeted):
        return "Failed."
    if not result["passed"]:
        return "Failed: --strict asks that every budget is shown to hold."
    if all(row["verdict"] == verdicts.OK for row in budgeted):
        return "Within budget."
    line = "No budget is shown to be broken."
    if any("probe_ms" in row for row in budgeted):
        line += " For a sharper test, pass the two models themselves."
    return line


def report(result: Comparison, form: str, top: int) -> str:
    escape = tables.escape_markdown if form == "markdown" else printable
    blocks = [escape(f"{result['old_model']} to {result['model']}")]
    blocks += [escape(warning) for warning in result["warnings"]]
    blocks.append(_metric_table(result["metrics"], form))
    if notes := [line for row in result["metrics"] for line in _how_timed(row)]:
        blocks.append(tables.paragraph(notes, form))
    if by_dtype := result.get("macs_by_dtype"):
        blocks.append(_dtype_table(by_dtype["old"], by_dtype["new"], form))
    if result["changes"]:
        blocks.append(_cause_table(result["changes"], form, top))
    if budgeted := [row for row in result["metrics"] if row["budget"]]:
        blocks.append(_last_line(result, budgeted))
    return "\n\n".join(blocks)
