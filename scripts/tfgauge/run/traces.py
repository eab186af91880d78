"""Read a traced run: how often each op ran, on what shapes, and its cost."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from tfgauge.base.shapes import Shape, shape_of
from tfgauge.graphdef.names import split_tensor, tensor_name
from tfgauge.graphdef.nodes import Nodes, data_inputs, output_dtypes

MAX_RECORDS = 2**20  # TensorFlow drops what comes after, without a word
Shapes = tuple[tuple[Shape, ...], tuple[Shape, ...]]  # inputs, outputs


@dataclasses.dataclass
class Usage:
    """What one op cost in one run, over all its executions."""

    type: str = ""  # as it ran, such as _FusedConv2D
    device: str = ""
    runs: int = 0
    cpu_us: float = 0
    accelerator_us: float = 0
    requested_bytes: int = 0
    peak_bytes: int = 0
    residual_bytes: int = 0
    output_bytes: int = 0

    @property
    def time_us(self) -> float:
        return self.cpu_us + self.accelerator_us

    def plus(self, other: "Usage | None") -> "Usage":
        """The usage of an op that ran as these two nodes."""
        if other is None:
            return self
        main = max(self, other, key=lambda used: used.time_us)
        amounts = [key for key in vars(self) if key.endswith(("_us", "_bytes"))]
        sums = {
            key: getattr(self, key) + getattr(other, key) for key in amounts
        }
        return dataclasses.replace(main, **sums)


def _name(record: Any) -> str:
    """The graph's name for a record: no ':Type', and a feed's own name."""
    name = str(record.node_name).partition(":")[0]
    # Grappler's names for what inline.py calls 'x' and 'while/x'.
    name = re.sub(r"(Stateful)?PartitionedCall(_\d+)?/", "", name)
    name = (
        re.sub(r"(^|/)(.+)/body/_\d+/\2/", r"\1\2/", name)
        if "/body/_" in name
        else name
    )
    fed = re.fullmatch(r"_arg_(.*)_(\d+)_\d+|_recv_(.*)_(\d+)", name)
    return tensor_name(fed[1] or fed[3], int(fed[2] or fed[4])) if fed else name


def executions(run_meta: Any) -> list[tuple[str, str, Any]]:
    """(name, device, record) of each execution, in order. A GPU's streams
    only repeat what its device has listed."""
    found = [
        (_name(record), stats.device, record)
        for stats in run_meta.step_stats.dev_stats
        if re.search(r"[cg]pu:\d+$", stats.device, re.I)
        and "host:" not in stats.device
        for record in stats.node_stats
    ]
    return sorted(
        found,
        key=lambda e: e[2].all_start_nanos or 1000 * e[2].all_start_micros,
    )


def _outputs(name: str, record: Any) -> Iterator[tuple[str, Shape]]:
    for output in record.output:
        shape = shape_of(output.tensor_description.shape)
        yield tensor_name(name, output.slot), shape


def replay(run_meta: Any, nodes: Nodes) -> dict[str, Counter[Shapes]]:
    """For each op that ran, how often it did with which shapes.

    A record holds only outputs. Its inputs are the latest outputs of their
    producers, which is exact if loops ran one turn at a time.
    """
    latest: dict[str, Shape] = {}
    seen: dict[str, Counter[Shapes]] = defaultdict(Counter)
    ends = {
        name: (
            [tensor_name(*split_tensor(t)) for t in data_inputs(node)],
            [tensor_name(name, i) for i in range(len(output_dtypes(node)))],
        )
        for name, node in nodes.items()
    }
    for name, _, record in executions(run_meta):
        latest.update(_outputs(name, record))
        if name in ends:
            inputs, outputs = (
                tuple(map(latest.get, side)) for side in ends[name]
            )
            seen[name][inputs, outputs] += 1
    return dict(seen)


def is_cut_off(run_meta: Any) -> bool:
    devices = run_meta.step_stats.dev_stats
    return sum(len(stats.node_stats) for stats in devices) >= MAX_RECORDS


def _micros(record: Any) -> float:
    return float(
        record.op_end_rel_nanos / 1000 or record.op_end_rel_micros or 1
    )


def usage(run_meta: Any) -> dict[str, Usage]:
    """Time and memory by op, with the meanings that tfprof gives them."""
    found: dict[str, Usage] = defaultdict(Usage)
    for name, device, record in executions(run_meta):
        if name in ("_SOURCE", "_SINK") or name.startswith("_retval_"):
            continue
        used, extra = found[name], record.memory_stats
        ran_as = re.search(r" = (\w+)\(", record.timeline_label)
        used.type, used.device = ran_as[1] if ran_as else "", device.lower()
        used.runs += 1
        used.cpu_us += _micros(record)
        own = extra.persistent_memory_size + extra.temp_memory_size
        used.requested_bytes += own + sum(m.total_bytes for m in record.memory)
        used.peak_bytes += own + sum(m.peak_bytes for m in record.memory)
        used.residual_bytes += extra.persistent_memory_size
        used.residual_bytes += sum(m.live_bytes for m in record.memory)
        for output in record.output:
            block = output.tensor_description.allocation_description
            used.output_bytes += max(
                block.allocated_bytes, block.requested_bytes
            )
    # A kernel is listed under stream:all and again under its own stream.
    streams = [
        s for s in run_meta.step_stats.dev_stats if "stream:" in s.device
    ]
    for stats in [s for s in streams if "stream:all" in s.device] or streams:
        for record in stats.node_stats:
            if _name(record) in found:
                found[_name(record)].accelerator_us += _micros(record)
    return dict(found)


def chrome_trace(run_meta: Any) -> str:
    """The run as JSON for chrome://tracing or Perfetto."""
    from tensorflow.python.client import timeline

    return str(
        timeline.Timeline(run_meta.step_stats).generate_chrome_trace_format()
    )
