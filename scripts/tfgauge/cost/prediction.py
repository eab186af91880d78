"""Predict each op's time, and the latency, from a device file and shapes."""

import functools
import math
from typing import NamedTuple

from tfgauge.base import devices, machine
from tfgauge.base.shapes import byte_size
from tfgauge.cost import kernel_families, sharing
from tfgauge.cost.device_files import Device
from tfgauge.cost.kernel_families import (
    LITTLE_ARITHMETIC,
    NO_ARITHMETIC,
    Kernel,
    Sizes,
)
from tfgauge.count.records import Record, Table
from tfgauge.graphdef import op_types
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Nodes, input_dtypes
from tfgauge.results.cost_keys import Roofline

_CONTROL_FLOW = op_types.ALIASES | op_types.MERGES
_CACHED_WEIGHTS = 2**20  # more than this many do not stay in the cache
# The family that says how fast each reads weights that are not in the cache.
_READS_WEIGHTS_LIKE = {
    "matmul": "matvec",
    "matvec": "matvec",
    "fused_matvec": "fused_matvec",
}


class Estimate(NamedTuple):
    """Microseconds over all of an op's runs."""

    compute: float = 0
    memory: float = 0
    overhead: float = 0

    @property
    def time(self) -> float:
        return max(self.compute, self.memory) + self.overhead

    @property
    def bound(self) -> str:
        """What limits the op: the largest of the three."""
        if self.overhead >= max(self.compute, self.memory):
            return "overhead"
        return "compute" if self.compute > self.memory else "memory"


class Prediction(NamedTuple):
    estimates: dict[str, Estimate]  # by op
    latency_ms: float


class Rates:
    """The time of a kernel of any size, interpolated between measured ones."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.kernel_us = functools.cache(self._interpolate)
        families = device["families"]
        self.peak_flops_per_us = max(
            2 * math.prod(case["sizes"]) / case["us"]
            for case in families["matmul"] + families["convolution"]
        )

    def _interpolate(self, family: str, sizes: Sizes) -> float:
        """Fit a plane to the log of the time for a unit of work, over the logs
        of the sizes. The nearer a measured case is, the more it weighs."""
        import numpy as np

        cases = self.device["families"][family]
        overhead = self.device["op_us"]
        times = [max(case["us"] - overhead, case["us"] / 10) for case in cases]
        points = np.log([case["sizes"] for case in cases])
        unit_costs = np.log(times) - points.sum(axis=1)

        wanted = np.log(np.maximum(sizes, 1))
        nearest_inside = np.clip(wanted, points.min(axis=0), points.max(axis=0))
        offsets = points - nearest_inside
        weights = 1 / (0.1 + (offsets**2).sum(axis=1)) ** 1.5
        design = np.column_stack([np.ones(len(cases)), offsets])
        plane, *_ = np.linalg.lstsq(
            design * weights[:, None], unit_costs * weights, rcond=None
        )
        unit_cost = np.clip(plane[0], unit_costs.min(), unit_costs.max())
        return float(np.exp(unit_cost + wanted.sum()))

    def streaming_us(self, size: float) -> float:
        """The time to read or write this many bytes."""
        bytes_per_element = 12  # a sum reads two floats, and writes one
        return self.kernel_us("binary", (math.ceil(size / bytes_per_element),))


def moved_bytes(record: Record, nodes: Nodes) -> int:
    """The bytes that an op reads and writes over all its runs."""
    if sharing.is_view(record, nodes):
        return 0
    dtypes = input_dtypes(nodes, nodes[record.name])
    read = (record.runs or 0) * sum(map(byte_size, dtypes, record.input_shapes))
    if "Gather" in record.type or "Slice" in record.type:  # only what it picks
        read = min(read, record.output_bytes)
    return read + record.output_bytes


def _weights_read(kernel: Kernel) -> int:
    """The last two sizes of a product or a convolution are its weights'."""
    return math.prod(kernel.sizes[-2:])


def _kernel_us(kernel: Kernel, rates: Rates, model_weights: int) -> float:
    """The time of one run. `model_weights` is how many all products read."""
    alone = rates.kernel_us(kernel.family, kernel.sizes)
    if (
        kernel.family not in _READS_WEIGHTS_LIKE
        or model_weights <= _CACHED_WEIGHTS
    ):
        return alone
    # They push each other out of the cache, as one large matrix would.
    side = math.isqrt(2 * model_weights)
    large_us = rates.kernel_us(_READS_WEIGHTS_LIKE[kernel.family], (side, side))
    return max(alone, large_us / side**2 * _weights_read(kernel))


def _estimate(
    record: Record, nodes: Nodes, rates: Rates, model_weights: int
) -> Estimate:
    device = rates.device
    runs = record.runs or 0
    in_loop = runs > 1
    if not runs or sharing.is_view(record, nodes):
        is_flow = in_loop or record.type in _CONTROL_FLOW
        each_us = device["flow_us"] if is_flow else device["view_us"]
        return Estimate(overhead=runs * each_us)

    each_us = device["op_us"] + (device["flow_us"] if in_loop else 0)
    overhead = runs * each_us
    kernel = kernel_families.classify(record)
    kernel_us = runs * _kernel_us(kernel, rates, model_weights)
    if kernel.family in NO_ARITHMETIC or not record.flops:
        return Estimate(memory=kernel_us, overhead=overhead)
    streaming_us = runs * rates.streaming_us(moved_bytes(record, nodes) / runs)
    if kernel.family in LITTLE_ARITHMETIC or streaming_us > kernel_us / 2:
        at_peak_rate = record.flops / rates.peak_flops_per_us
        return Estimate(min(kernel_us / 2, at_peak_rate), kernel_us, overhead)
    return Estimate(kernel_us, streaming_us, overhead)


def _longest_path_us(
    ops: list[Record], estimates: dict[str, Estimate]
) -> float:
    ends: dict[str, float] = {}
    for op in ops:
        start = max((ends.get(node_of(t), 0) for t in op.inputs), default=0)
        ends[op.name] = start + estimates[op.name].time
    return max(ends.values(), default=0)


def _ops_at_once(device: Device) -> float:
    """Ops overlap only on cores that one op's own threads leave idle.

    A GPU takes its kernels from one stream, one after another.
    """
    if devices.is_gpu(machine.device_of(device["machine"])):
        return 1
    cores = device["machine"]["cores"]
    inter_op_threads = device["inter_op_threads"] or cores
    intra_op_threads = device["intra_op_threads"] or cores
    return max(1, min(inter_op_threads, cores // intra_op_threads))


def predict(table: Table, nodes: Nodes, device: Device) -> Prediction:
    """No timing of the model itself is used."""
    rates = Rates(device)
    ops = [record for record in table.needed if record.name in nodes]
    model_weights = sum(
        _weights_read(kernel_families.classify(op)) for op in ops if op.macs
    )
    estimates = {
        op.name: _estimate(op, nodes, rates, model_weights) for op in ops
    }
    serial_us = sum(estimate.time for estimate in estimates.values())
    busy_us = max(
        serial_us / _ops_at_once(device), _longest_path_us(ops, estimates)
    )
    return Prediction(estimates, (device["run_us"] + busy_us) / 1000)


def roofline(device: Device) -> Roofline:
    """The device's best rates."""
    rates = Rates(device)
    beyond_caches = 48 * 2**20
    bytes_per_us = beyond_caches / rates.streaming_us(beyond_caches)
    return {
        "peak_gflops": rates.peak_flops_per_us / 1000,
        "bandwidth_gbps": bytes_per_us / 1000,
    }
