"""cost_analysis's result, from a graph before and after its rewrite."""

import dataclasses

from tfgauge.base import devices, machine
from tfgauge.base.errors import name_a_few
from tfgauge.cost import analysis
from tfgauge.count.records import Table
from tfgauge.graph import description
from tfgauge.graph.job import Job
from tfgauge.kernels.device_files import Device
from tfgauge.memory import simulation
from tfgauge.results.common_keys import Timing, new_result
from tfgauge.results.cost_keys import CostResult, GraphCost, PeakMemory


@dataclasses.dataclass
class Measurement:
    """With --static, there is none of it."""

    latency: Timing | None = None  # of the rewritten graph
    original_ms: float | None = None
    allocator_peak: int | None = None  # of the device that holds the tensors
    peak_by_device: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def rewritten_ms(self) -> float | None:
        return self.latency["median"] if self.latency else None


def _graph_cost(job: Job, table: Table, latency_ms: float | None) -> GraphCost:
    return {
        "nodes": len(job.nodes),
        "flops": table.totals()["flops"],
        "partial": bool(table.uncounted),
        "latency_ms": latency_ms,
    }


def make_result(
    original: Job,
    original_table: Table,
    job: Job,
    table: Table,
    device: Device | None,
    measured: Measurement,
) -> CostResult:
    """`job` is `original` as Grappler rewrote it."""
    return {
        **new_result("cost_analysis", job.model.path, [], job.device),
        **description.computation(job),
        **description.run_settings(job),
        **analysis.analyse(job, table, device, measured.rewritten_ms),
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
    job: Job,
    table: Table,
    measured: Measurement,
) -> None:
    result.update(peak)
    result["allocator_peak_bytes"] = measured.allocator_peak
    if measured.allocator_peak is not None:
        result["allocator_peak_by_device"] = measured.peak_by_device
        if note := simulation.disagreement(peak, measured.allocator_peak):
            job.warnings.append(note)
    if note := simulation.backlog_warning(job, table, peak):
        job.warnings.append(note)
    if result["unsized"]:
        job.warnings.append(
            "The peak is partial: no size is known for "
            f"{name_a_few(result['unsized'], 3)}."
        )


def add_caveats(job: Job, device: Device | None) -> None:
    if job.compiled:
        job.warnings.append(
            "The model asks for XLA; this is its graph without it."
        )
    if device and devices.is_gpu(machine.device_of(device["machine"])):
        job.warnings.append(
            "The estimator is made for CPUs. Its accuracy on a GPU is unknown."
        )
