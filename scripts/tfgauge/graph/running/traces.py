"""Read a traced run: how often each op ran, on what shapes, and its cost."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfgauge.base import machine, tf_private
from tfgauge.base.errors import UserError
from tfgauge.base.tensor_types import Array, Shape, shape_of
from tfgauge.core.table import Executions, OpShapes, Usage
from tfgauge.core.timing import RunMetadata
from tfgauge.graph.planning.inline import CallPath
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    Nodes,
    canonical,
    data_inputs,
    node_of,
    output_tensors,
    tensor_name,
)

NodeExecStats = Any

MAX_RECORDS = 2**20  # TensorFlow silently drops what comes after
COPY = "Memcpy"  # stands for the op type of a copy between devices

# TensorFlow 1 writes MEMCPYHtoD, and TensorFlow 2 MemcpyH2D.
_COPY_ENDS = re.compile(r"(?i:memcpy) ?([HDP])(?:to|2)([HDP])")
_FEED_NAMES = (
    re.compile(r"_arg_(?P<node>.*)_(?P<slot>\d+)_\d+"),
    re.compile(r"_recv_(?P<node>.*)_(?P<slot>\d+)"),
)


class TracedRun(NamedTuple):
    run_meta: RunMetadata
    values: dict[str, Array]  # of the tensors that were asked for
    is_as_given: bool = False  # the job's own graph ran, with no rewrite


class Execution(NamedTuple):
    """One run of one op."""

    name: str  # as the trace has it
    device: str
    stats: NodeExecStats


def _traced_name(stats: NodeExecStats) -> str:
    """A record's name with no ':Type'; for a feed, the tensor that it is."""
    name = str(stats.node_name).partition(":")[0]
    for pattern in _FEED_NAMES:
        if fed := pattern.fullmatch(name):
            return tensor_name(fed["node"], int(fed["slot"]))
    return name


def _start_ns(execution: Execution) -> int:
    stats = execution.stats
    return int(stats.all_start_nanos or 1000 * stats.all_start_micros)


def executions(run_meta: RunMetadata) -> list[Execution]:
    """Each execution, in order. A GPU's streams and the host's threads only
    repeat what a device has listed."""
    found = []
    for listing in run_meta.step_stats.dev_stats:
        device = listing.device
        if re.search(r"[cg]pu:\d+$", device, re.I) and "host:" not in device:
            for stats in listing.node_stats:
                found.append(Execution(_traced_name(stats), device, stats))
    return sorted(found, key=_start_ns)


def replay(
    run_meta: RunMetadata, nodes: Nodes, node_named: Callable[[str], str | None]
) -> dict[str, Executions]:
    """For each op that ran, how often it did with which shapes.

    A record holds only outputs. Its inputs are the latest outputs of their
    producers, which is exact if loops ran one turn at a time.
    """
    inputs_of = {}
    outputs_of = {}
    for name, node in nodes.items():
        inputs_of[name] = [canonical(tensor) for tensor in data_inputs(node)]
        outputs_of[name] = output_tensors(node)

    latest: dict[str, Shape] = {}
    seen: dict[str, Executions] = defaultdict(Executions)

    def latest_shape(tensor: str) -> Shape:
        """Rewrites remove identities, whose shape is that of their input."""
        if tensor not in latest:
            tensor = walk.origin(nodes, tensor, op_types.IDENTITIES)
        return latest.get(tensor)

    for traced, _, stats in executions(run_meta):
        name = node_named(traced) or traced
        for output in stats.output:
            shape = shape_of(output.tensor_description.shape)
            latest[tensor_name(name, output.slot)] = shape
        if name in nodes:
            shapes = OpShapes(
                tuple(latest_shape(tensor) for tensor in inputs_of[name]),
                tuple(latest.get(tensor) for tensor in outputs_of[name]),
            )
            seen[name][shapes] += 1
    return dict(seen)


def is_cut_off(run_meta: RunMetadata) -> bool:
    listings = run_meta.step_stats.dev_stats
    return sum(len(listing.node_stats) for listing in listings) >= MAX_RECORDS


