"""cost_analysis of a TFLite model: its arena and latency, and no prediction."""

from tfgauge.base.errors import CannotRunError
from tfgauge.commands.cost import batch_sizes, cost_findings, cost_report
from tfgauge.commands.cost.graph_analysis import CostSettings
from tfgauge.core import batch_search, description, lifetimes, timing
from tfgauge.core.backend import Job
from tfgauge.core.result_keys import LiteCostResult
from tfgauge.core.results import Timing, new_result


def _latency(
    job: Job, settings: CostSettings, may_fail: bool, notes: list[str]
) -> Timing | None:
    """A model for a microcontroller may not run here, and still has a peak."""
    try:
        if may_fail:
            job.check_can_run()
        with job.start() as runner:
            return timing.latencies([runner], settings.warmup, settings.steps)[
                0
            ]
    except CannotRunError as error:
        if not may_fail:
            raise
        notes.append(f"No latency was measured. {error.cause}")
    return None


def _add_batch(
    result: LiteCostResult, job: Job, limit: int, static: bool
) -> None:
    fit = batch_search.largest_batch(job, limit, static)
    result["max_batch_size"] = fit.batch_size
    why = "an interpreter does not tell what it holds"
    result["batch_search"] = batch_sizes.described(job, fit, limit, why)


def analyse(
    job: Job, settings: CostSettings, limit: int | None
) -> LiteCostResult:
    """The limit is on the arena."""
    buffers = job.buffers(settings.static)
    peak = buffers.peak()
    notes: list[str] = []
    latency = None
    if not settings.static:
        asks_for_memory = settings.memory_report or limit is not None
        latency = _latency(job, settings, asks_for_memory, notes)
    notes += lifetimes.warnings_about(peak)
    result: LiteCostResult = {
        **new_result("cost_analysis", job.backend.path, job.warnings + notes),
        **description.computation(job),
        **description.run_settings(job),
        **peak,
        "arena_bytes": peak["peak_bytes"] - buffers.mapped_bytes,
        "file_bytes": job.backend.file_bytes(),
        "predicted_ms": None,
        "estimator": None,
        "measured_ms": latency["median"] if latency else None,
        "latency_ms": latency,
    }
    if limit is not None:
        _add_batch(result, job, limit, settings.static)
    return result


def report(
    job: Job, result: LiteCostResult, lists_tensors: bool, top: int | None
) -> str:
    blocks = [
        "\n".join(cost_findings.of_arena(result)),
        description.heading(job),
    ]
    if lists_tensors:
        blocks.append(cost_report.live_tensors(result, top))
    return "\n\n".join(blocks)
