"""The bounds that a data sheet gives, in words. None is a prediction."""

from tfgauge.base.tables import show_count, show_ms, show_size
from tfgauge.commands.cost import cost_findings, cost_report
from tfgauge.core.result_keys import BoundsResult
from tfgauge.core.results import Completeness

_SAFE_SHARE = 0.8  # of the memory; a runtime and scratch space need the rest


def _rates(result: BoundsResult) -> str:
    sheet = result["device"]
    flops = result["flops_by_rate"]
    notable = [
        each for each in flops if 100 * flops[each] > sum(flops.values())
    ]
    rates = []
    for dtype in notable or ["float32"]:
        rate = f"{sheet['tflops'][dtype]:g} TFLOPS in {dtype}"
        if dtype == "float32" and sheet["float32_as"]:
            rate += f" ({sheet['float32_as']})"
        rates.append(rate)
    return " and ".join(rates)


def _about_mfu(result: BoundsResult) -> list[str]:
    step_ms = result["step_ms"]
    mfu = result["mfu"]
    if step_ms is None or mfu is None:
        return []
    at_least = "at least " if result["partial"] else ""
    lines = [
        f"MFU: {at_least}{100 * mfu:.3g}%. That is what a step of "
        f"{show_ms(step_ms)} reaches of {_rates(result)}."
    ]
    if step_ms < result["least_ms"]:
        lines.append(
            "No such step is possible on this device. If it ran in mixed "
            "precision, pass --dtype_policy; and check the batch size."
        )
    elif "training" not in result and "kv_cache_bytes" not in result:
        lines.append("That is for inference; --train counts a training step.")
    return lines


def _about_memory(result: BoundsResult) -> list[str]:
    sheet = result["device"]
    is_whole = Completeness.of(result).memory
    has_room = result["peak_bytes"] <= _SAFE_SHARE * sheet["memory_bytes"]
    verdict = "It fits" if is_whole and has_room else "It may fit"
    if not result["fits"]:
        verdict = "It does not fit"
    lines = [
        f"{verdict}: its tensors take {'' if is_whole else 'at least '}"
        f"{show_size(result['peak_bytes'])} of the "
        f"{show_size(sheet['memory_bytes'])} of {sheet['name']} "
        f"({cost_findings.by_kind(result['peak_by_kind'])})."
    ]
    if search := result.get("batch_search"):
        batch = cost_findings.of_batch(result["max_batch_size"], search)
        lines.insert(0, f"{batch}.")
    return lines


def _about_time(result: BoundsResult) -> list[str]:
    line = (
        f"At batch {result['batch_size']:,} it takes at least "
        f"{show_ms(result['least_ms'])}, which {result['bound']} sets"
    )
    if tokens := result["tokens_per_second"]:
        line += f": at most {tokens:,.1f} tokens a second"
    elif samples := result["samples_per_second"]:
        line += f": at most {samples:,.1f} samples a second"
    lines = [
        f"{line}.",
        f"With no ops fused, at least {show_ms(result['op_by_op_ms'])}.",
    ]
    if result["partial"]:
        lines.append("The counts are partial, so the true bounds are higher.")
    return lines


def findings(result: BoundsResult) -> list[str]:
    return [*_about_mfu(result), *_about_memory(result), *_about_time(result)]


def basis(result: BoundsResult) -> list[str]:
    sheet = result["device"]
    flops = show_count(sum(result["flops_by_rate"].values()))
    return [
        f"Compute:  {flops} FLOPs at {_rates(result)}: "
        f"{show_ms(result['compute_ms'])}",
        f"Memory:   {show_size(result['least_bytes'])} of weights, inputs and "
        f"outputs at {sheet['gbps']:g} GB/s: {show_ms(result['memory_ms'])}",
        f"These are bounds from dense peak rates (source: {sheet['source']}). "
        "Nothing was run. A real run is slower, and needs more memory for its "
        "runtime and scratch space.",
    ]


def report(
    heading: str, result: BoundsResult, lists_tensors: bool, top: int | None
) -> str:
    blocks = ["\n".join(findings(result)), heading, "\n".join(basis(result))]
    if lists_tensors:
        blocks.append(cost_report.live_tensors(result, top))
    return "\n\n".join(blocks)