def _duration_us(stats: NodeExecStats) -> float:
    """Old traces have no nanoseconds, and tfprof takes 0 microseconds for 1."""
    if stats.op_end_rel_nanos:
        return float(stats.op_end_rel_nanos / 1000)
    return float(stats.op_end_rel_micros or 1)


def _add_execution(usage: Usage, execution: Execution) -> None:
    stats = execution.stats
    ran_as = re.search(r" = (\w+)\(", stats.timeline_label)
    usage.type = ran_as[1] if ran_as else ""
    usage.device = execution.device.lower()
    usage.runs += 1
    usage.cpu_us += _duration_us(stats)

    persistent = stats.memory_stats.persistent_memory_size
    temporary = stats.memory_stats.temp_memory_size
    usage.requested_bytes += persistent + temporary
    usage.peak_bytes += persistent + temporary
    usage.residual_bytes += persistent
    for allocator in stats.memory:
        usage.requested_bytes += allocator.total_bytes
        usage.peak_bytes += allocator.peak_bytes
        usage.residual_bytes += allocator.live_bytes
    for output in stats.output:
        block = output.tensor_description.allocation_description
        usage.output_bytes += max(block.allocated_bytes, block.requested_bytes)


def _gpu_kernels(run_meta: RunMetadata) -> Iterator[NodeExecStats]:
    """Each once: a kernel is listed under stream:all and its own stream."""
    listings = run_meta.step_stats.dev_stats
    streams = [each for each in listings if "stream:all" in each.device]
    if not streams:
        streams = [each for each in listings if "stream:" in each.device]
    for stream in streams:
        yield from stream.node_stats


def _add_copies(usages: dict[str, Usage], run_meta: RunMetadata) -> None:
    """Copies to and from a GPU belong to no op, and are named by direction."""
    for listing in run_meta.step_stats.dev_stats:
        if not listing.device.endswith("/memcpy"):
            continue
        for stats in listing.node_stats:
            ends = _COPY_ENDS.search(
                f"{stats.node_name} {stats.timeline_label}"
            )
            direction = f"{ends[1]}to{ends[2]}" if ends else "other"
            usage = usages[f"memcpy/{direction}"]
            usage.type = COPY
            usage.device = listing.device.removesuffix("/memcpy").lower()
            usage.runs += 1
            usage.accelerator_us += _duration_us(stats)


def usage_by_op(run_meta: RunMetadata) -> dict[str, Usage]:
    """Time and memory, with the meanings that tfprof gives them."""
    usages: dict[str, Usage] = defaultdict(Usage)
    for execution in executions(run_meta):
        name = execution.name
        if name not in ("_SOURCE", "_SINK") and not name.startswith("_retval_"):
            _add_execution(usages[name], execution)
    for stats in _gpu_kernels(run_meta):
        name = _traced_name(stats)
        if name in usages:
            usages[name].accelerator_us += _duration_us(stats)
    _add_copies(usages, run_meta)
    return dict(usages)


def _device_of_allocator(name: str) -> str:
    """Pinned memory, such as gpu_host_bfc, is the host's."""
    gpu = re.match(r"gpu_(?:async_)?(\d+)", name, re.I)
    return f"GPU:{gpu[1]}" if gpu else "CPU:0"


def allocator_peaks(run_meta: RunMetadata) -> dict[str, int]:
    """The most that the run had allocated on each device, as 'CPU:0'.

    Weights and feeds were there before it, and are not in this.
    """
    changes = defaultdict(list)
    for execution in executions(run_meta):
        for allocator in execution.stats.memory:
            device = _device_of_allocator(allocator.allocator_name)
            for change in allocator.allocation_records:
                changes[device].append(
                    (change.alloc_micros, change.alloc_bytes)
                )
    peaks = {}
    for device, timed_sizes in changes.items():
        sizes = [size for _, size in sorted(timed_sizes)]
        peaks[device] = max(itertools.accumulate(sizes))
    return peaks


