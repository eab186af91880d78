"""Predict each op's time, and the latency, from a device file and shapes."""

import functools
import math
from typing import Any, NamedTuple

from tfgauge.base.shapes import byte_size
from tfgauge.cost import kernel_benchmarks as kernels
from tfgauge.cost import memory
from tfgauge.cost.calibration import Device
from tfgauge.count.records import Record, Table
from tfgauge.graphdef import op_types
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Nodes, dtype_of

_FLOW = op_types.ALIASES | op_types.MERGES


class Estimate(NamedTuple):
    """Microseconds over all of an op's runs."""

    compute: float
    memory: float
    overhead: float = 0

    @property
    def time(self) -> float:
        return max(self.compute, self.memory) + self.overhead


def bound(compute: float, memory: float, overhead: float) -> str:
    """What limits an op: the largest of the three."""
    if overhead >= max(compute, memory):
        return "overhead"
    return "compute" if compute > memory else "memory"


class Rates:
    """The time of a kernel of any size, interpolated between measured ones."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.micros = functools.cache(self._micros)
        products = (
            device["families"]["matmul"] + device["families"]["convolution"]
        )
        self.peak_flops = max(
            2 * math.prod(c["sizes"]) / c["us"] for c in products
        )

    def _micros(self, family: str, sizes: kernels.Sizes) -> float:
        """A plane through the nearby cases' log time for a unit of work."""
        import numpy as np

        cases, least = self.device["families"][family], self.device["op_us"]
        points = np.log([case["sizes"] for case in cases])
        times = np.array(
            [max(case["us"] - least, case["us"] / 10) for case in cases]
        )
        costs = np.log(times) - points.sum(axis=1)
        wanted = np.log(np.maximum(sizes, 1))
        offsets = points - np.clip(
            wanted, points.min(axis=0), points.max(axis=0)
        )
        weights = 1 / (0.1 + (offsets**2).sum(axis=1)) ** 1.5
        design = np.column_stack([np.ones(len(cases)), offsets])
        fit = np.linalg.lstsq(
            design * weights[:, None], costs * weights, rcond=None
        )
        cost = np.clip(fit[0][0], costs.min(), costs.max())
        return float(np.exp(cost + wanted.sum()))

    def stream(self, size: float) -> float:
        """The time to read or write this many bytes."""
        return self.micros("binary", (math.ceil(size / 12),))  # 3 floats each


def moved_bytes(record: Record, nodes: Nodes) -> int:
    """The bytes that an op reads and writes over all its runs."""
    if memory.is_view(record, nodes):
        return 0
    dtypes = [dtype_of(nodes, t) for t in record.inputs if t[0] != "^"]
    read = sum(map(byte_size, dtypes, record.input_shapes)) * (record.runs or 0)
    picks = "Gather" in record.type or "Slice" in record.type
    return record.output_bytes + (
        min(read, record.output_bytes) if picks else read
    )


def of_op(record: Record, nodes: Nodes, rates: Rates, weights: int) -> Estimate:
    """`weights` is the number that all products of the model read."""
    runs, device = record.runs or 0, rates.device
    if not runs or memory.is_view(record, nodes):
        each = device[
            "flow_us" if record.type in _FLOW or runs > 1 else "view_us"
        ]
        return Estimate(0, 0, runs * each)
    family, sizes = kernels.classify(record)
    kernel = runs * rates.micros(family, sizes)
    if family in ("matvec", "fused_matvec", "matmul") and weights > 2**20:
        # They push each other out of the cache, as one large matrix would.
        side, like = math.isqrt(2 * weights), family.replace("matmul", "matvec")
        each = rates.micros(like, (side, side)) / side**2
        kernel = max(kernel, runs * each * math.prod(sizes[-2:]))
    overhead = runs * (device["op_us"] + (runs > 1) * device["flow_us"])
    if family in kernels.COPIES or not record.flops:
        return Estimate(0, kernel, overhead)
    streaming = runs * rates.stream(moved_bytes(record, nodes) / runs)
    if family in kernels.STREAMS or streaming > kernel / 2:  # memory limits it
        return Estimate(
            min(kernel / 2, record.flops / rates.peak_flops), kernel, overhead
        )
    return Estimate(kernel, streaming, overhead)


def predict(
    table: Table, nodes: Nodes, device: Device
) -> tuple[dict[str, Estimate], float]:
    """Each op's estimate, and the latency in ms. No timing of the model is
    used."""
    rates = Rates(device)
    ops = [record for record in table.needed if record.name in nodes]
    weights = sum(math.prod(kernels.classify(r)[1][-2:]) for r in ops if r.macs)
    found = {r.name: of_op(r, nodes, rates, weights) for r in ops}
    ends: dict[str, float] = {}
    for name, estimate in found.items():
        before = (ends.get(node_of(t), 0) for t in table.records[name].inputs)
        ends[name] = estimate.time + max(before, default=0)
    # Ops overlap only on cores that one op's own threads leave idle.
    cores = device["machine"]["cores"]
    lanes = min(
        device["inter_op_threads"] or cores,
        cores // (device["intra_op_threads"] or cores),
    )
    serial = sum(estimate.time for estimate in found.values())
    busy = max(serial / max(1, lanes), *ends.values())
    return found, (device["run_us"] + busy) / 1000


def roofline(device: Device) -> dict[str, Any]:
    """The device's best rates, in GFLOP/s and GB/s."""
    rates, size = Rates(device), 48 * 2**20
    return {
        "peak_gflops": rates.peak_flops / 1000,
        "bandwidth_gbps": size / rates.stream(size) / 1000,
    }
