"""checkpoint_sizes's result as text, Markdown or CSV."""

from collections import defaultdict
from collections.abc import Mapping
from typing import cast

from tfgauge.base import tables
from tfgauge.base.console import printable
from tfgauge.base.errors import how_many, name_a_few
from tfgauge.base.tables import Cell, show_share, show_size
from tfgauge.commands.sizes import sizes_findings
from tfgauge.core.result_keys import ScopeRow, SizesResult, TensorRow, title_of

_MIB = 2**20
_STATS = ["min", "mean", "max", "std", "zeros", "nan", "inf"]
_ORIGINAL_STATS = _STATS[:3]
_SMALL_BYTES = 0.005 * _MIB  # anything smaller prints as 0.00 Mb


def _stats_of(row: TensorRow, keys: list[str]) -> list[float | None]:
    stats = cast(Mapping[str, float | None], row["stats"] or {})
    return [stats.get(key) for key in keys]


# The report of the tool that this one replaces.


def _original_sizes(result: SizesResult) -> list[str]:
    if "scopes" in result:
        rows = [
            (
                row["bytes"],
                how_many(row["tensors"], "tensor"),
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


def _zero_share(row: TensorRow) -> str | None:
    return f"{row['zero_share']:.1%}" if "zero_share" in row else None


def _stats_table(rows: list[TensorRow]) -> str:
    cells = [
        [
            title_of(row),
            show_size(row["bytes"]),
            *_stats_cells(row, _STATS, "text"),
            _zero_share(row),
        ]
        for row in rows
    ]
    return tables.render(["name", "size", *_STATS, "zero share"], cells)


def _small_sizes(result: SizesResult) -> list[str]:
    """A table of the rows that read 0.00 Mb, by size, if there are any."""
    if "scopes" in result:
        sizes = ((row["bytes"], row["name"]) for row in result["scopes"])
    else:
        sizes = ((row["bytes"], title_of(row)) for row in result["tensors"])
    names = defaultdict(list)
    for size, name in sizes:
        if size < _SMALL_BYTES:
            names[size].append(name)
    rows: list[list[Cell]] = [
        [show_size(size), name_a_few(alike)] for size, alike in names.items()
    ]
    if not rows:
        return []
    return [tables.render(["Size", "Under 0.01 Mb"], rows, left=(1,))]


def _scope_table(rows: list[ScopeRow], form: str) -> str:
    cells: list[list[Cell]] = [
        [row["name"], row["tensors"], row["bytes"]] for row in rows
    ]
    return tables.render(["name", "tensors", "bytes"], cells, form)


def _tensor_table(rows: list[TensorRow], form: str) -> str:
    header = ["name", "variable", "dtype", "shape", "role", "bytes"]
    was_read = any("stats" in row for row in rows)
    if was_read:
        header += [*_STATS, "zero_share"]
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
            cells.append(
                row.get("zero_share") if form == "csv" else _zero_share(row)
            )
        table.append(cells)
    return tables.render(header, table, form, left=range(5))


def _main_table(result: SizesResult, form: str) -> str:
    if "scopes" in result:
        return _scope_table(result["scopes"], form)
    return _tensor_table(result["tensors"], form)


def _share_table(
    title: str, sizes: dict[str, int], result: SizesResult, form: str
) -> str:
    whole = sum(result["bytes_by_role"].values())
    last_row = "size on disk" if result["disk_bytes"] else "listed in the index"
    rows: list[list[Cell]] = [
        [name, size, show_size(size), show_share(size, whole)]
        for name, size in (sizes | {last_row: whole}).items()
        if size
    ]
    return tables.render([title, "Bytes", "Size", "Share"], rows, form)


def _attachment_table(result: SizesResult, form: str, top: int | None) -> str:
    every = result["attachments"]
    rows: list[list[Cell]] = [
        [each["name"], each["role"].replace("_", " "), show_size(each["bytes"])]
        for each in every[:top]
    ]
    if rest := every[len(rows) :]:
        size = sum(each["bytes"] for each in rest)
        rows.append([f"({len(rest)} more)", "", show_size(size)])
    return tables.render(
        ["Besides tensors", "Role", "Size"], rows, form, left=(0, 1)
    )


def _breakdowns(result: SizesResult, form: str, top: int | None) -> list[str]:
    """The whole file by role and by dtype."""
    by_role = {
        role.replace("_", " "): size
        for role, size in result["bytes_by_role"].items()
    }
    rest = sum(by_role.values()) - sum(result["bytes_by_dtype"].values())
    rest_title = "not tensors" if "attachments" in result else "overhead"
    by_dtype = result["bytes_by_dtype"] | {rest_title: rest}
    if "overhead_by_kind" in result:
        del by_role["overhead"]
        by_role |= result["overhead_by_kind"]
    blocks = [
        _share_table("By role", by_role, result, form),
        _share_table("By dtype", by_dtype, result, form),
    ]
    if "attachments" in result:
        blocks.append(_attachment_table(result, form, top))
    return blocks


def source_lines(result: SizesResult) -> list[str]:
    """Which checkpoint was read."""
    lines = [f"Read: {_short(result['model'])} ({result['model_format']})"]
    if "others_in_folder" in result:
        folder = _short(result["folder"])
        where = "This folder" if folder == "." else f"The folder {folder}"
        others = how_many(result["others_in_folder"], "more checkpoint")
        lines.append(f"{where} has {others}. --all gives a row for each.")
    return lines


def _short(path: str) -> str:
    return path.removeprefix("./") or "."


def _remarks(result: SizesResult) -> list[str]:
    lines = []
    if result["roles_from"] == "names":
        lines.append(
            "Roles go by names and shapes: this format records no more."
        )
    if (zeros := result.get("zero_share")) is not None:
        lines.append(f"Zeros: {zeros:.1%} of all values")
        if (of_weights := result["weights_zero_share"]) is not None:
            lines[-1] += f", {of_weights:.1%} of the weights"
    return lines


def _diff_table(result: SizesResult, form: str, top: int | None) -> str:
    """Only CSV lists the tensors that are unchanged."""
    rows: list[list[Cell]] = []
    for kind, changes in result["diff"].items():
        if kind == "unchanged" and form != "csv":
            continue
        for change in sizes_findings.furthest_first(changes)[:top]:
            how = sizes_findings.describe_change(change)
            if form == "csv":
                rows.append([kind, change["name"], how, change.get("variable")])
            else:
                rows.append([kind, title_of(change), how])
    header = ["change", "name", "how"]
    if form == "csv":
        header.append("variable")
    elif not rows:
        return ""
    return tables.render(header, rows, form, left=(0, 1, 2))


def _listing(
    result: SizesResult, form: str, with_stats: bool, top: int | None
) -> list[str]:
    if form != "text":
        return [_main_table(result, form)]
    lines = _original_sizes(result)
    if not with_stats:
        return ["\n".join(lines), *_small_sizes(result)]
    rows = result["tensors"][:top]
    return ["\n".join(lines + _original_stats(rows)), _stats_table(rows)]


def _verdict(result: SizesResult, form: str, top: int | None) -> str:
    lines = []
    if "checked" in result:
        lines += sizes_findings.of_check(result["checked"], top)
    if "diff" in result:
        lines += sizes_findings.of_diff(result)
    return sizes_findings.framed(lines, form) if lines else ""


def report(
    result: SizesResult, form: str, with_stats: bool, top: int | None
) -> str:
    if form == "csv":  # one table, and nothing else
        if "diff" in result:
            return _diff_table(result, form, top)
        return _main_table(result, form)
    blocks = [
        _verdict(result, form, top),
        tables.paragraph(
            sizes_findings.of_sizes(result) + source_lines(result), form
        ),
    ]
    if "diff" in result:
        blocks.append(_diff_table(result, form, top))
    blocks += _listing(result, form, with_stats, top)
    shown = len(result["tensors"])
    if shown < result["tensor_count"]:
        every = how_many(result["tensor_count"], "tensor")
        blocks.append(f"That is {shown:,} of {every}. In all:")
    blocks += _breakdowns(result, form, top)
    blocks.append(tables.paragraph(_remarks(result), form))
    return "\n\n".join(filter(None, blocks))
