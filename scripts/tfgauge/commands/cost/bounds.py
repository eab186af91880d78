"""The least time that a device could take for a job, by its data sheet.

    least = max(FLOPs / rate, bytes that must move / bandwidth)

However ops are fused, the arithmetic must be done, and the weights, inputs and
outputs must cross the memory bus once. The op-by-op bound takes that maximum
for each op, with all its operands.
"""

from collections import Counter, defaultdict

from tfgauge.base.tensor_types import element_count
from tfgauge.commands.cost import batch_sizes, data_sheets
from tfgauge.core import (
    batch_search,
    description,
    feed_plans,
    layers,
    lifetimes,
)
from tfgauge.core.backend import Job, Traffic
from tfgauge.core.result_keys import BoundsResult, DataSheet, PeakMemory
from tfgauge.core.results import new_result
from tfgauge.core.table import Record, Table
from tfgauge.readers.protos import op_types
from tfgauge.readers.protos.nodes import is_control, node_of
from tfgauge.readers.protos.walk import reach


def _rates_by_op(
    table: Table, traffic: Traffic, sheet: DataSheet
) -> dict[str, str]:
    """The dtype whose rate each op gets. A product goes by its slower operand.
    Other arithmetic could be fused into the products, and so gets their rate.
    """
    speed = sheet["tflops"].__getitem__
    rates = {
        name: min(
            (data_sheets.rate_for(sheet, each) for each in dtypes or ["int8"]),
            key=speed,
        )
        for name, dtypes in traffic.product_dtypes.items()
    }
    macs: Counter[str] = Counter()
    for name, dtype in rates.items():
        macs[dtype] += table.records[name].macs
    usual = max(macs, key=lambda dtype: macs[dtype], default="float32")
    return {op.name: rates.get(op.name, usual) for op in table.needed}


def _share_read(reader: Record, weight: Record) -> float:
    """Of a weight. Of a table of embeddings, the rows that are looked up."""
    if not reader.picks_rows or not reader.output_shapes:
        return 1
    table_shape = reader.input_shapes[1 if "LOOKUP" in reader.type else 0]
    picked = (reader.runs or 1) * element_count(reader.output_shapes[0])
    # An op that takes a variable's handle is not told its shape.
    return picked / max(1, element_count(table_shape or weight.shape))


def _weight_bytes_read(table: Table) -> int:
    """Ops on weights alone, which cast or unpack them, are looked past."""
    on_data = layers.fed_records(table.needed)
    users: dict[str, list[Record]] = defaultdict(list)
    for op in table.needed:
        if op.type not in op_types.SHAPE_ONLY:
            for tensor in op.inputs:
                if not is_control(tensor):
                    users[node_of(tensor)].append(op)

    def carriers(name: str) -> list[str]:
        return [op.name for op in users[name] if op.name not in on_data]

    total = 0.0
    for weight in table.needed:
        if weight.param_bytes:
            share = sum(
                _share_read(op, weight)
                for name in reach([weight.name], carriers)
                for op in users[name]
                if op.name in on_data
            )
            total += weight.param_bytes * min(1, share)
    return round(total)


def _least_bytes(
    job: Job, table: Table, traffic: Traffic, peak: PeakMemory
) -> int:
    moved = _weight_bytes_read(table) + traffic.output_bytes
    moved += feed_plans.bytes_of(job.feeds)
    if job.training:  # it writes its weights, and reads and writes their slots
        moved += sum(op.param_bytes for op in table.needed if op.trainable)
        moved += 2 * peak["peak_by_kind"].get("optimizer_state", 0)
    return moved


def _tokens(job: Job) -> int | None:
    """In one step, if its input is a batch of sequences of ids."""
    for feed in job.feeds:
        is_text = "token" in feed.name or "input_ids" in feed.name
        if is_text and feed.shape and len(feed.shape) == 2:
            return feed.shape[0] * feed.shape[1]
    return None


def _warnings(job: Job, table: Table, peak: PeakMemory) -> list[str]:
    found = [each for each in job.warnings if "made up" not in each]
    return found + table.warnings() + lifetimes.warnings_about(peak)


def analyse(
    job: Job, sheet: DataSheet, step_ms: float | None, limit: int | None
) -> BoundsResult:
    """Nothing is run. A decode step gets its largest batch without a limit."""
    table = job.count(static=True)
    traffic = job.traffic(table)
    peak = job.buffers(static=True).peak()
    rates = _rates_by_op(table, traffic, sheet)

    def compute_ms(op: Record) -> float:
        return op.flops / sheet["tflops"][rates[op.name]] / 1e9

    def memory_ms(size: int) -> float:
        return size / sheet["gbps"] / 1e6

    flops: Counter[str] = Counter()
    for op in table.needed:
        flops[rates[op.name]] += op.flops
    least_bytes = _least_bytes(job, table, traffic, peak)
    by_compute = sum(map(compute_ms, table.needed))
    least_ms = max(by_compute, memory_ms(least_bytes))
    op_by_op_ms = sum(
        max(compute_ms(op), memory_ms(traffic.op_bytes.get(op.name, 0)))
        for op in table.needed
    )
    steps_a_second = 1000 / least_ms if least_ms else None
    tokens = _tokens(job)
    notes = _warnings(job, table, peak)
    taken = {each for both in traffic.product_dtypes.values() for each in both}
    for dtype in sorted(
        taken & {"float16", "bfloat16", "int8"} - {*sheet["tflops"]}
    ):
        rate = data_sheets.rate_for(sheet, dtype)
        notes.append(
            f"{sheet['name']} has no rate for {dtype}, which gets {rate}'s."
        )
    result: BoundsResult = {
        **new_result("cost_analysis", job.backend.path, notes),
        **description.computation(job),
        **description.run_settings(job),
        **peak,
        "device": sheet,
        "flops_by_rate": dict(+flops),
        "least_bytes": least_bytes,
        "compute_ms": by_compute,
        "memory_ms": memory_ms(least_bytes),
        "least_ms": least_ms,
        "bound": "compute" if by_compute >= least_ms else "memory",
        "op_by_op_ms": max(least_ms, op_by_op_ms),
        "samples_per_second": steps_a_second
        and steps_a_second * job.batch_size,
        "tokens_per_second": tokens
        and steps_a_second
        and steps_a_second * tokens,
        "fits": peak["peak_bytes"] <= sheet["memory_bytes"],
        "partial": bool(table.uncounted or job.stand_ins),
        "step_ms": step_ms,
        "mfu": step_ms and by_compute / step_ms,
        "predicted_ms": None,
        "estimator": None,
        "measured_ms": None,
        "latency_ms": None,
    }
    if limit or job.cache_feeds:
        limit = limit or sheet["memory_bytes"]
        fit = batch_search.largest_batch(job, limit, static=True)
        result["max_batch_size"] = fit.batch_size
        why = "nothing runs for a data sheet"
        result["batch_search"] = batch_sizes.described(job, fit, limit, why)
    return result
