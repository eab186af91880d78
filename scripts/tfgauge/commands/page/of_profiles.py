"""The section for model_prof's result of one model."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import cast

from tfgauge.base.errors import how_many
from tfgauge.base.tables import show_count, show_duration, show_ms, show_share
from tfgauge.commands.page.section import (
    Figure,
    Section,
    add_latency,
    as_sentences,
    at_least,
    cache_figures,
    figure,
    measure,
    new_section,
    pick,
)
from tfgauge.commands.profile import profile_report
from tfgauge.core.result_keys import ProfileResult
from tfgauge.core.results import Completeness

# block_16_expand has the words block_16 and expand; dense_1 is one word.
_WORD = re.compile(r"[^/_]+(?:_\d+(?![^/_]))?")
_NEARLY_ALL = 0.8  # of the cost, which makes a stage no answer
_COSTS = ["name", "macs", "flops", "params", "time_us"]


def _epoch_figures(result: ProfileResult) -> list[Figure]:
    figures = []
    is_partial = not Completeness.of(result).work
    if steps := result.get("epoch_steps"):
        flops = at_least(
            f"{show_count(result['epoch_flops'])} FLOPs", is_partial
        )
        value = flops
        meaning = f"{how_many(steps, 'step')}."
        if seconds := result.get("epoch_seconds"):
            value = at_least(show_duration(seconds), is_partial)
            meaning = f"{how_many(steps, 'step')} and {flops}, with the input."
        figures.append(figure("Epoch", value, meaning))
    if "input_ms" in result:
        pace = "slower" if result["input_bound"] else "faster"
        meaning = f"To make one batch, which is {pace} than a step."
        figures.append(figure("Input", show_ms(result["input_ms"]), meaning))
    return figures


def _figures(result: ProfileResult) -> list[Figure]:
    totals = result["totals"]
    complete = Completeness.of(result)
    is_partial = not complete.macs
    run = "one training step" if "training" in result else "one forward pass"
    if "kv_cache_bytes" in result:
        run = "one decode step"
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
    return _epoch_figures(result) + figures + cache_figures(result)


def _largest(amounts: Mapping[str, float], whole: float) -> tuple[str, str]:
    """The name with the most, and its share."""
    most = max(amounts.values())
    name, *equals = (name for name in amounts if amounts[name] == most)
    if len(equals) == 1:
        name += f", like {equals[0]},"
    elif equals:
        name += f", like {len(equals)} others,"
    return name, show_share(most, whole)


def _stage_name(names: list[str], words: int) -> str:
    """Of layers that share so many words: a scope, or such as conv2_*."""
    if len(names) == 1:
        return names[0]
    start = names[0][: list(_WORD.finditer(names[0]))[:words][-1].end()]
    after = {name[len(start) : len(start) + 1] for name in names}
    return f"{start}_*" if "_" in after else start


def _stages(by_layer: Mapping[str, float]) -> dict[str, float]:
    """Layers go by the first word of their names. A stage with nearly all of
    the cost, such as the model's own scope, is split by the next word."""
    whole = sum(by_layer.values())
    names = [name for name in by_layer if _WORD.search(name)]
    stages: dict[str, float] = {}
    for words in itertools.count(1):
        members = defaultdict(list)
        for name in names:
            members[tuple(_WORD.findall(name)[:words])].append(name)
        names = []
        for start, each in members.items():
            amount = sum(by_layer[name] for name in each)
            if (
                amount >= _NEARLY_ALL * whole
                and len(each) > 1
                and len(start) == words
            ):
                names = each
            else:
                stages[_stage_name(each, words)] = amount
        if not names:
            break
    return stages


def _leaders(result: ProfileResult, key: str) -> dict[str, tuple[str, str]]:
    """The stage and the layer with the most of this, each with its share. There
    is no stage where it would say no more than the layer."""
    layers = result.get("layers") or result["ops"]
    by_layer = {row["name"]: cast(float, row.get(key) or 0) for row in layers}
    if not (whole := sum(by_layer.values())):
        return {}
    layer = _largest(by_layer, whole)
    stage = _largest(_stages(by_layer) or by_layer, whole)
    if stage[1] == layer[1]:
        return {"layer": layer}
    return {"stage": stage, "layer": layer}


def _answer(result: ProfileResult) -> list[str]:
    sentences = as_sentences(profile_report.about_the_epoch(result))
    left_out = result.get("uncounted")
    if left_out:
        sentences.append(
            "These counts are partial, and shares are of the rest. Ops or "
            f"layers that are left out: {len(left_out):,}."
        )
    slowest = _leaders(result, "time_us")
    for part, (name, share) in slowest.items():
        sentences.append(
            f"{name} is the slowest {part}, with {share} of the time."
        )
    if most_macs := list(_leaders(result, "macs").items()):
        for part, (name, share) in most_macs[: 1 if slowest else 2]:
            sentences.append(
                f"{name} is the {part} with the most MACs: {share}."
            )
    elif left_out:
        sentences.append("What was counted does no multiply-adds.")
    else:
        sentences.append("The model does no multiply-adds.")
    if untimed := result.get("untimed"):
        sentences.append(
            "The times by layer are partial: the trace lacks "
            f"{how_many(len(untimed), 'op')} that ran."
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
        "layers": pick(layers, [*_COSTS, "output_bytes", "type"]),
        "phases": result.get("phases"),
        "macsByDtype": result.get("macs_by_dtype"),
        "inputMs": result.get("input_ms"),
        "stepMs": latency["median"] if latency else None,
    }
    return section
