"""checkpoint_sizes's result as text, Markdown or CSV."""

from collections.abc import Mapping
from typing import cast

from tfgauge.base import tables
from tfgauge.base.console import printable
from tfgauge.base.tables import Cell
from tfgauge.base.units import show_share, show_size
from tfgauge.results.sizes_keys import (
    CheckedFile,
    ScopeRow,
    SizesResult,
    TensorChange,
    TensorRow,
)

_MIB = 2**20
_STATS = ["min", "mean", "max", "std", "zeros", "nan", "inf"]
_ORIGINAL_STATS = _STATS[:3]
_FURTHER_STATS = _STATS[3:]


def title_of(row: TensorRow) -> str:
    """A tensor's key, and its variable's own name if that is known."""
    if row["variable"]:
        return printable(f"{row['name']} ({row['variable']})")
    return printable(row["name"])


def _stats_of(row: TensorRow, keys: list[str]) -> list[float | None]:
    stats = cast(Mapping[str, float | None], row["stats"] or {})
    return [stats.get(key) for key in keys]


# The report of the tool that this one replaces.


def _original_sizes(result: SizesResult) -> list[str]:
    if "scopes" in result:
        rows = [
            (
                row["bytes"],
                f"{row['tensors']} tensor(s)",
                printable(row["name"]),
            )
            for row in result["scopes"]
        ]
    else:
        rows = [
            (row["bytes"], str(row["shape"]), title_of(row))
            for row in result["tensors"]
        ]
    lines = []
    running_total = 0
    for size, shape, title in rows:
        running_total += size
        lines.append(
            f"{size / _MIB:7.2f} Mb {shape:>20} "
            f"{running_total / _MIB:12.2f} Mb \t {title}"
        )
    lines.append(f"Total size: {result['total_bytes'] / _MIB:.2f} Mb")
    return lines


def _original_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.6f}" if abs(value) < 1e15 else f"{value:.6e}"


def _original_stats(rows: list[TensorRow]) -> list[str]:
    lines = ["-" * 49, "Statistics:"]
    for row in rows:
        values = _stats_of(row, _ORIGINAL_STATS)
        least, mean, most = map(_original_number, values)
        lines.append(f"{least:>36} {mean:>11} {most:>11} \t {title_of(row)}")
    return lines


# Tables.


def _stats_cells(row: TensorRow, keys: list[str], form: str) -> list[Cell]:
    cells: list[Cell] = []
    for value in _stats_of(row, keys):
        if isinstance(value, float) and form != "csv":
            cells.append(f"{value:.6g}")
        else:
            cells.append(value)
    return cells


def _further_stats_table(rows: list[TensorRow]) -> str:
    cells = [
        [title_of(row), *_stats_cells(row, _FURTHER_STATS, "text")]
        for row in rows
    ]
    return tables.render(["name", *_FURTHER_STATS], cells)


def _scope_table(rows: list[ScopeRow], form: str) -> str:
    cells: list[list[Cell]] = [
        [row["name"], row["tensors"], row["bytes"]] for row in rows
    ]
    return tables.render(["name", "tensors", "bytes"], cells, form)


def _tensor_table(rows: list[TensorRow], form: str) -> str:
    header = ["name", "variable", "dtype", "shape", "role", "bytes"]
    was_read = any("stats" in row for row in rows)
    if was_read:
        header += _STATS
    table = []
    for row in rows:
        cells: list[Cell] = [
            row["name"],
            row["variable"],
            row["dtype"],
            str(row["shape"]),
            row["role"],
            row["bytes"],
        ]
        if was_read:
            cells += _stats_cells(row, _STATS, form)
        table.append(cells)
    return tables.render(header, table, form, left=range(5))


def _main_table(result: SizesResult, form: str) -> str:
    if "scopes" in result:
        return _scope_table(result["scopes"], form)
    return _tensor_table(result["tensors"], form)


