"""The section for a result of cost_analysis."""

from collections import defaultdict
from typing import cast

from tfgauge.base.units import show_size
from tfgauge.page.section import (
    Section,
    add_latency,
    at_least,
    figure,
    measure,
    new_section,
    pick,
    show_ms,
)
from tfgauge.results.completeness import Completeness
from tfgauge.results.cost_keys import CostResult, LiteCostResult, OpCost

_OP_KEYS = ["name", "type", "flops", "bytes", "bound"]


def _time_us(op: OpCost) -> float:
    return op["predicted_us"] if op["time_us"] is None else op["time_us"]


def _working_ops(result: CostResult) -> list[OpCost]:
    """Not the reshapes and reads, which only wait. An op with no rule may have
    no known FLOPs or bytes, and still be where the time goes."""
    slow_types = {win["type"] for win in result.get("wins", [])}
    return [
        op
        for op in result.get("ops", [])
        if op["flops"] or op["bytes"] or op["type"] in slow_types
    ]


def _bound_sentence(result: CostResult, ops: list[OpCost]) -> list[str]:
    by_bound: dict[str, float] = defaultdict(float)
    for op in ops:
        by_bound[op["bound"]] += _time_us(op)
    if not any(by_bound.values()):
        return []
    # The tool's own shares, which an older result lacks.
    shares = result.get("time_by_bound") or by_bound
    bound = max(shares, key=lambda name: shares[name])
    share = shares[bound] / sum(shares.values())
    time = "predicted time" if result["measured_ms"] is None else "time"
    sentence = f"The model is bound by {bound} for {share:.0%} of its {time}"
    by_type: dict[str, float] = defaultdict(float)
    for op in ops:
        if op["bound"] == bound:
            by_type[op["type"]] += _time_us(op)
    if by_type:
        slowest = max(by_type, key=lambda name: by_type[name])
        sentence += f", most of all in {slowest}"
    return [f"{sentence}."]


def _time_sentence(result: CostResult) -> list[str]:
    if result["predicted_ms"] is None:
        return ["No time is predicted for a TFLite model."]
    is_partial = not Completeness.of(result).prediction
    predicted = at_least(show_ms(result["predicted_ms"]), is_partial)
    sentences = [
        f"From its shapes and {result['estimator']}, it should take "
        f"{predicted}."
    ]
    measured = result["measured_ms"]
    if not measured:
        return sentences
    shown = at_least(show_ms(measured), not Completeness.of(result).time)
    sentence = f"As Grappler rewrote it, it took {shown} in this tool's runs"
    if not is_partial:
        error = result["predicted_ms"] / measured - 1
        direction = "under" if error < 0 else "over"
        sentence += f"; the prediction is {abs(error):.0%} {direction} that"
    return [*sentences, f"{sentence}."]


def _add_memory(section: Section, result: CostResult) -> None:
    is_partial = not Completeness.of(result).memory
    peak = at_least(show_size(result["peak_bytes"]), is_partial)
    meaning = "The most that its tensors hold at once, weights included."
    section["figures"].append(figure("Peak memory", peak, meaning))
    section["measures"].append(
        measure("Peak memory", result["peak_bytes"], "bytes", is_partial)
    )
    weights = show_size(result["peak_by_kind"].get("weights", 0))
    section["answer"].append(
        f"Peak memory is {peak}, of which weights are {weights}."
    )
    if "arena_bytes" in result:
        size = cast(LiteCostResult, result)["arena_bytes"]
        meaning = "The least RAM that a microcontroller needs, weights apart."
        section["figures"].append(
            figure("Arena", at_least(show_size(size), is_partial), meaning)
        )


def _add_batch(section: Section, result: CostResult) -> None:
    search = result.get("batch_search")
    size = f"{result['max_batch_size']:,}"
    meaning = "The most samples whose tensors fit"
    if not result["max_batch_size"]:
        size = "none"
        meaning = "Not even one sample's tensors fit"
    elif search and search.get("is_upper_bound"):
        size = f"at most {size}"
    if search:
        meaning += f" in {show_size(search['limit_bytes'])}"
    if "arena_bytes" in result:
        meaning += ", weights apart"
    if search and "purpose" in search:
        meaning += f", for {search['purpose']}"
    section["figures"].append(figure("Largest batch", size, f"{meaning}."))


def of_cost(result: CostResult) -> Section:
    section = new_section(result, "cost", "What bounds the time and the memory")
    ops = _working_ops(result)
    section["answer"] = _bound_sentence(result, ops) + _time_sentence(result)
    for dtype in result.get("slow_dtypes", {}):
        section["answer"].append(f"On this device, {dtype} makes it slow.")
    if latency := result.get("latency_ms"):
        add_latency(section, result, latency)
    elif result["predicted_ms"] is not None:
        predicted = show_ms(result["predicted_ms"])
        what = "time of a step" if "training" in result else "latency"
        section["latency"] = figure(
            f"Predicted {what}",
            at_least(predicted, not Completeness.of(result).prediction),
            f"Not measured, but estimated by {result['estimator']}, at batch "
            f"{result.get('batch_size', 1)}.",
        )
    if "peak_bytes" in result:
        _add_memory(section, result)
    if "max_batch_size" in result:
        _add_batch(section, result)
    timed = [{**op, "time": _time_us(op)} for op in ops]
    steps = result.get("memory_timeline", [])
    section["data"] = {
        "ops": pick(timed, [*_OP_KEYS, "time"]),
        "measured": result["measured_ms"] is not None,
        "roofline": result.get("roofline"),
        "wins": result.get("wins", []),
        "memory": [(step["op"], step["bytes"]) for step in steps],
        "peakByKind": result.get("peak_by_kind", {}),
    }
    return section
