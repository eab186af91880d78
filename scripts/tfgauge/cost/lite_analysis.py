"""cost_analysis of a TFLite model: its arena and latency, and no prediction."""

import bisect
from collections.abc import Callable

from tfgauge.base.console import printable
from tfgauge.base.errors import name_a_few
from tfgauge.base.units import show_size
from tfgauge.cost.cost_report import PARTIAL
from tfgauge.graph import description
from tfgauge.graph.job import Job
from tfgauge.lite import following
from tfgauge.lite.table import Builder
from tfgauge.memory import lite_memory
from tfgauge.memory.batch_search import MAX_BATCH
from tfgauge.results.common_keys import Timing, new_result
from tfgauge.results.cost_keys import BatchSearch, LiteCostResult, PeakMemory

_NO_PREDICTION = (
    "No latency is predicted: the calibrated kernels are TensorFlow's, and "
    "TFLite has its own."
)
_OF_PREDICTING = "no latency is predicted for it"
_OF_OP_TIMES = "its interpreter gives no times by op; model_prof counts each op"
MEANINGLESS_FLAGS = {
    "rewriter_config": "Grappler does not rewrite it",
    "per_node_report": _OF_OP_TIMES,
    "verbose": _OF_OP_TIMES,
    "estimator": _OF_PREDICTING,
    "recalibrate": _OF_PREDICTING,
    "save_device": _OF_PREDICTING,
    "device": _OF_PREDICTING,
}


def peak_of(job: Job, static: bool) -> PeakMemory:
    walk = following.from_shapes(job)
    tensors = walk.tensors[walk.first].values()
    if not static and any(tensor.shape is None for tensor in tensors):
        walk = following.from_a_run(job) or walk
    return lite_memory.find_peak(Builder(job, walk))


def make_result(
    job: Job, peak: PeakMemory, latency: Timing | None
) -> LiteCostResult:
    if peak["unsized"]:
        job.warnings.append(
            "The peak is partial: no size is known for the tensors of "
            f"{name_a_few(peak['unsized'], 3)}."
        )
    return {
        **new_result("cost_analysis", job.model.path, job.warnings),
        **description.computation(job),
        **description.run_settings(job),
        **peak,
        "arena_bytes": lite_memory.arena_bytes(peak),
        "predicted_ms": None,
        "estimator": None,
        "measured_ms": latency["median"] if latency else None,
        "latency_ms": latency,
    }


def largest_batch(
    job: Job, peak: PeakMemory, limit: int, at_batch: Callable[[int], Job]
) -> tuple[int, BatchSearch]:
    """The limit is on the arena. A fixed batch either fits or does not."""

    def arena(batch_size: int) -> int:
        return lite_memory.arena_bytes(
            peak_of(at_batch(batch_size), static=True)
        )

    search: BatchSearch = {
        "limit_bytes": limit,
        "purpose": "inference",
        "fixed_bytes": lite_memory.arena_bytes(peak),
        "bytes_per_sample": 0,
        "confirmation": None,
        "not_confirmed": "an interpreter does not tell what it holds",
        "is_upper_bound": bool(peak["unsized"]),
    }
    largest = job.batch_size if search["fixed_bytes"] <= limit else 0
    if any(feed.batched for feed in job.feeds):
        too_large = 1
        while too_large <= MAX_BATCH and arena(too_large) <= limit:
            too_large *= 2
        largest = bisect.bisect_right(range(1, too_large), limit, key=arena)
        next_arena = arena(largest + 1)
        per_sample = arena(largest + 2) - next_arena
        search["bytes_per_sample"] = per_sample
        search["fixed_bytes"] = next_arena - (largest + 1) * per_sample
        if peak_of(at_batch(1), static=True)["unsized"]:
            search["is_upper_bound"] = True
    return largest, search


def _memory_lines(result: LiteCostResult) -> list[str]:
    by_kind = dict(result["peak_by_kind"])
    weights = by_kind.pop("weights")
    arena = result["arena_bytes"]
    partial = PARTIAL if result["unsized"] else ""
    kinds = [
        f"{kind} {show_size(size)}" for kind, size in by_kind.items() if size
    ]
    return [
        f"Arena:    {arena:,} bytes ({show_size(arena)}){partial}: "
        f"{', '.join(kinds) or 'nothing'}",
        f"Weights:  {weights:,} bytes ({show_size(weights)}) more, which stay "
        "in the file",
    ]


def _latency_line(latency: Timing | None) -> str:
    if latency is None:
        return "Latency:  not measured"
    return (
        f"Latency:  {latency['median']:.3f} ms median, {latency['spread']:.3f} "
        f"ms spread, {len(latency['samples_ms'])} runs; the interpreter gives "
        "no times by op"
    )


def _batch_line(result: LiteCostResult) -> str:
    search = result["batch_search"]
    limit = show_size(search["limit_bytes"])
    at_most = "at most " if search["is_upper_bound"] else ""
    line = (
        f"Largest batch whose tensors fit in {limit}, weights apart: "
        f"{at_most}{result['max_batch_size']}"
    )
    if not search["bytes_per_sample"]:
        line += f" (the model's batch size is fixed at {result['batch_size']})"
    return line


def report(
    job: Job, result: LiteCostResult, lists_tensors: bool, top: int | None
) -> str:
    lines = [description.heading(job), ""]
    lines += [*_memory_lines(result), _latency_line(result["latency_ms"])]
    lines += [
        "The arena is the peak of live tensors, in the file's own op order.",
        "A runtime needs at least that, and adds scratch space and records.",
        _NO_PREDICTION,
    ]
    if lists_tensors:
        lines += ["", printable(f"Live at the peak, in {result['peak_op']}:")]
        for tensor in result["live_at_peak"][:top]:
            name = printable(tensor["name"])
            lines.append(f"  {name} uses {tensor['bytes']} bytes")
            if tensor["kind"] == "state":
                lines[-1] += " of state"
    if "batch_search" in result:
        lines += ["", _batch_line(result)]
    return "\n".join(lines)
