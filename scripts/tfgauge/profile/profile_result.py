"""model_prof's result, which is what --json writes and the summary shows."""

from collections import Counter
from collections.abc import Sequence

from tfgauge.count import keras_rows
from tfgauge.count.records import Record, Table
from tfgauge.graph import description
from tfgauge.graph.job import Job, Step
from tfgauge.profile import groups, layer_rows
from tfgauge.results.common_keys import new_result
from tfgauge.results.profile_keys import OpRow, ProfileResult


def _op_row(record: Record, layer: str, step: Step | None) -> OpRow:
    row: OpRow = {
        "name": record.name,
        "type": record.type,
        "macs": record.macs,
        "flops": record.flops,
        "runs": record.runs,
        "params": record.params,
        "output_bytes": record.output_bytes,
        "input_shapes": record.input_shapes,
        "output_shapes": record.output_shapes,
        "layer": layer,
    }
    if record.dtype:
        row["dtype"] = record.dtype
    if record.usage:
        row["time_us"] = record.usage.time_us
    if record.nonzero_params is not None and record.nonzero_macs is not None:
        row["nonzero_params"] = record.nonzero_params
        row["nonzero_macs"] = record.nonzero_macs
    if step:
        row["phase"] = step.phase_of(record.name)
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
    rows, layer_of = layer_rows.by_layer(job, table, depth)
    group_rows = groups.add_up(job, table, group) if group else []
    warnings = job.warnings + table.warnings()
    if job.model.layers and not job.step:
        warnings += keras_rows.warnings(table, layer_of)
    result: ProfileResult = {
        **new_result("model_prof", job.model.path, warnings, job.device),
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
        "layers": rows,
        "ops": [
            _op_row(op, layer_of[op.name], job.step) for op in table.needed
        ],
    }
    if job.model.lite:
        result["macs_by_dtype"] = _macs_by_dtype(table)
    lacks_weights = any(layer.lacks_weights for layer in job.stand_ins)
    if table.lacks_params or lacks_weights:
        result["params_partial"] = True
    if job.step:
        is_timed = any(op.usage for op in table.needed)
        result["phases"] = layer_rows.work_by_phase(
            table.needed, job.step, is_timed
        )
    if group:
        result["groups"] = group_rows
    if depth:
        result["depth"] = depth
    elif job.model.inner_layers:
        result["has_inner_layers"] = True
    return result
