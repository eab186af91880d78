"""model_prof's result: its ops, its layers, and their groups."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

from tfgauge.base.errors import UserError, worded
from tfgauge.core import description
from tfgauge.core.backend import Job
from tfgauge.core.layers import ByLayer
from tfgauge.core.result_keys import (
    Costs,
    GroupRow,
    LayerRow,
    OpRow,
    ProfileResult,
)
from tfgauge.core.results import new_result
from tfgauge.core.table import FORWARD, Record, Table, summed

# Add up layers across a model: by regular expressions, or by their type.

BY_TYPE = "type"
OTHERS = "(other)"
_ANY_DEPTH = 2**31


def check_groups(groups: Sequence[str]) -> None:
    if BY_TYPE in groups and len(groups) > 1:
        raise UserError(
            worded("{--group} takes either type or regular expressions.")
        )
    for pattern in groups:
        try:
            re.compile(pattern)
        except (re.error, TypeError) as error:
            raise UserError(
                worded(
                    "{--group} {pattern} is no regular expression: {error}.",
                    pattern=pattern,
                    error=error,
                )
            ) from None


def percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


def _types(found: ByLayer, table: Table) -> dict[str, str]:
    """Where a model lists no layers, a scope goes by its costliest op."""
    if any("type" in row for row in found.rows):
        return {row["name"]: row["type"] or row["name"] for row in found.rows}
    costliest: dict[str, Record] = {}
    for record in table.needed:
        if record.phase not in ("", FORWARD):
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


def _add_up_groups(
    job: Job, table: Table, groups: Sequence[str]
) -> tuple[list[GroupRow], list[str]]:
    """Each of the innermost layers goes to the first group that it matches.
    With the rows comes a warning for each group that gets none."""
    if not groups:
        return [], []
    found = job.by_layer(table, _ANY_DEPTH)
    members: dict[str, list[LayerRow]] = {}
    if BY_TYPE in groups:
        types = _types(found, table)
        for row in sorted(found.rows, key=lambda row: -row["flops"]):
            members.setdefault(types.get(row["name"], OTHERS), []).append(row)
    else:
        members = {pattern: [] for pattern in groups}
        for row in found.rows:
            group = _first_match(row["name"], groups)
            members.setdefault(group, []).append(row)
    warnings = [
        worded("No layer is left for {--group} {name} to match.", name=name)
        for name in members
        if not members[name]
    ]
    whole = summed("Total", found.rows)
    rows = [
        _group_row(name, rows, whole) for name, rows in members.items() if rows
    ]
    if BY_TYPE in groups:
        rows.sort(key=lambda row: (-row["flops"], -row["params"]))
    return rows, warnings


# model_prof's result, which is what --json writes and the summary shows.


def _op_row(record: Record, layer: str) -> OpRow:
    costs: dict[str, Any] = dict(record.costs())
    costs.pop("phases", None)
    row: OpRow = {
        **cast(Costs, costs),
        "type": record.type,
        "runs": record.runs,
        "input_shapes": record.input_shapes,
        "output_shapes": record.output_shapes,
        "layer": layer,
    }
    if record.dtype:
        row["dtype"] = record.dtype
    if record.phase:
        row["phase"] = record.phase
    return row


def _macs_by_dtype(table: Table) -> dict[str, int]:
    macs: Counter[str] = Counter()
    for record in table.needed:
        if record.macs:
            macs[record.dtype] += record.macs
    return dict(macs.most_common())


def make_result(
    job: Job, table: Table, depth: int | None = None, group: Sequence[str] = ()
) -> ProfileResult:
    found = job.by_layer(table, depth)
    group_rows, of_groups = _add_up_groups(job, table, group)
    warnings = [*job.warnings, *table.gaps_in_times, *of_groups]
    warnings += [*table.warnings(), *found.warnings]
    result: ProfileResult = {
        **new_result("model_prof", job.backend.path, warnings, job.device),
        **description.computation(job),
        **description.run_settings(job),
        "counted_from": table.counted_from,
        "totals": table.totals(),
        "weight_bytes": sum(op.param_bytes for op in table.needed),
        "uncounted": [
            {"name": op.name, "type": op.type, "reason": op.uncounted}
            for op in table.uncounted
        ],
        "untimed": table.untimed,
        "layers": found.rows,
        "ops": [_op_row(op, found.layer_of[op.name]) for op in table.needed],
    }
    if table.has_dtypes:
        result["macs_by_dtype"] = _macs_by_dtype(table)
    if table.lacks_params:
        result["params_partial"] = True
    if job.training:
        result["phases"] = table.total_row()["phases"]
    if group:
        result["groups"] = group_rows
    if depth:
        result["depth"] = depth
    if found.has_inner_layers:
        result["has_inner_layers"] = True
    return result
