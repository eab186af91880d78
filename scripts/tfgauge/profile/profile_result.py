"""model_prof's result, which is what --json writes and the summary shows."""

from tfgauge.count import keras_rows, layers
from tfgauge.count.records import Record, Table
from tfgauge.graph import description
from tfgauge.graph.job import Job
from tfgauge.results.common_keys import new_result
from tfgauge.results.profile_keys import OpRow, ProfileResult


def _op_row(record: Record, layer: str) -> OpRow:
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
    if record.usage:
        row["time_us"] = record.usage.time_us
    return row


def make_result(job: Job, table: Table) -> ProfileResult:
    warnings = job.warnings + table.warnings()
    if job.model.layers:
        layer_of = keras_rows.layer_names(table, job)
        rows = keras_rows.roll_up(table, job, layer_of)
        warnings += keras_rows.warnings(table, layer_of)
    else:
        layer_of = layers.layer_names(table, job.model.lists_its_weights)
        rows = layers.roll_up(table, layer_of, job.model.is_saved_model)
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
        "ops": [_op_row(op, layer_of[op.name]) for op in table.needed],
    }
    if any(layer.lacks_weights for layer in job.stand_ins):
        result["params_partial"] = True
    return result
