"""Add up layers across a model: by regular expressions, or by their type."""

import re
from collections.abc import Sequence

from tfgauge.base.errors import UserError
from tfgauge.count.records import Record, Table
from tfgauge.graph.job import PHASES, Job
from tfgauge.profile import layer_rows
from tfgauge.profile.layer_rows import ByLayer
from tfgauge.results.profile_keys import GroupRow, LayerRow, Phases, Work

BY_TYPE = "type"
OTHERS = "(other)"


def check(groups: Sequence[str]) -> None:
    if BY_TYPE in groups and len(groups) > 1:
        raise UserError("--group takes either type or regular expressions.")
    for pattern in groups:
        try:
            re.compile(pattern)
        except (re.error, TypeError) as error:
            raise UserError(
                f"--group {pattern} is no regular expression: {error}."
            ) from None


def _summed_phases(rows: Sequence[LayerRow]) -> Phases:
    phases: Phases = {}
    for phase in PHASES:
        parts = [row["phases"][phase] for row in rows]
        work: Work = {
            "macs": sum(part["macs"] for part in parts),
            "flops": sum(part["flops"] for part in parts),
        }
        if any("time_us" in part for part in parts):
            work["time_us"] = sum(part["time_us"] for part in parts)
        phases[phase] = work
    return phases


def summed(name: str, rows: Sequence[LayerRow]) -> LayerRow:
    """Several layers' costs as one row."""
    total: LayerRow = {
        "name": name,
        "params": sum(row["params"] for row in rows),
        "macs": sum(row["macs"] for row in rows),
        "flops": sum(row["flops"] for row in rows),
        "output_bytes": sum(row["output_bytes"] for row in rows),
    }
    if any("time_us" in row for row in rows):
        total["time_us"] = sum(row.get("time_us", 0) for row in rows)
    if any("nonzero_macs" in row for row in rows):
        total["nonzero_params"] = sum(row["nonzero_params"] for row in rows)
        total["nonzero_macs"] = sum(row["nonzero_macs"] for row in rows)
    if any("phases" in row for row in rows):
        total["phases"] = _summed_phases(rows)
    return total


def percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


def _types(found: ByLayer, table: Table, job: Job) -> dict[str, str]:
    """Where a model lists no layers, a scope goes by its costliest op."""
    if job.model.layers:
        return {row["name"]: row["type"] or row["name"] for row in found.rows}
    costliest: dict[str, Record] = {}
    for record in table.needed:
        if job.step and record.name in job.step.phases:
            continue
        layer = found.layer_of[record.name]
        other = costliest.setdefault(layer, record)
        if _rank_of(record) > _rank_of(other):
            costliest[layer] = record
    return {layer: record.type for layer, record in costliest.items()}


def _rank_of(record: Record) -> tuple[int, bool, int, int]:
    """A key to sort by. An embedding's lookup has no arithmetic, but says more
    about its scope than the elementwise ops beside it."""
    return (
        record.macs,
        "gather" in record.type.lower(),
        record.flops,
        record.output_bytes,
    )


def _first_match(name: str, patterns: Sequence[str]) -> str:
    return next((p for p in patterns if re.search(p, name)), OTHERS)


def _group_row(name: str, rows: list[LayerRow], whole: LayerRow) -> GroupRow:
    row = summed(name, rows)
    shares = {
        "params": percent(row["params"], whole["params"]),
        "macs": percent(row["macs"], whole["macs"]),
        "flops": percent(row["flops"], whole["flops"]),
    }
    if "time_us" in whole:
        row.setdefault("time_us", 0)
        shares["time_us"] = percent(row["time_us"], whole["time_us"])
    return {**row, "layers": [each["name"] for each in rows], "percent": shares}


def add_up(job: Job, table: Table, groups: Sequence[str]) -> list[GroupRow]:
    """Each of the innermost layers goes to the first group that it matches."""
    found = layer_rows.by_layer(job, table, layer_rows.ANY_DEPTH)
    members: dict[str, list[LayerRow]] = {}
    if BY_TYPE in groups:
        types = _types(found, table, job)
        for row in sorted(found.rows, key=lambda row: -row["flops"]):
            members.setdefault(types.get(row["name"], OTHERS), []).append(row)
    else:
        members = {pattern: [] for pattern in groups}
        for row in found.rows:
            group = _first_match(row["name"], groups)
            members.setdefault(group, []).append(row)
    for name in [name for name, rows in members.items() if not rows]:
        job.warnings.append(f"No layer is left for --group {name} to match.")
        del members[name]
    whole = summed("Total", found.rows)
    rows = [_group_row(name, rows, whole) for name, rows in members.items()]
    if BY_TYPE in groups:
        rows.sort(key=lambda row: (-row["flops"], -row["params"]))
    return rows
