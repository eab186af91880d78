"""The sections for cost_analysis's results: of a graph, of a TFLite model, or
for a device's data sheet."""

from tfgauge.base.tables import show_ms, show_size
from tfgauge.commands.cost import bounds_report, cost_findings
from tfgauge.commands.cost.cost_findings import best_known_us
from tfgauge.commands.page.section import (
    Figure,
    Item,
    Section,
    add_latency,
    as_sentences,
    at_least,
    cache_figures,
    figure,
    measure,
    new_section,
    pick,
    time_title,
)
from tfgauge.core.result_keys import BoundsResult, CostResult, LiteCostResult
from tfgauge.core.results import Completeness

AnyCost = CostResult | LiteCostResult | BoundsResult

_HELD_THROUGHOUT = ("weights", "optimizer_state")


def _batch_figure(result: AnyCost) -> Figure:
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
    meaning += f", for {search['purpose']}."
    if "most_in_place" in search:
        meaning += (
            f" At most {search['most_in_place']:,} if a server updates the "
            "cache in place."
        )
    return figure("Largest batch", size, meaning)


def _add_memory(section: Section, result: AnyCost) -> None:
    if "peak_bytes" in result:
        is_partial = not Completeness.of(result).memory
        peak = at_least(show_size(result["peak_bytes"]), is_partial)
        meaning = "The most that its tensors hold at once, weights included."
        section["figures"].append(figure("Peak memory", peak, meaning))
        section["measures"].append(
            measure("Peak memory", result["peak_bytes"], "bytes", is_partial)
        )
    section["figures"] += cache_figures(result)
    if "max_batch_size" in result:
        section["figures"].append(_batch_figure(result))


def _memory_data(result: AnyCost) -> Item | None:
    if "peak_bytes" not in result:
        return None
    by_kind = result["peak_by_kind"]
    return {
        "byKind": by_kind,
        "held": sum(by_kind.get(kind, 0) for kind in _HELD_THROUGHOUT),
        "timeline": [step["bytes"] for step in result["memory_timeline"]],
        "alive": [
            tensor
            for tensor in result["live_at_peak"]
            if tensor["kind"] not in _HELD_THROUGHOUT
        ],
    }


def _findings(result: CostResult) -> list[str]:
    """In the order of the report."""
    lines = []
    if "peak_bytes" in result:
        was_run = result["measured_ms"] is not None
        lines.append(cost_findings.of_peak(result, was_run))
    if search := result.get("batch_search"):
        batch = cost_findings.of_batch(result["max_batch_size"], search)
        lines = [batch, f"At batch {result['batch_size']:,}:", *lines]
    return lines + cost_findings.of_time(result)


def of_cost(result: CostResult) -> Section:
    section = new_section(result, "cost", "What bounds the time and the memory")
    section["answer"] = as_sentences(_findings(result))
    if latency := result.get("latency_ms"):
        add_latency(section, result, latency)
    else:
        predicted = show_ms(result["predicted_ms"])
        section["latency"] = figure(
            f"Predicted {time_title(result)}",
            at_least(predicted, not Completeness.of(result).prediction),
            f"Not measured, but estimated by {result['estimator']}, at batch "
            f"{result.get('batch_size', 1)}.",
        )
    _add_memory(section, result)
    ops = [
        {**op, "time": best_known_us(op)}
        for op in result["ops"]
        if cost_findings.does_work(op)
    ]
    section["data"] = {
        "ops": pick(ops, ["name", "type", "flops", "bytes", "bound", "time"]),
        "measured": result["measured_ms"] is not None,
        "roofline": result.get("roofline"),
        "memory": _memory_data(result),
    }
    return section


def of_arena(result: LiteCostResult) -> Section:
    section = new_section(result, "cost", "Flash, RAM and latency")
    section["answer"] = as_sentences(cost_findings.of_flash_and_ram(result))
    section["answer"].append(
        "That RAM is the peak of its live tensors. A runtime adds its own "
        "records."
    )
    if latency := result["latency_ms"]:
        add_latency(section, result, latency)
    section["figures"] = [
        figure("Flash", cost_findings.flash_of(result), "The model's file."),
        figure(
            "RAM",
            f"at least {show_size(result['arena_bytes'])}",
            "The arena, which holds all tensors but the weights.",
        ),
    ]
    _add_memory(section, result)
    section["data"] = {"ops": [], "memory": _memory_data(result)}
    return section


def of_bounds(result: BoundsResult) -> Section:
    name = result["device"]["name"]
    section = new_section(result, "bounds", "Bounds from a data sheet")
    section["answer"] = as_sentences(bounds_report.findings(result))
    least_ms = result["least_ms"]
    section["figures"] = [
        figure(
            f"Time on {name}",
            f"at least {show_ms(least_ms)}",
            f"A bound from its data sheet, set by {result['bound']}, at batch "
            f"{result['batch_size']:,}.",
        )
    ]
    if (mfu := result["mfu"]) is not None:
        meaning = "The share of its peak rate that the measured step reaches."
        share = at_least(f"{mfu:.1%}", result["partial"])
        section["figures"].append(figure("MFU", share, meaning))
    section["measures"] = [
        measure("Least time", 1000 * least_ms, "micros", result["partial"])
    ]
    _add_memory(section, result)
    section["data"] = {
        "device": result["device"],
        "basis": as_sentences(bounds_report.basis(result)),
        "bound": result["bound"],
        "computeMs": result["compute_ms"],
        "memoryMs": result["memory_ms"],
        "opByOpMs": result["op_by_op_ms"],
        "stepMs": result["step_ms"],
        "memory": _memory_data(result),
    }
    return section
