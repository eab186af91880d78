"""Each op's prediction beside its measured time, and what bounds them."""

from collections import defaultdict
from collections.abc import Sequence

from tfgauge.base import machine
from tfgauge.base.errors import name_a_few
from tfgauge.commands.cost import advice, prediction
from tfgauge.commands.cost.cost_findings import best_known_us
from tfgauge.commands.cost.device_files import Device
from tfgauge.commands.cost.prediction import Estimate, Prediction
from tfgauge.core.result_keys import (
    Analysis,
    OpCost,
    OpTimes,
    TypeCost,
)
from tfgauge.core.table import Record, Table
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import buffer_rules, traffic
from tfgauge.readers.protos.nodes import Nodes


def time_by_bound(ops: list[OpCost]) -> dict[str, float]:
    """Shares of these ops' time, largest first."""
    by_bound: dict[str, float] = defaultdict(float)
    for op in ops:
        by_bound[op["bound"]] += best_known_us(op)
    whole = sum(by_bound.values())
    ranked = sorted(by_bound.items(), key=lambda item: -item[1])
    return {bound: us / whole for bound, us in ranked if us}


def _op_cost(record: Record, nodes: Nodes, estimate: Estimate) -> OpCost:
    return {
        "name": record.name,
        "type": record.type,
        "runs": record.runs,
        "flops": record.flops,
        "bytes": traffic.moved_bytes(record, nodes),
        "input_shapes": record.input_shapes,
        "time_us": record.usage.time_us if record.usage else None,
        "compute_us": estimate.compute,
        "memory_us": estimate.memory,
        "overhead_us": estimate.overhead,
        "predicted_us": estimate.time,
        "bound": estimate.bound,
    }


def _measured_total(rows: Sequence[OpTimes]) -> float | None:
    times = [row["time_us"] for row in rows if row["time_us"] is not None]
    return sum(times) if times else None


def _type_cost(op_type: str, ops: list[OpCost]) -> TypeCost:
    by_bound = time_by_bound(ops)
    return {
        "type": op_type,
        "count": len(ops),
        "time_us": _measured_total(ops),
        "compute_us": sum(op["compute_us"] for op in ops),
        "memory_us": sum(op["memory_us"] for op in ops),
        "overhead_us": sum(op["overhead_us"] for op in ops),
        "predicted_us": sum(op["predicted_us"] for op in ops),
        "lower_us": sum(max(op["compute_us"], op["memory_us"]) for op in ops),
        "bound": next(iter(by_bound), "overhead"),
    }


def _by_type(ops: list[OpCost]) -> list[TypeCost]:
    """Slowest first."""
    members = defaultdict(list)
    for op in ops:
        members[op["type"]].append(op)
    rows = [_type_cost(op_type, group) for op_type, group in members.items()]
    return sorted(
        rows, key=lambda row: -(row["time_us"] or row["predicted_us"])
    )


def _beyond_grappler(table: Table, predicted: Prediction) -> list[str]:
    """Grappler takes a loop as one turn. It prices some fused ops, and all
    that take less than a microsecond, at nothing."""
    in_loops = [op.name for op in table.needed if (op.runs or 0) > 1]
    unpriced = [
        op.name
        for op in table.needed
        if op.macs and not predicted.estimates.get(op.name, Estimate()).compute
    ]
    return in_loops + unpriced


def _serialized_ms(
    types: list[TypeCost], table: Table, nodes: Nodes
) -> float | None:
    """The sum of all measured times; None if there are none."""
    in_graph_us = _measured_total(types)
    if in_graph_us is None:
        return None
    # Copies between devices, and ops that the runtime adds.
    outside_us = sum(
        op.usage.time_us
        for op in table.needed
        if op.usage and op.name not in nodes
    )
    return (in_graph_us + outside_us) / 1000


def _warnings_if_partial(table: Table, unknown: list[str]) -> list[str]:
    """`unknown` names the ops whose cost or trip count is not known."""
    warnings = []
    if unknown:
        warnings.append(
            "The prediction is partial: the cost or trip count of "
            f"{name_a_few(unknown, 3)} is not known."
        )
    modules = [op.name for op in table.needed if op.type == "XlaCallModule"]
    if modules:
        warnings.append(
            "The prediction is partial: XLA compiles its own kernels for "
            f"{name_a_few(modules, 3)}, and those are not calibrated."
        )
    return warnings


def _warnings_about_dtypes(table: Table, predicted: Prediction) -> list[str]:
    unpriced = {
        f"{table.records[name].type} in {estimate.dtype}"
        for name, estimate in predicted.estimates.items()
        if estimate.slowdown is None
    }
    if not unpriced:
        return []
    return [
        "The prediction is partial: the calibration has no times for "
        f"{name_a_few(sorted(unpriced), 3)}, so those are priced as float32."
    ]


def analyse_ops(
    job: GraphJob,
    table: Table,
    device: Device | None,
    measured_ms: float | None,
) -> tuple[Analysis, list[str]]:
    """Predict from the device file, or without one by Grappler's model. With
    the figures come the reasons, if any, that they are partial."""
    unknown = [
        op.name
        for op in table.needed
        if op.runs is None or (op.runs and op.uncounted)
    ]
    roofline = None
    if device:
        predicted = prediction.predict(table, job.nodes, device)
        roofline = prediction.roofline(device)
        estimator = (
            f"kernels calibrated on {machine.in_words(device['machine'])}"
        )
    else:
        predicted = prediction.by_grappler(job)
        unknown += _beyond_grappler(table, predicted)
        estimator = "Grappler's analytical model"
    why_partial = _warnings_if_partial(table, unknown)
    why_partial += _warnings_about_dtypes(table, predicted)

    ops = [
        _op_cost(op, job.nodes, predicted.estimates.get(op.name, Estimate()))
        for op in table.needed
        if op.name in job.nodes
    ]
    # A variable's read or a reshape does no work: its time is spent waiting.
    working = [
        op
        for op in ops
        if not buffer_rules.is_view(table.records[op["name"]], job.nodes)
    ]
    wins = []
    if device and not why_partial:
        latency_ms = measured_ms or predicted.latency_ms
        wins = advice.wins(job, ops, predicted, latency_ms)
    types = _by_type(ops)
    upper_us = sum(row["compute_us"] + row["memory_us"] for row in types)
    return {
        "predicted_ms": predicted.latency_ms,
        "partial": bool(why_partial),
        "estimator": estimator,
        "roofline": roofline,
        "upper_bound_ms": upper_us / 1000,
        "lower_bound_ms": sum(row["lower_us"] for row in types) / 1000,
        "serialized_ms": _serialized_ms(types, table, job.nodes),
        "time_by_bound": time_by_bound(working),
        "slow_dtypes": advice.slow_dtypes(predicted),
        "wins": wins,
        "op_types": types,
        "ops": ops,
    }, why_partial
