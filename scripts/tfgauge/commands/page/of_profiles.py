"""The sections for model_prof's results: one model, or a table of several."""

from typing import cast

from tfgauge.base.tables import show_count, show_ms, show_share
from tfgauge.commands.page.section import (
    Figure,
    Item,
    Section,
    add_latency,
    at_least,
    figure,
    measure,
    model_name,
    new_section,
    pick,
)
from tfgauge.core.result_keys import FailedResult, ProfileResult, TableResult
from tfgauge.core.results import Completeness

_COSTS = ["name", "macs", "flops", "params", "time_us"]


def _figures(result: ProfileResult) -> list[Figure]:
    totals = result["totals"]
    complete = Completeness.of(result)
    is_partial = not complete.macs
    run = "one training step" if "training" in result else "one forward pass"
    run += f" at batch {result.get('batch_size', 1)}"
    figures = [
        figure(
            "Params",
            at_least(show_count(totals["params"]), not complete.params),
            "The numbers in the model's weights.",
        ),
        figure(
            "MACs",
            at_least(show_count(totals["macs"]), is_partial),
            f"Multiply-adds in matrix products and convolutions, in {run}.",
        ),
        figure(
            "FLOPs",
            at_least(show_count(totals["flops"]), is_partial),
            f"Twice the MACs, plus all other arithmetic, in {run}.",
        ),
    ]
    if "nonzero_macs" in totals:
        macs = at_least(show_count(totals["nonzero_macs"]), is_partial)
        params = show_count(totals["nonzero_params"])
        figures += [
            figure("Non-zero params", params, "Weights that are not zero."),
            figure("Non-zero MACs", macs, "Multiply-adds by those weights."),
        ]
    return figures


def _largest(result: ProfileResult, key: str) -> tuple[str, str] | None:
    """The layer with the most of this, and its share."""
    layers = result.get("layers") or result["ops"]
    amounts = [cast(float, layer.get(key) or 0) for layer in layers]
    if not any(amounts):
        return None
    most = max(amounts)
    name = layers[amounts.index(most)]["name"]
    if equals := amounts.count(most) - 1:
        name += f", like {equals} other(s),"
    return name, show_share(most, sum(amounts))


def _answer(result: ProfileResult) -> list[str]:
    sentences = []
    left_out = result.get("uncounted")
    if left_out:
        sentences.append(
            f"These counts are partial: {len(left_out)} op(s) or layer(s) are "
            "left out, and shares are of the rest."
        )
    if most_macs := _largest(result, "macs"):
        name, share = most_macs
        sentences.append(f"{name} has the most MACs: {share} of all.")
    elif left_out:
        sentences.append("What was counted does no multiply-adds.")
    else:
        sentences.append("The model does no multiply-adds.")
    if most_time := _largest(result, "time_us"):
        name, share = most_time
        sentences.append(f"{name} takes the most time: {share}.")
    if untimed := result.get("untimed"):
        sentences.append(
            f"The times by layer are partial: the trace lacks {len(untimed)} "
            "op(s) that ran."
        )
    if (phases := result.get("phases")) and phases["forward"]["flops"]:
        factor = result["totals"]["flops"] / phases["forward"]["flops"]
        sentences.append(
            f"A training step is {factor:.1f} times the FLOPs of its forward "
            "pass."
        )
    if by_dtype := result.get("macs_by_dtype"):
        dtype = max(by_dtype, key=lambda name: by_dtype[name])
        share = show_share(by_dtype[dtype], sum(by_dtype.values()))
        sentences.append(f"{share} of the MACs are in {dtype}.")
    if result.get("latency_ms") and "runtime" in result:
        sentences.append("TFLite gives no times by op.")
    return sentences


def of_profile(result: ProfileResult) -> Section:
    section = new_section(result, "profile", "Params, FLOPs and time")
    totals = result["totals"]
    complete = Completeness.of(result)
    is_partial = not complete.macs
    lacks_params = not complete.params
    section["figures"] = _figures(result)
    section["answer"] = _answer(result)
    section["measures"] = [
        measure("Params", totals["params"], "count", lacks_params),
        measure("MACs", totals["macs"], "count", is_partial),
        measure("FLOPs", totals["flops"], "count", is_partial),
    ]
    if "weight_bytes" in result:
        size = result["weight_bytes"]
        section["measures"].append(
            measure("Weights", size, "bytes", lacks_params)
        )
    if latency := result.get("latency_ms"):
        add_latency(section, result, latency)
    layers = result.get("layers") or result["ops"]
    section["data"] = {
        "ops": pick(result["ops"], [*_COSTS, "layer", "type"]),
        "layers": pick(layers, [*_COSTS, "output_bytes"]),
        "phases": result.get("phases"),
        "macsByDtype": result.get("macs_by_dtype"),
    }
    return section


# Several models, or several sizes.


def _row_of(result: ProfileResult | FailedResult) -> Item:
    sizes = result.get("vary", {})
    words = [f"{letter}={size}" for letter, size in sizes.items()]
    row: Item = {
        "name": ", ".join([model_name(result), *words]),
        "model": model_name(result),
        "sizes": sizes,
    }
    if "error" in result:
        return row | {"remark": cast(FailedResult, result)["error"]}
    row["inputs"] = " and ".join(map(str, result.get("inputs", {}).values()))
    row["params"] = result["totals"]["params"]
    row["macs"] = result["totals"]["macs"]
    row["flops"] = result["totals"]["flops"]
    if latency := result.get("latency_ms"):
        row["time_us"] = 1000 * latency["median"]
    partial = []  # the keys whose true amount may be larger
    complete = Completeness.of(result)
    if not complete.macs:
        partial += ["macs", "flops"]
    if not complete.params:
        partial.append("params")
    if latency and not complete.time:
        partial.append("time_us")
    row["partial"] = partial
    if partial:
        row["remark"] = "partial: at least this"
    return row


def _range_of(counted: list[ProfileResult]) -> list[str]:
    def named(result: ProfileResult) -> str:
        macs = show_count(result["totals"]["macs"])
        complete = Completeness.of(result)
        words = [at_least(f"{macs} MACs", not complete.macs)]
        if latency := result.get("latency_ms"):
            time = show_ms(latency["median"])
            words.append(at_least(time, not complete.time))
        return f"{' and '.join(words)} ({_row_of(result)['name']})"

    ranked = sorted(counted, key=lambda result: result["totals"]["macs"])
    if not ranked:
        return []
    if len(ranked) == 1:
        return [f"The cost is {named(ranked[0])}."]
    return [f"The cost goes from {named(ranked[0])} to {named(ranked[-1])}."]


def of_table(result: TableResult) -> Section:
    every = result["results"]
    has_sizes = any(each.get("vary") for each in every)
    title = "Cost against input size" if has_sizes else "Models side by side"
    section = new_section(result, "table", title)
    counted = [each for each in every if "error" not in each]
    section["answer"] = _range_of(counted)
    if any("training" in each for each in counted):
        section["answer"].append("Each figure is of one training step.")
    if failed := len(every) - len(counted):
        section["answer"].append(f"{failed} could not be counted.")
    section["data"] = {"rows": [_row_of(each) for each in every]}
    return section
