"""What cost_analysis found, in the lines that open its report and its page."""

from collections.abc import Mapping
from typing import Any

from tfgauge.base.console import printable
from tfgauge.base.tables import show_ms, show_size
from tfgauge.core.result_keys import (
    BatchSearch,
    CostResult,
    LiteCostResult,
    OpTimes,
)
from tfgauge.core.results import Completeness, latency_line
from tfgauge.readers.protos.op_types import STORED, VIEWS

TO_TFLITE = "convert it to TFLite"  # the advice of a win
_PARTIAL = " (partial: at least this)"

# Memory.


def by_kind(sizes: Mapping[str, int]) -> str:
    """'weights 4 KiB, kv cache 2 KiB'."""
    return ", ".join(
        f"{kind.replace('_', ' ')} {show_size(size)}"
        for kind, size in sizes.items()
        if size
    )


def of_peak(found: Mapping[str, Any], was_run: bool) -> str:
    """`found` has the keys of a peak, and any stand-ins."""
    partial = "" if Completeness.of(found).memory else _PARTIAL
    line = (
        f"Peak memory: {show_size(found['peak_bytes'])}{partial}: "
        f"{by_kind(found['peak_by_kind']) or 'nothing'}."
    )
    if not was_run:
        line += " Nothing ran, so it lacks kernels' scratch space."
    return line


def of_batch(batch_size: int, search: BatchSearch) -> str:
    at_most = "at most " if search["is_upper_bound"] else ""
    limit = show_size(search["limit_bytes"])
    if "most_in_place" in search:
        return (
            f"Sequences that fit in {limit}: {at_most}{batch_size:,} as this "
            f"graph copies its cache; at most {search['most_in_place']:,} if a "
            "server updates it in place"
        )
    return (
        f"Largest batch whose tensors fit in {limit}: "
        f"{at_most}{batch_size}, for {search['purpose']}"
    )


# A graph's time.


def best_known_us(times: OpTimes) -> float:
    """The measured time, or else the predicted one."""
    measured = times["time_us"]
    return times["predicted_us"] if measured is None else measured


def does_work(row: Mapping[str, Any]) -> bool:
    """Of an op or a type. A reshape or a variable's read only waits; an op with
    no rule has no known FLOPs or bytes, and may still take all the time."""
    return row["type"] not in VIEWS and row["type"] not in STORED


def _time_line(result: CostResult) -> str:
    line = f"Predicted latency: {result['predicted_ms']:.3f} ms"
    complete = Completeness.of(result)
    if not complete.prediction:
        line += _PARTIAL
    if measured := result["measured_ms"]:
        line += f"; measured {measured:.3f} ms"
        if complete.prediction:
            line += f" ({result['predicted_ms'] / measured - 1:+.0%})"
        if not complete.time:
            line += ", also partial"
    return line


def _bound_lines(result: CostResult) -> list[str]:
    in_ops_ms = result["serialized_ms"]
    if in_ops_ms and in_ops_ms < (result["measured_ms"] or 0) / 2:
        return [
            "Bound by the cost of the call: its ops take only "
            f"{show_ms(in_ops_ms)}."
        ]
    if not (shares := result["time_by_bound"]):
        return []
    bound = max(shares, key=lambda name: shares[name])
    types = [
        row["type"]
        for row in result["op_types"]
        if row["bound"] == bound and does_work(row)
    ]
    where = f", most of all in {printable(types[0])}" if types else ""
    return [f"Bound by {bound} for {shares[bound]:.0%} of the time{where}."]


def _advice_lines(result: CostResult) -> list[str]:
    lines = []
    for dtype, cost in result["slow_dtypes"].items():
        factor = cost["predicted_us"] / cost["as_float32_us"]
        gain_ms = (cost["predicted_us"] - cost["as_float32_us"]) / 1000
        lines.append(
            f"{dtype} makes it slow: on this device its ops take {factor:.1f} "
            f"times as long as in float32, which would save about "
            f"{show_ms(gain_ms)} of their time."
        )
    for win in result["wins"]:
        if win["advice"] == TO_TFLITE:
            lines.append(
                "Converting it to TFLite is likely to save "
                f"{win['gain_us'] / win['time_us']:.0%} of the time or more. "
                "thread_bench --variants tflite tries that, and checks its "
                "outputs."
            )
    return lines


def of_time(result: CostResult) -> list[str]:
    source = f"Estimated by {result['estimator']}"
    if "drift" in result:
        source += f", which now runs at {1 / result['drift']:.0%} of that speed"
    return [
        _time_line(result),
        *_bound_lines(result),
        *_advice_lines(result),
        f"{source}.",
    ]


# A TFLite model.


def _batch_of_arena(result: LiteCostResult) -> list[str]:
    if "batch_search" not in result:
        return []
    search = result["batch_search"]
    line = of_batch(result["max_batch_size"], search) + ", weights apart"
    if not search.get("bytes_per_sample"):
        line += f" (the model's batch size is fixed at {result['batch_size']})"
    return [line]


def flash_of(result: LiteCostResult) -> str:
    if size := result.get("file_bytes"):
        return show_size(size)
    return f"at least {show_size(result['peak_by_kind']['weights'])}"


def of_flash_and_ram(result: LiteCostResult) -> list[str]:
    needs = (
        f"It needs {flash_of(result)} of flash, and at least "
        f"{show_size(result['arena_bytes'])} of RAM."
    )
    return [needs, *_batch_of_arena(result)]


def of_arena(result: LiteCostResult) -> list[str]:
    kinds = dict(result["peak_by_kind"])
    weights = kinds.pop("weights")
    arena = result["arena_bytes"]
    partial = "" if Completeness.of(result).memory else _PARTIAL
    time = "Latency:  not measured"
    if latency := result["latency_ms"]:
        time = f"{latency_line(latency)}; the interpreter gives no times by op"
    return [
        *of_flash_and_ram(result),
        f"Arena:    {arena:,} bytes ({show_size(arena)}){partial}: "
        f"{by_kind(kinds) or 'nothing'}",
        f"Weights:  {weights:,} bytes ({show_size(weights)}) more, which stay "
        "in the file",
        time,
        "The arena is the peak of live tensors, in the file's own op order.",
        "A runtime needs at least that, and adds its own records.",
        "No latency is predicted: the calibrated kernels are TensorFlow's, and "
        "TFLite has its own.",
    ]
