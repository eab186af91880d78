"""Sort results by the model that they are of, and give each model a
headline."""

import os
from collections import Counter
from typing import NamedTuple, TypedDict, cast

from tfgauge.commands.page import (
    of_checkpoints,
    of_costs,
    of_profiles,
    of_tables,
    of_threads,
)
from tfgauge.commands.page.section import Figure, Measure, Section, what_ifs
from tfgauge.core.result_keys import (
    BoundsResult,
    CostResult,
    LiteCostResult,
    ProfileResult,
    RunResult,
    SizesResult,
    TableResult,
    ThreadsResult,
)
from tfgauge.core.results import Computation, Result


class ResultFile(NamedTuple):
    """One of the page's files."""

    path: str
    result: Result
    section: Section


class Subject(TypedDict):
    """One model, at one input size, in inference or in training."""

    label: str
    work: str  # its input shapes, and whether it trains
    figures: list[Figure]
    measures: list[Measure]
    sections: list[Section]


def section_of(result: Result) -> Section:
    if result["tool"] == "model_prof":
        if "results" in result:
            return of_tables.of_table(cast(TableResult, result))
        return of_profiles.of_profile(cast(ProfileResult, result))
    if result["tool"] == "checkpoint_sizes":
        if "checkpoints" in result:
            return of_checkpoints.of_run(cast(RunResult, result))
        return of_checkpoints.of_checkpoint(cast(SizesResult, result))
    if result["tool"] == "cost_analysis":
        if "least_ms" in result:
            return of_costs.of_bounds(cast(BoundsResult, result))
        if "arena_bytes" in result:
            return of_costs.of_arena(cast(LiteCostResult, result))
        return of_costs.of_cost(cast(CostResult, result))
    return of_threads.of_threads(cast(ThreadsResult, result))


def _belong_together(first: ResultFile, second: ResultFile) -> bool:
    """Two results of one kind may be of a file before and after a change."""
    kinds = {first.section["kind"], second.section["kind"]}
    if first.section["model"] != second.section["model"] or len(kinds) == 1:
        return False
    if kinds & {"sizes", "run"}:  # which compute nothing
        return True
    own, other = (cast(Computation, each.result) for each in (first, second))
    if ("training" in own) != ("training" in other):
        return False
    if own.get("what_if") != other.get("what_if"):
        return False
    sweeps = kinds & {"threads", "table"}  # over several inputs
    return bool(sweeps) or own.get("inputs") == other.get("inputs")


def _groups(entries: list[ResultFile]) -> list[list[ResultFile]]:
    """A result that fits several groups joins one from its own folder."""
    groups: list[list[ResultFile]] = []
    for entry in entries:
        fitting = [
            group
            for group in groups
            if all(_belong_together(entry, other) for other in group)
        ]
        folder = os.path.dirname(entry.path)
        near = [
            group
            for group in fitting
            if os.path.dirname(group[0].path) == folder
        ]
        if near:
            near[0].append(entry)
        elif fitting:
            fitting[0].append(entry)
        else:
            groups.append([entry])
    return groups


def _label(group: list[ResultFile]) -> str:
    words = [group[0].section["model"]]
    for entry in group:
        if "training" in entry.result:
            words.append("training")
        words += what_ifs(entry.result)
    if [entry.section["kind"] for entry in group] == ["bounds"]:
        device = cast(BoundsResult, group[0].result)["device"]
        words.append(f"on {device['name']}")
    return ", ".join(dict.fromkeys(words))


def _work(group: list[ResultFile]) -> str:
    for entry in group:
        if entry.section["kind"] in ("profile", "cost", "bounds"):
            inputs = cast(Computation, entry.result).get("inputs", {})
            purpose = "training" if "training" in entry.result else "inference"
            return f"{purpose} on {' and '.join(map(str, inputs.values()))}"
    return ""


def _subject(group: list[ResultFile], label: str) -> Subject:
    """Of several latencies, model_prof's counts: it runs the model as it is."""
    sections = [entry.section for entry in group]
    ranked = sorted(sections, key=lambda each: each["kind"] != "profile")
    latencies = [each["latency"] for each in ranked if each["latency"]]
    figures = {each["title"]: each for each in latencies[:1]}
    measures: dict[str, Measure] = {}
    for section in ranked:
        for figure in section["figures"]:
            figures.setdefault(figure["title"], figure)
        for measure in section["measures"]:
            measures.setdefault(measure["title"], measure)
    return {
        "label": label,
        "work": _work(group),
        "figures": sorted(
            figures.values(), key=lambda each: not each["has_failed"]
        ),
        "measures": list(measures.values()),
        "sections": sections,
    }


def subjects_of(entries: list[ResultFile]) -> list[Subject]:
    groups = _groups(entries)
    uses = Counter(map(_label, groups))
    file_names = Counter(os.path.basename(group[0].path) for group in groups)
    subjects = []
    for group in groups:
        label = _label(group)
        if uses[label] > 1:
            path = group[0].path
            name = os.path.basename(path)
            label += f" ({name if file_names[name] == 1 else path})"
        subjects.append(_subject(group, label))
    return subjects
