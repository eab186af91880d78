"""cost_analysis's result, from a graph before and after its rewrite."""

import dataclasses

from tfgauge.base import devices
from tfgauge.base.errors import name_a_few
from tfgauge.core import description
from tfgauge.core.table import Table
from tfgauge.cost import analysis
from tfgauge.graph.job import GraphJob
from tfgauge.kernels.device_files import Device
from tfgauge.memory import simulation
from tfgauge.results.common_keys import Timing, new_result
from tfgauge.results.cost_keys import CostResult, GraphCost, PeakMemory


@dataclasses.dataclass
class GraphTimes:
    """With --static, there is none of it."""

    latency: Timing | None = None  # of the rewritten graph
    original_ms: float | None = None
    allocator_peak: int | None = None  # of the device that holds the tensors
    peak_by_device: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def rewritten_ms(self) -> float | None:
        return self.latency["median"] if self.latency else None


def _graph_cost(
    job: GraphJob, table: Table, latency_ms: float | None
) -> GraphCost:
    return {
        "nodes": len(job.nodes),
        "flops": table.totals()["flops"],
        "partial": bool(table.uncounted),
        "latency_ms": latency_ms,
    }


def make_result(
    original: GraphJob,
    original_table: Table,
    job: GraphJob,
    table: Table,
    device: Device | None,
    measured: GraphTimes,
) -> CostResult:
    """`job` is `original` as Grappler rewrote it."""
    figures, gaps = analysis.analyse_ops(
        job, table, device, measured.rewritten_ms
    )
    return {
        **new_result("cost_analysis", job.model.path, gaps, job.device),
        **description.computation(job),
        **description.run_settings(job),
        **figures,
        "measured_ms": measured.rewritten_ms,
        "latency_ms": measured.latency,
        "rewrite": {
            "before": _graph_cost(
                original, original_table, measured.original_ms
            ),
            "after": _graph_cost(job, table, measured.rewritten_ms),
        },
    }


def add_peak(
    result: CostResult,
    peak: PeakMemory,
    job: GraphJob,
    table: Table,
    measured: GraphTimes,
) -> None:
    result.update(peak)
    result["allocator_peak_bytes"] = measured.allocator_peak
    if measured.allocator_peak is not None:
        result["allocator_peak_by_device"] = measured.peak_by_device
        if note := simulation.disagreement(peak, measured.allocator_peak):
            result["warnings"].append(note)
    if note := simulation.backlog_warning(job, table, peak):
        result["warnings"].append(note)
    if result["unsized"]:
        result["warnings"].append(
            "The peak is partial: no size is known for "
            f"{name_a_few(result['unsized'], 3)}."
        )


def caveats(job: GraphJob, device: Device | None) -> list[str]:
    found = []
    if job.uses_xla:
        found.append("The model asks for XLA; this is its graph without it.")
    if device and devices.is_gpu(device["machine"]["device"]):
        found.append(
            "The estimator is made for CPUs. Its accuracy on a GPU is unknown."
        )
    return found
