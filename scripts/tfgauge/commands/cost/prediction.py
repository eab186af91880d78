"""Predict each op's time, and the latency, from a device file and shapes."""

import math
import re
from typing import NamedTuple

from tfgauge.base import machine
from tfgauge.base.tensor_types import dtype_name
from tfgauge.commands.cost import kernel_families
from tfgauge.commands.cost.device_files import Device, InNetworks, Rates
from tfgauge.commands.cost.kernel_families import (
    LITTLE_ARITHMETIC,
    NO_ARITHMETIC,
    Kernel,
)
from tfgauge.core.result_keys import Roofline
from tfgauge.core.table import Record, Table
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import buffer_rules, grappler, traffic
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    Nodes,
    input_dtypes,
    node_of,
    output_dtypes,
)

_CONTROL_FLOW = op_types.ALIASES | op_types.MERGES
_CACHED_WEIGHTS = 2**18  # more than this many do not stay in a core's cache
_PRODUCTS = ("matmul", "matvec", "fused_matmul", "fused_matvec")
_PRICED_APART = re.compile(r"b?float16|float64|u?int8|qu?int8")


class Estimate(NamedTuple):
    """Microseconds over all of an op's runs."""

    compute: float = 0  # of its arithmetic, at the device's best rate
    memory: float = 0  # of its bytes, at the device's best rate
    overhead: float = 0
    kernel: float = 0  # as kernels of its family and size took
    limit: str = ""  # compute or memory, if those two do not tell
    dtype: str = "float32"
    slowdown: float | None = 1  # by that dtype; None if it is not calibrated
    kind: str = "others"  # the factor of InNetworks that its kernel gets
    in_loop: bool = False
    waking: float = 0  # of a handoff to another thread in each of its runs

    @property
    def time(self) -> float:
        return max(self.compute, self.memory, self.kernel) + self.overhead

    def in_a_network(self, factors: InNetworks) -> "Estimate":
        factor = factors.get(self.kind, 1)
        kernel = self.kernel * factor
        overhead = self.overhead
        overhead *= factors.get("loops" if self.in_loop else "others", 1)
        overhead += max(0, self.waking * factors.get("waking", 0) - kernel)
        return self._replace(
            compute=self.compute * min(1, factor),
            memory=self.memory * min(1, factor),
            kernel=kernel,
            overhead=overhead,
        )

    @property
    def bound(self) -> str:
        """What limits the op."""
        if self.overhead >= self.time / 2:
            return "overhead"
        if self.limit:
            return self.limit
        return "compute" if self.compute > self.memory else "memory"


class Prediction(NamedTuple):
    estimates: dict[str, Estimate]  # by op
    latency_ms: float


def _weights_read(kernel: Kernel) -> int:
    """The last two sizes of a product or a convolution are its weights'."""
    return math.prod(kernel.sizes[-2:])


def _kernel_us(kernel: Kernel, rates: Rates, model_weights: int) -> float:
    """The time of one run. `model_weights` is how many all products read."""
    alone = rates.kernel_us(kernel.family, kernel.sizes)
    if kernel.family not in _PRODUCTS or model_weights <= _CACHED_WEIGHTS:
        return alone
    # They push each other out of the cache, as one large matrix would.
    side = math.isqrt(2 * model_weights)
    rows = tuple(min(size, 8) for size in kernel.sizes[:-2])
    large_us = rates.kernel_us(kernel.family, (*rows, side, side))
    return max(alone, large_us / side**2 * _weights_read(kernel))


def _dtype_of(record: Record, taken: list[int], made: list[int]) -> str:
    """The dtype that an op is priced in, from those of its inputs and outputs.
    Integers for shapes and ids are priced as float32, which has their size."""
    names = [dtype_name(dtype) for dtype in [*taken[:2], *made[:1]]]
    for name in names:
        if _PRICED_APART.fullmatch(name):
            return "int8" if name == "uint8" else name
    if record.macs and names and all("int" in name for name in names):
        return names[0]
    return "float32"


def _kind_of(record: Record, nodes: Nodes, in_loop: bool) -> str:
    if not record.macs:
        return "loops" if in_loop else "others"
    if "Conv" not in record.type:
        return "products"
    filters = walk.origin_node(nodes, nodes[record.name].input[1])
    is_frozen = filters is not None and filters.op == "Const"
    return "frozen_convolutions" if is_frozen else "convolutions"


