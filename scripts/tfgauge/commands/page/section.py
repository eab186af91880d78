"""What every section of the page has. The scripts in static/ draw it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict, cast

from tfgauge.base import machine
from tfgauge.base.errors import how_many
from tfgauge.base.tables import show_ms, show_size
from tfgauge.core.results import (
    Completeness,
    Computation,
    Result,
    Timing,
    threads_in_words,
)

Item = dict[str, object]  # a row with only the keys that are drawn

# Each tool names a model by the file of it that it read.
_OWN_FILE = re.compile(r"(/saved_model\.pb(txt)?|/variables/variables|\.meta)$")
_MOST_INPUTS = 4  # named under a heading


class Figure(TypedDict):
    """A tile of the headline."""

    title: str
    value: str
    meaning: str
    has_failed: bool


class Measure(TypedDict):
    """A number by which models are set side by side."""

    title: str
    amount: float
    unit: str  # count, bytes or micros
    is_partial: bool
    conditions: str  # for a time: the threads and the hardware


class Section(TypedDict):
    kind: str  # which says how it is drawn
    tool: str
    title: str
    model: str
    facts: list[str]  # under its heading
    answer: list[str]  # the sentences that it opens with
    has_failed: bool  # they tell of a check that failed
    warnings: list[str]
    figures: list[Figure]
    latency: Figure | None  # the headline takes one of these for each model
    measures: list[Measure]
    data: Mapping[str, object]


def pick(rows: Sequence[Mapping[str, object]], keys: list[str]) -> list[Item]:
    """Only these keys, and none that is 0 or empty: that keeps a page small."""
    return [{key: row[key] for key in keys if row.get(key)} for row in rows]


def as_sentences(lines: Iterable[str]) -> list[str]:
    """A report's findings, which a page runs together in a paragraph."""
    texts = [" ".join(line.split()) for line in lines]
    return [text if text.endswith((".", ":")) else f"{text}." for text in texts]


def at_least(figure: str, is_partial: bool) -> str:
    return f"at least {figure}" if is_partial else figure


def figure(
    title: str, value: str, meaning: str, has_failed: bool = False
) -> Figure:
    return {
        "title": title,
        "value": value,
        "meaning": meaning,
        "has_failed": has_failed,
    }


def measure(
    title: str,
    amount: float,
    unit: str,
    is_partial: bool = False,
    conditions: str = "",
) -> Measure:
    return {
        "title": title,
        "amount": amount,
        "unit": unit,
        "is_partial": is_partial,
        "conditions": conditions,
    }


def model_name(result: Result) -> str:
    return _OWN_FILE.sub("", str(result["model"]).removeprefix("./"))


def what_ifs(result: Result) -> list[str]:
    """How the model that was counted differs from the one in its file."""
    asked = cast(Computation, result).get("what_if", {})
    words = {
        "dtype_policy": "in {}",
        "lora": "with LoRA of rank {}",
        "decode": "decoding with a cache of {:,}",
    }
    return [words[key].format(asked[key]) for key in words if key in asked]


def new_section(result: Result, kind: str, title: str) -> Section:
    computation = cast(Computation, result)
    inputs = computation.get("inputs", {})
    facts = [f"{name} {shape}" for name, shape in inputs.items()]
    if len(facts) > _MOST_INPUTS:
        facts[_MOST_INPUTS:] = [
            how_many(len(facts) - _MOST_INPUTS, "more input")
        ]
    if training := computation.get("training"):
        facts.append(f"one training step, with {training['optimizer']}")
    facts += what_ifs(result)
    if kind not in ("sizes", "run", "bounds"):  # which time nothing here
        facts.append(machine.in_words(result["machine"]))
    if runtime := computation.get("runtime"):
        facts.append(f"run in {runtime}")
    return {
        "kind": kind,
        "tool": result["tool"],
        "title": title,
        "model": model_name(result),
        "facts": facts,
        "answer": [],
        "has_failed": False,
        "warnings": [str(warning) for warning in result["warnings"]],
        "figures": [],
        "latency": None,
        "measures": [],
        "data": {},
    }


def time_title(result: Result) -> str:
    if "training" in result:
        return "time of a training step"
    return "time of a decode step" if "kv_cache_bytes" in result else "latency"


def cache_figures(result: Result) -> list[Figure]:
    if not (size := cast(Computation, result).get("kv_cache_bytes")):
        return []
    tokens = cast(Computation, result)["what_if"]["decode"]
    meaning = f"The keys and values of {tokens:,} tokens, for the whole batch."
    return [figure("KV cache", show_size(size), meaning)]


def add_latency(section: Section, result: Result, timing: Timing) -> None:
    """The median, with its spread and the settings that it holds for."""
    settings = cast(Mapping[str, object], result)
    hardware = machine.in_words(result["machine"])
    conditions = f"{threads_in_words(result)}, on {hardware}"
    runs = how_many(len(timing["samples_ms"]), "run")
    is_partial = not Completeness.of(result).time
    section["latency"] = figure(
        time_title(result).capitalize(),
        at_least(show_ms(timing["median"]), is_partial),
        f"The median of {runs}, whose middle half "
        f"spans {show_ms(timing['spread'])}. Batch "
        f"{settings.get('batch_size', 1)}, {conditions}. "
        f"From {result['tool']}.",
    )
    micros = 1000 * timing["median"]
    section["measures"].append(
        measure("Latency", micros, "micros", is_partial, conditions)
    )
