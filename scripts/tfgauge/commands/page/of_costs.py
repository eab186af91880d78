"""The section for a result of cost_analysis."""

from typing import cast

from tfgauge.base.tables import show_ms, show_size
from tfgauge.commands.cost import bounds_report, cost_findings
from tfgauge.commands.page.section import (
    Section,
    add_latency,
    as_sentences,
    at_least,
    figure,
    measure,
    new_section,
    pick,
)
from tfgauge.core.result_keys import (
    BoundsResult,
    CostResult,
    LiteCostResult,
    OpCost,
    PeakMemory,
)
from tfgauge.core.results import Completeness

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


def _add_memory(section: Section, result: CostResult) -> None:
    is_partial = not Completeness.of(result).memory
    peak = at_least(show_size(result["peak_bytes"]), is_partial)
    meaning = "The most that its tensors hold at once, weights included."
    section["figures"].append(figure("Peak memory", peak, meaning))
    section["measures"].append(
        measure("Peak memory", result["peak_bytes"], "bytes", is_partial)
    )
    if "arena_bytes" in result:
        size = cast(LiteCostResult, result)["arena_bytes"]
        meaning = "The least RAM that a microcontroller needs, weights apart."
        section["figures"].append(
            figure("Arena", at_least(show_size(size), is_partial), meaning)
        )


def _add_batch(section: Section, result: CostResult) -> None:
    search = result["batch_search"]
    size = f"{result['max_batch_size']:,}"
    meaning = "The most samples whose tensors fit"
    if not result["max_batch_size"]:
        size = "none"
        meaning = "Not even one sample's tensors fit"
    elif search["is_upper_bound"]:
        size = f"at most {size}"
    meaning += f" in {show_size(search['limit_bytes'])}"
    if "arena_bytes" in result:
        meaning += ", weights apart"
    meaning += f", for {search['purpose']}"
    section["figures"].append(figure("Largest batch", size, f"{meaning}."))


def _add_bounds(section: Section, result: BoundsResult) -> None:
    name = result["device"]["name"]
    meaning = (
        f"A bound from the data sheet of {name}, set by {result['bound']}."
    )
    least = f"at least {show_ms(result['least_ms'])}"
    section["figures"].append(figure("Time on the device", least, meaning))
    if result["mfu"] is not None:
        meaning = "The share of its peak rate that the measured step reaches."
        section["figures"].append(
            figure("MFU", f"{result['mfu']:.1%}", meaning)
        )


def _findings(result: CostResult) -> list[str]:
    if "least_ms" in result:
        bounds = cast(BoundsResult, result)
        return bounds_report.findings(bounds) + bounds_report.basis(bounds)
    if "arena_bytes" in result:
        return cost_findings.of_arena(cast(LiteCostResult, result))
    memory = cast(PeakMemory, result) if "peak_bytes" in result else None
    return cost_findings.of_graph(result, memory)


def of_cost(result: CostResult) -> Section:
    section = new_section(result, "cost", "What bounds the time and the memory")
    ops = _working_ops(result)
    section["answer"] = as_sentences(_findings(result))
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
    if "least_ms" in result:
        _add_bounds(section, cast(BoundsResult, result))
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