def _estimate(
    record: Record, nodes: Nodes, rates: Rates, model_weights: int
) -> Estimate:
    device = rates.device
    runs = record.runs or 0
    in_loop = runs > 1
    if not runs or buffer_rules.is_view(record, nodes):
        is_flow = in_loop or record.type in _CONTROL_FLOW
        each_us = device["flow_us"] if is_flow else device["view_us"]
        return Estimate(overhead=runs * each_us, in_loop=in_loop)

    kernel = kernel_families.classify(record)
    node = nodes[record.name]
    taken = input_dtypes(nodes, node)
    dtype = _dtype_of(record, taken, output_dtypes(node))
    slowdown = rates.slowdown(kernel.family, dtype)
    kernel_us = _kernel_us(kernel, rates, model_weights) * (slowdown or 1)
    overhead_us = device["op_us"] + (device["flow_us"] if in_loop else 0)
    if not in_loop and not record.macs:
        # Unlike in its benchmark, its data is in another core's cache.
        kernel_us += min(kernel_us, device.get("handoff_us", 0))

    moved = traffic.moved_bytes(record, nodes)
    is_light = kernel.family in NO_ARITHMETIC | LITTLE_ARITHMETIC
    waits_for_bytes = rates.streaming_us(moved / runs) > kernel_us / 2
    by_memory = is_light or waits_for_bytes or not record.flops
    # Between a loop's small products, the pool's threads fall asleep.
    wakes_a_thread = in_loop and "matvec" in kernel.family
    return Estimate(
        compute=record.flops / rates.peak_flops_per_us * min(1, slowdown or 1),
        memory=min(moved / rates.peak_bytes_per_us, runs * kernel_us),
        overhead=runs * overhead_us,
        kernel=runs * kernel_us,
        limit="memory" if by_memory else "compute",
        dtype=dtype,
        slowdown=slowdown,
        kind=_kind_of(record, nodes, in_loop),
        in_loop=in_loop,
        waking=runs * device.get("handoff_us", 0) if wakes_a_thread else 0,
    )


def _longest_path_us(
    ops: list[Record], estimates: dict[str, Estimate]
) -> float:
    ends: dict[str, float] = {}
    for op in ops:
        start = max((ends.get(node_of(t), 0) for t in op.inputs), default=0)
        ends[op.name] = start + estimates[op.name].time
    return max(ends.values(), default=0)


def _ops_at_once(device: Device) -> float:
    """A GPU takes its kernels from one stream, one after another."""
    if machine.is_gpu(device["machine"]["device"]):
        return 1
    cores = device["machine"]["cores"]
    return max(1, min(device["inter_op_threads"] or cores, cores))


def _busy_us(
    ops: list[Record], estimates: dict[str, Estimate], device: Device
) -> float:
    """The longest path, and a share of the ops beside it. But no overlap beats
    the machine's best rate."""
    serial_us = sum(estimate.time for estimate in estimates.values())
    path_us = _longest_path_us(ops, estimates)
    share = device.get("in_networks", {}).get("beside", 1) / _ops_at_once(
        device
    )
    overlapped_us = path_us + (serial_us - path_us) * min(1, share)
    if device["intra_op_threads"]:  # the best rate is then of a few cores
        return overlapped_us
    at_best_rate_us = sum(estimate.compute for estimate in estimates.values())
    return max(overlapped_us, min(at_best_rate_us, serial_us))


def _call_us(device: Device, busy_us: float) -> float:
    """The longer a model works, the colder it leaves the caller's caches."""
    warm_us = device.get("warm_run_us", device["run_us"])
    return min(device["run_us"], warm_us + busy_us)


class KernelsAlone:
    """A graph's ops, each priced as the calibration timed its kernel."""

    def __init__(self, table: Table, nodes: Nodes, device: Device) -> None:
        rates = Rates(device)
        self._device = device
        self._ops = [record for record in table.needed if record.name in nodes]
        model_weights = sum(
            _weights_read(kernel_families.classify(op))
            for op in self._ops
            if op.macs
        )
        self._estimates = {
            op.name: _estimate(op, nodes, rates, model_weights)
            for op in self._ops
        }

    def in_a_network(self, factors: InNetworks) -> Prediction:
        device: Device = {**self._device, "in_networks": factors}
        estimates = {
            name: estimate.in_a_network(factors)
            for name, estimate in self._estimates.items()
        }
        busy_us = _busy_us(self._ops, estimates, device)
        return Prediction(
            estimates, (_call_us(device, busy_us) + busy_us) / 1000
        )


def predict(table: Table, nodes: Nodes, device: Device) -> Prediction:
    """No timing of the model itself is used."""
    factors = device.get("in_networks", {})
    return KernelsAlone(table, nodes, device).in_a_network(factors)


def roofline(device: Device) -> Roofline:
    """The device's best rates."""
    rates = Rates(device)
    beyond_caches = 48 * 2**20
    bytes_per_us = beyond_caches / rates.streaming_us(beyond_caches)
    return {
        "peak_gflops": rates.peak_flops_per_us / 1000,
        "bandwidth_gbps": bytes_per_us / 1000,
        "cache_gbps": rates.peak_bytes_per_us / 1000,
    }


def by_grappler(job: GraphJob) -> Prediction:
    costs, seconds = grappler.op_costs(job)
    estimates = {
        cost.node: Estimate(cost.compute_time / 1000, cost.memory_time / 1000)
        for cost in costs
    }
    return Prediction(estimates, latency_ms=1000 * seconds)
