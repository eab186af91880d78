"""The section for a result of cost_analysis."""

from collections import Counter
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
from tfgauge.results.cost_keys import CostResult, LiteCostResult, OpCost

_OP_KEYS = ["name", "type", "flops", "bytes", "bound"]


def _time_us(op: OpCost) -> float:
    return op["predicted_us"] if op["time_us"] is None else op["time_us"]


def _working_ops(result: CostResult) -> list[OpCost]:
    """Not the reshapes and reads, which only wait."""
    return [op for op in result.get("ops", []) if op["flops"] or op["bytes"]]


def _bound_sentence(ops: list[OpCost]) -> list[str]:
    by_bound: Counter[str] = Counter()
    by_type: Counter[tuple[str, str]] = Counter()
    for op in ops:
        nanos = round(1000 * _time_us(op))
        by_bound[op["bound"]] += nanos
        by_type[op["bound"], op["type"]] += nanos
    if not by_bound.total():
        return []
    bound, time = by_bound.most_common(1)[0]
    types = [kind for (own, kind), _ in by_type.most_common() if own == bound]
    return [
        f"The model is bound by {bound} for {time / by_bound.total():.0%} of "
        f"its time, most of all in {types[0]}."
    ]


def _time_sentence(result: CostResult) -> list[str]:
    measured = result["measured_ms"]
    if result["predicted_ms"] is None:
        return ["Nothing is predicted for a TFLite model."]
    predicted = show_ms(result["predicted_ms"])
    predicted = at_least(predicted, bool(result.get("partial")))
    if not measured:
        return [f"From its shapes alone, it should take {predicted}."]
    error = result["predicted_ms"] / measured - 1
    how = f"{abs(error):.0%} {'less' if error < 0 else 'more'}"
    return [
        f"From its shapes alone, it should take {predicted}. That is {how} "
        f"than the {show_ms(measured)} that this tool measured in a run of its "
        "own."
    ]


def _add_memory(section: Section, result: CostResult) -> None:
    is_partial = bool(result.get("unsized") or result.get("stand_ins"))
    peak = at_least(show_size(result["peak_bytes"]), is_partial)
    meaning = "The most that its tensors hold at once, weights included."
    section["figures"].append(figure("Peak memory", peak, meaning))
    section["measures"].append(
        measure("Peak memory", result["peak_bytes"], "bytes", is_partial)
    )
    weights = show_size(result["peak_by_kind"].get("weights", 0))
    section["answer"].append(
        f"Memory peaks at {peak}, of which weights are {weights}."
    )
    if "arena_bytes" in result:
        size = cast(LiteCostResult, result)["arena_bytes"]
        meaning = "The least RAM that a microcontroller needs, weights apart."
        section["figures"].append(
            figure("Arena", at_least(show_size(size), is_partial), meaning)
        )


def _add_batch(section: Section, result: CostResult) -> None:
    search = result.get("batch_search")
    at_most = "at most " if search and search.get("is_upper_bound") else ""
    meaning = "The most samples whose tensors fit"
    if search:
        meaning += f" in {show_size(search['limit_bytes'])}"
    if search and "purpose" in search:
        meaning += f", for {search['purpose']}"
    size = f"{at_most}{result['max_batch_size']:,}"
    section["figures"].append(figure("Largest batch", size, f"{meaning}."))


def of_cost(result: CostResult) -> Section:
    section = new_section(result, "cost", "What bounds the time and the memory")
    ops = _working_ops(result)
    section["answer"] = _bound_sentence(ops) + _time_sentence(result)
    for dtype in result.get("slow_dtypes", {}):
        section["answer"].append(f"On this device, {dtype} makes it slow.")
    if latency := result.get("latency_ms"):
        add_latency(section, result, latency)
    elif result["predicted_ms"] is not None:
        predicted = show_ms(result["predicted_ms"])
        section["latency"] = figure(
            "Predicted latency",
            at_least(predicted, bool(result.get("partial"))),
            f"Not measured, but estimated by {result['estimator']}.",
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