def allocator_peak(run_meta: RunMetadata, device: str = machine.CPU) -> int:
    """The peak of the device that holds the model's tensors."""
    own = "GPU:0" if machine.is_gpu(device) else "CPU:0"
    return allocator_peaks(run_meta).get(own, 0)


def chrome_trace(run_meta: RunMetadata) -> str:
    """The run as JSON for chrome://tracing or Perfetto."""

    drawn = tf_private.Timeline(run_meta.step_stats)
    return str(drawn.generate_chrome_trace_format())


def median_usages(runs: list[RunMetadata]) -> dict[str, Usage]:
    by_run = [usage_by_op(run_meta) for run_meta in runs]
    medians = {}
    for name in dict.fromkeys(itertools.chain(*by_run)):
        seen = [usages.get(name, Usage()) for usages in by_run]
        seen.sort(key=lambda usage: usage.time_us)
        medians[name] = seen[len(seen) // 2]
    return medians


def device_of(run_meta: RunMetadata) -> str:
    """A trace tells the kind of device, and not which."""
    ran_on = {execution.device for execution in executions(run_meta)}
    has_gpu = any("gpu:" in device.lower() for device in ran_on)
    return f"{'GPU' if has_gpu else 'CPU'} (of the recorded run)"


def fed_shapes(run_meta: RunMetadata, nodes: Nodes) -> dict[str, str]:
    """The shape of each tensor that a run was fed, as -i would give it."""
    recorded = executions(run_meta)
    if not recorded:
        raise UserError("The run_meta has no trace. Record it with FULL_TRACE.")
    shapes = {}
    for name, _, stats in recorded:
        was_fed = stats.node_name.startswith(("_arg_", "_recv_"))
        if was_fed and node_of(name) in nodes and stats.output:
            dims = stats.output[0].tensor_description.shape.dim
            shapes[name] = ",".join(str(dim.size) for dim in dims)
    return shapes


# Which node of a job a name in a trace stands for.
#
# A trace of the job's own graph has the job's names. One that was recorded
# elsewhere has the names that TensorFlow gave when it inlined the same
# functions itself. Grappler's rewrites then derive new names from either.

# TensorFlow numbers what it makes: while/body/_1/MatMul.
_NUMBERED_SCOPE = re.compile(r"/_\d+(?=/)")
# What rewrites put before the name of the node that they replace.
_REWRITE_PREFIX = re.compile(
    r"(ArithmeticOptimizer/[A-Za-z]+_((Leaf|Internal)_\d+_|Add_|Mul_)?"
    r"|ConstantFolding\w*/|^Func/)"
)
_LAST_WORD = re.compile(r"[/_-]?[^/_-]*$")


class TraceNames:
    def __init__(self, nodes: Nodes, call_paths: dict[str, CallPath]) -> None:
        self._nodes = nodes
        self._call_paths = call_paths

    @functools.cached_property
    def _by_tensorflow_name(self) -> dict[str, str]:
        """A function that TensorFlow runs as a call is traced with no prefix,
        so each end of a call path is a name too, if only one node has it."""
        candidates = defaultdict(list)
        whole = {}
        for name, path in self._call_paths.items():
            whole["/".join(path)] = name
            for start in range(1, len(path)):
                candidates["/".join(path[start:])].append(name)
        ends = {
            end: names[0]
            for end, names in candidates.items()
            if len(names) == 1
        }
        return ends | whole

    def node_named(self, traced: str) -> str | None:
        """The node that this is, whatever else it may have absorbed."""
        if traced in self._nodes:
            return traced
        name = self._by_tensorflow_name.get(_NUMBERED_SCOPE.sub("", traced))
        return name if name in self._nodes else None

    def node_behind(self, traced: str) -> str | None:
        """The node that this is, or that a rewrite made it from."""
        if name := self.node_named(traced):
            return name
        stem = _REWRITE_PREFIX.sub("", traced)
        while stem:
            if name := self.node_named(stem):
                return name
            stem = _LAST_WORD.sub("", stem, count=1)
        return None
