"""model_prof's result, which is what --json writes and the summary shows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

from tfgauge.core import description
from tfgauge.core.backend import Job
from tfgauge.core.table import Record, Table
from tfgauge.profile import groups
from tfgauge.results.common_keys import new_result
from tfgauge.results.profile_keys import Costs, OpRow, ProfileResult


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
    group_rows, of_groups = groups._add_up_groups(job, table, group)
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