def _breakdowns(result: SizesResult, form: str) -> list[str]:
    """The whole file by role and by dtype, and what inference needs of it."""
    by_role = result["bytes_by_role"]
    by_dtype = result["bytes_by_dtype"] | {"overhead": by_role["overhead"]}
    whole = sum(by_role.values())
    if "overhead_by_kind" in result:
        by_role = by_role | {"overhead": 0} | result["overhead_by_kind"]
    last_row = "size on disk" if result["disk_bytes"] else "listed in the index"
    blocks = []
    for heading, sizes in [("By role", by_role), ("By dtype", by_dtype)]:
        rows: list[list[Cell]] = []
        for key, size in (sizes | {last_row: whole}).items():
            if size:
                label = key.replace("moving_averages", "moving averages")
                share = show_share(size, whole)
                rows.append([label, size, show_size(size), share])
        header = [heading, "Bytes", "Size", "Share"]
        blocks.append(tables.render(header, rows, form))
    needed = result["inference_bytes"]
    blocks.append(
        f"For inference alone: {show_size(needed)} "
        f"({show_share(needed, whole)})"
    )
    if result["model_format"] == "TFLite":
        blocks[-1] = "All of a TFLite file is for inference."
    if result["roles_from"] == "names":
        blocks[-1] += (
            "\nRoles go by names and shapes: this format records no more."
        )
    return blocks


# Diffs and checks.


def _describe_change(change: TensorChange) -> str:
    if "old" in change:
        return f"{change['old']} -> {change['new']}"
    if change.get("max_abs") is None:
        return change.get("why", "")
    text = f"by up to {change['max_abs']:.4g}"
    if change["relative"]:
        text += f", {change['relative']:.3%} of its norm"
    if "non_finite" in change:
        text += f"; {change['non_finite']} to or from NaN or Inf"
    return text


def _diff_table(result: SizesResult, form: str) -> str:
    rows = []
    for kind, changes in result["diff"].items():
        furthest_first = sorted(
            changes, key=lambda change: -(change.get("relative") or 0)
        )
        for change in furthest_first:
            rows.append([kind, change["name"], _describe_change(change)])
    return tables.render(["change", "name", "how"], rows, form, left=(0, 1, 2))


def _diff_summary(result: SizesResult) -> str:
    counts = [
        f"{len(changes)} {kind}"
        for kind, changes in result["diff"].items()
        if changes
    ]
    return f"From {result['model']} to {result['other']}: {', '.join(counts)}"


def _check_verdict(checked: list[CheckedFile], form: str) -> str:
    """`checked` has the newest checkpoint first."""
    lines = []
    for entry in checked:
        verdict = "failed" if entry["problems"] else "clean"
        lines.append(f"Check of {entry['path']}: {verdict}")
        lines += [f"  {problem}" for problem in entry["problems"]]
    if checked[0]["problems"] and len(checked) > 1:
        oldest = checked[-1]
        last_clean = "none" if oldest["problems"] else oldest["path"]
        lines.append(f"Last clean checkpoint: {last_clean}")
    if form == "markdown":
        return "  \n".join(tables.escape_markdown(line) for line in lines)
    return "\n".join(lines)


def _listing(result: SizesResult, form: str, with_stats: bool) -> list[str]:
    if form != "text":
        return [_main_table(result, form)]
    lines = _original_sizes(result)
    if not with_stats:
        return ["\n".join(lines)]
    lines += _original_stats(result["tensors"])
    return ["\n".join(lines), _further_stats_table(result["tensors"])]


def report(result: SizesResult, form: str, with_stats: bool) -> str:
    if form == "csv":  # one table, and nothing else
        if "diff" in result:
            return _diff_table(result, form)
        return _main_table(result, form)
    blocks = _listing(result, form, with_stats)
    shown = len(result["tensors"])
    if shown < result["tensor_count"]:
        blocks.append(
            f"That is {shown} of {result['tensor_count']} tensors. In all:"
        )
    blocks += _breakdowns(result, form)
    if "diff" in result:
        blocks += [_diff_summary(result), _diff_table(result, form)]
    if "checked" in result:
        blocks.append(_check_verdict(result["checked"], form))
    return "\n\n".join(blocks)
