"""--all's result as text, Markdown or CSV."""

import os

from tfgauge.base import tables
from tfgauge.base.errors import name_a_few
from tfgauge.base.tables import Cell, show_size
from tfgauge.commands.sizes import sizes_findings
from tfgauge.core.result_keys import CheckpointRow, RunResult, has_failed
from tfgauge.readers.checkpoints.roles import FOR_INFERENCE, ROLES

_NAMES_IN_A_ROW = 2


def _name(row: CheckpointRow, result: RunResult) -> str:
    return os.path.relpath(row["path"], result["model"])


def _size(size: int | None, form: str) -> Cell:
    return size if size is None or form == "csv" else show_size(size)


def _figure(value: float | None, layout: str, form: str) -> Cell:
    return value if value is None or form == "csv" else format(value, layout)


def _status(row: CheckpointRow, top: int | None) -> str:
    if not row.get("problems"):
        return "not all checked" if "not_checked" in row else "clean"
    if not has_failed(row):
        return "not read"
    kind = "damaged" if row["is_damaged"] else "NaN or Inf"
    if not row.get("broken"):
        return kind
    most = min(top or _NAMES_IN_A_ROW, _NAMES_IN_A_ROW)
    return f"{kind}: {name_a_few(row['broken'], most)}"


def _role_titles(rows: list[CheckpointRow]) -> dict[str, str]:
    """Of the roles that any checkpoint has bytes in."""
    order = dict.fromkeys([*ROLES, *FOR_INFERENCE, "overhead"])
    return {
        role: role.replace("_", " ").capitalize()
        for role in order
        if any(row["bytes_by_role"].get(role) for row in rows)
    }


def _table(result: RunResult, form: str, top: int | None) -> str:
    rows = result["checkpoints"]
    roles = _role_titles(rows)
    is_read = any("problems" in row for row in rows)
    has_norms = any("weight_norm" in row for row in rows)
    shown = rows[-top:] if top else rows
    table = []
    for row in shown:
        cells: dict[str, Cell] = {"Checkpoint": _name(row, result)}
        cells["Step"] = None if row["step"] is None else str(row["step"])
        cells["Size"] = _size(row["disk_bytes"], form)
        for role, title in roles.items():
            cells[title] = _size(row["bytes_by_role"].get(role), form)
        if has_norms:
            cells["Weight norm"] = _figure(row.get("weight_norm"), ".6g", form)
            cells["Moved"] = _figure(row.get("moved"), ".4g", form)
            cells["Of the norm"] = _figure(
                row.get("moved_relative"), ".3%", form
            )
            cells["Zeros"] = _figure(row.get("zero_share"), ".1%", form)
        if is_read:
            cells["Check"] = _status(row, top) if "problems" in row else None
        table.append(cells)
    if form != "csv":
        total: dict[str, Cell] = dict.fromkeys(table[0], "")
        total["Checkpoint"] = f"All {len(rows)}"
        total["Size"] = show_size(result["total_bytes"])
        for role, title in roles.items():
            total[title] = show_size(result["bytes_by_role"].get(role, 0))
        table.append(total)
    return tables.render_dicts(table, form, left=("Checkpoint", "Check"))


def report(result: RunResult, form: str, top: int | None, check: bool) -> str:
    table = _table(result, form, top)
    if form == "csv":
        return table
    blocks = []
    if check:
        verdict = sizes_findings.of_check_of_run(result, top)
        blocks.append(sizes_findings.framed(verdict, form))
    blocks.append(
        tables.paragraph(sizes_findings.of_sizes_in_run(result), form)
    )
    blocks.append(table)
    if top and top < len(result["checkpoints"]):
        blocks.append(f"The rows are of the last {top}.")
    return "\n\n".join(blocks)
