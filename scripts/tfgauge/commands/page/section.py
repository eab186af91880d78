"""What every section of the page has. The scripts in static/ draw it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict, cast

from tfgauge.base import machine
from tfgauge.base.tables import show_ms
from tfgauge.core.results import Completeness, Computation, Result, Timing

Item = dict[str, object]  # a row with only the keys that are drawn

# Each tool names a model by the file of it that it read.
_OWN_FILE = re.compile(r"(/saved_model\.pb(txt)?|/variables/variables|\.meta)$")
_MOST_INPUTS = 4  # named under a heading


class Figure(TypedDict):
    """A tile of the headline."""

    title: str
    value: str
    meaning: str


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


def figure(title: str, value: str, meaning: str) -> Figure:
    return {"title": title, "value": value, "meaning": meaning}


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


def _hardware(result: Result) -> str:
    about = result["machine"]
    if about["device"] != machine.CPU:
        return f"the {about['device']}"
    return f"{about.get('cpu')}, {about.get('cores')} cores"


def new_section(result: Result, kind: str, title: str) -> Section:
    computation = cast(Computation, result)
    inputs = computation.get("inputs", {})
    facts = [f"{name} {shape}" for name, shape in inputs.items()]
    if len(facts) > _MOST_INPUTS:
        facts[_MOST_INPUTS:] = [f"{len(facts) - _MOST_INPUTS} more input(s)"]
    if training := computation.get("training"):
        facts.append(f"one training step, with {training['optimizer']}")
    facts.append(_hardware(result))
    if runtime := computation.get("runtime"):
        facts.append(f"run in {runtime}")
    return {
        "kind": kind,
        "tool": result["tool"],
        "title": title,
        "model": model_name(result),
        "facts": facts,
        "answer": [],
        "warnings": [str(warning) for warning in result["warnings"]],
        "figures": [],
        "latency": None,
        "measures": [],
        "data": {},
    }


def add_latency(section: Section, result: Result, timing: Timing) -> None:
    """The median, with its spread and the settings that it holds for."""
    settings = cast(Mapping[str, object], result)
    inter, intra = cast(list[int], settings.get("threads") or [0, 0])
    threads = "default threads"
    if inter or intra:
        threads = f"{inter} inter-op and {intra} intra-op threads"
    conditions = f"{threads}, on {_hardware(result)}"
    is_partial = not Completeness.of(result).time
    section["latency"] = figure(
        "Time of a training step" if "training" in result else "Latency",
        at_least(show_ms(timing["median"]), is_partial),
        f"The median of {len(timing['samples_ms'])} runs, whose middle half "
        f"spans {show_ms(timing['spread'])}. Batch "
        f"{settings.get('batch_size', 1)}, {conditions}. "
        f"From {result['tool']}.",
    )
    micros = 1000 * timing["median"]
    section["measures"].append(
        measure("Latency", micros, "micros", is_partial, conditions)
    )
