"""What cost_analysis found, in the lines that open its report and its page."""

from tfgauge.base.console import printable
from tfgauge.base.tables import show_size
from tfgauge.core.result_keys import CostResult, LiteCostResult, PeakMemory
from tfgauge.core.results import Completeness, Timing

PARTIAL = " (partial: at least this)"
_NO_PREDICTION = (
    "No latency is predicted: the calibrated kernels are TensorFlow's, and "
    "TFLite has its own."
)


def _time_line(result: CostResult) -> str:
    line = f"Predicted latency: {result['predicted_ms']:.3f} ms"
    complete = Completeness.of(result)
    if not complete.prediction:
        line += PARTIAL
    if measured := result["measured_ms"]:
        line += f"; measured {measured:.3f} ms"
        if complete.prediction:
            line += f" ({result['predicted_ms'] / measured - 1:+.0%})"
        if not complete.time:
            line += ", also partial"
    return line


def _bound_lines(result: CostResult) -> list[str]:
    lines = []
    if shares := result["time_by_bound"]:
        bound = max(shares, key=lambda name: shares[name])
        share = shares[bound]
        # An op with no rule has no known work, and may still take the time.
        is_measured = result["measured_ms"] is not None
        slow = {win["type"] for win in result["wins"] if is_measured}
        types = [
            row["type"]
            for row in result["op_types"]
            if row["bound"] == bound
            and (row["lower_us"] or row["type"] in slow)
        ]
        where = f", most of all in {printable(types[0])}" if types else ""
        lines.append(f"Bound by {bound} for {share:.0%} of the time{where}.")
    in_ops_ms = result["serialized_ms"]
    if in_ops_ms and in_ops_ms < (result["measured_ms"] or 0) / 2:
        lines.append(
            f"But its ops take only {in_ops_ms:.3f} ms. The rest is the cost "
            "of the call, which a larger batch would spread."
        )
    for dtype, cost in result["slow_dtypes"].items():
        factor = cost["predicted_us"] / cost["as_float32_us"]
        lines.append(
            f"{dtype} makes it slow: on this device its ops take {factor:.1f} "
            "times as long as they would in float32."
        )
    return lines


def _arena_lines(result: LiteCostResult) -> list[str]:
    by_kind = dict(result["peak_by_kind"])
    weights = by_kind.pop("weights")
    arena = result["arena_bytes"]
    partial = "" if Completeness.of(result).memory else PARTIAL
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


def _peak_line(result: CostResult, memory: PeakMemory | None) -> str:
    if memory is None:
        return "Peak memory: --memory_report simulates it."
    partial = "" if Completeness.of({**result, **memory}).memory else PARTIAL
    weights = show_size(memory["peak_by_kind"]["weights"])
    return (
        f"Peak memory: {show_size(memory['peak_bytes'])}{partial}, of which "
        f"weights are {weights}."
    )


def of_graph(result: CostResult, memory: PeakMemory | None) -> list[str]:
    """Time, bound and peak."""
    source = f"Estimated by {result['estimator']}"
    if "drift" in result:
        source += f", which now runs at {1 / result['drift']:.0%} of that speed"
    if memory and result["measured_ms"] is None:
        source += ". Nothing ran, so the peak lacks kernels' scratch space"
    return [
        _time_line(result),
        *_bound_lines(result),
        _peak_line(result, memory),
        f"{source}.",
    ]


def of_arena(result: LiteCostResult) -> list[str]:
    return [
        *_arena_lines(result),
        _latency_line(result["latency_ms"]),
        "The arena is the peak of live tensors, in the file's own op order.",
        "A runtime needs at least that, and adds its own records.",
        _NO_PREDICTION,
    ]
