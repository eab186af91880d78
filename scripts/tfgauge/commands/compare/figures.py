"""What can be compared of a result, and which of its parts changed."""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, NamedTuple, TypedDict, cast

from tfgauge.base import files
from tfgauge.base.errors import UserError
from tfgauge.base.tensor_types import Shape
from tfgauge.core.result_keys import (
    CostResult,
    ProfileResult,
    SizesResult,
    ThreadsResult,
    setting_label,
)
from tfgauge.core.results import (
    Completeness,
    Computation,
    Result,
    optimizer_name,
)
from tfgauge.readers.file_kinds import FileKind, kind_of

if TYPE_CHECKING:
    from typing_extensions import NotRequired

# Tell a stored result from a model, without importing TensorFlow.


def is_result(path: str) -> bool:
    """Any JSON is taken for one, unless it describes a Keras model."""
    if not files.is_file(path):
        return path.endswith(".json")
    try:
        return kind_of(path) is FileKind.PROTO and path.endswith(".json")
    except UserError:
        start = files.decode(files.read(path, 256)).lstrip()
        return path.endswith(".json") or start.startswith(("{", "["))


# What can be compared of a stored result, whichever tool it is from.

COUNTS = (
    "macs",
    "flops",
    "params",
    "trainable_params",
    "nonzero_macs",
    "nonzero_params",
    "bytes",
)
# Those of model_prof's counts that add up weights.
WEIGHT_COUNTS = ("params", "trainable_params", "nonzero_params", "bytes")


class Component(NamedTuple):
    """A layer, an op or a tensor."""

    name: str
    amounts: dict[str, int]  # by metric


class TimedRuns(NamedTuple):
    samples_ms: list[float]
    probe_ms: list[float]


@dataclasses.dataclass
class Figures:
    model: str
    hardware: dict[str, object]
    complete: Completeness
    counts: dict[str, int] = field(default_factory=dict)  # by metric
    timings: dict[str, TimedRuns] = field(default_factory=dict)  # by title
    parts: list[Component] = field(default_factory=list)
    inputs: dict[str, Shape] = field(default_factory=dict)
    batch_is_a_setting: bool = False  # so the inputs' first sizes do not matter
    output_count: int = 0
    optimizer: str = ""  # of a training step
    threads: list[int] | None = None
    was_busy: bool = False  # the machine, while it was timed
    is_lite: bool = False
    runtime: str = "TensorFlow"
    macs_by_dtype: dict[str, int] = field(default_factory=dict)


def _parts(
    rows: Sequence[Mapping[str, object]], metrics: list[str]
) -> list[Component]:
    parts = []
    for row in rows:
        amounts = {metric: cast(int, row.get(metric, 0)) for metric in metrics}
        name = row["name"]
        if not isinstance(name, str):
            raise TypeError(f"{name} is no name")
        parts.append(Component(name, amounts))
    return parts


def _add_computation(figures: Figures, result: Computation) -> None:
    figures.inputs = result.get("inputs", {})
    if "training" in result:
        figures.optimizer = optimizer_name(result["training"])
    figures.runtime = result.get("runtime", figures.runtime)
    figures.output_count = len(result.get("outputs", []))


def _add_run(figures: Figures, result: ProfileResult | CostResult) -> None:
    _add_computation(figures, result)
    figures.threads = result.get("threads")
    if latency := result.get("latency_ms"):
        samples = TimedRuns(latency["samples_ms"], latency["probe_ms"])
        figures.timings["latency"] = samples


def _add_profile(figures: Figures, result: ProfileResult) -> None:
    _add_run(figures, result)
    totals = result["totals"]
    figures.counts = {
        "macs": totals["macs"],
        "flops": totals["flops"],
        "params": totals["params"],
        "trainable_params": totals["trainable_params"],
    }
    if figures.is_lite:  # which does not say what was trained
        del figures.counts["trainable_params"]
    figures.macs_by_dtype = result.get("macs_by_dtype", {})
    if "weight_bytes" in result:
        figures.counts["bytes"] = result["weight_bytes"]
    rows = result.get("layers") or result["ops"]
    metrics = ["macs", "flops", "params"]
    if "nonzero_macs" in totals:
        figures.counts["nonzero_macs"] = totals["nonzero_macs"]
        figures.counts["nonzero_params"] = totals["nonzero_params"]
        metrics += ["nonzero_macs", "nonzero_params"]
    figures.parts = _parts(rows, metrics)


def _add_cost(figures: Figures, result: CostResult) -> None:
    _add_run(figures, result)
    if rewritten := result.get("rewrite", {}).get("after"):
        figures.counts["flops"] = rewritten.get("flops")
    if "peak_bytes" in result:
        figures.counts["bytes"] = result["peak_bytes"]
    figures.parts = _parts(result.get("ops", []), ["flops", "bytes"])


def _add_sizes(figures: Figures, result: SizesResult) -> None:
    tensors = result["tensors"]
    figures.parts = _parts(tensors, ["bytes"])
    is_narrowed = len(tensors) < result.get("tensor_count", 0)
    if is_narrowed:
        figures.counts["bytes"] = sum(result["bytes_by_dtype"].values())
        return
    figures.counts["bytes"] = sum(row["bytes"] for row in tensors)
    figures.counts["params"] = sum(
        math.prod(row["shape"]) for row in tensors if row["role"] == "weights"
    )


def _add_threads(figures: Figures, result: ThreadsResult) -> None:
    _add_computation(figures, result)
    figures.batch_is_a_setting = True
    figures.was_busy = result["busy"]
    for row in result["results"]:
        if row.get("samples_ms") and not row.get("searched"):
            label = setting_label(row)
            if "max_error" in result and row["variant"] not in ("graph", "xla"):
                label += f", {row['variant']}"
            title = f"latency ({label})"
            figures.timings[title] = TimedRuns(
                row["samples_ms"], row["probe_ms"]
            )


def figures_of(result: Result) -> Figures:
    hardware = {
        key: value
        for key, value in result["machine"].items()
        if key not in ("python", "tensorflow")
    }
    figures = Figures(result["model"], hardware, Completeness.of(result))
    figures.is_lite = result.get("model_format") == "TFLite"
    if result["tool"] == "model_prof":
        _add_profile(figures, cast(ProfileResult, result))
    elif result["tool"] == "cost_analysis":
        _add_cost(figures, cast(CostResult, result))
    elif result["tool"] == "checkpoint_sizes":
        _add_sizes(figures, cast(SizesResult, result))
    else:
        _add_threads(figures, cast(ThreadsResult, result))
    figures.counts = {  # a figure that is null is not compared
        metric: count
        for metric, count in figures.counts.items()
        if count is not None
    }
    return figures


# Which layers or tensors changed, although Keras numbers them anew.

Pair = tuple[
    Component | None, Component | None
]  # old and new; None where one lacks it

_NUMBERING = re.compile(r"(?:[_-]\d+)+(?=[/:]|$)")
_MANY_PARTS = 2000  # above this, difflib uses its faster heuristic


class Cause(TypedDict):
    name: str
    old_name: str | None
    kind: str  # added, removed or changed
    # By how much, for the metrics that these parts have.
    macs: NotRequired[int]
    flops: NotRequired[int]
    params: NotRequired[int]
    nonzero_macs: NotRequired[int]
    nonzero_params: NotRequired[int]
    bytes: NotRequired[int]


def _order_made(part: Component) -> list[list[int]]:
    """A sort key for dense, dense_1, ..., dense_10, in each scope."""
    numbers = []
    for scope in part.name.split("/"):
        numbering = _NUMBERING.search(scope)
        digits = re.findall(r"\d+", numbering[0]) if numbering else []
        numbers.append([int(number) for number in digits])
    return numbers


def _by_bare_name(
    parts: list[Component], without_model: bool = False
) -> dict[str, list[Component]]:
    groups = defaultdict(list)
    for part in sorted(parts, key=_order_made):
        name = part.name.split("/", 1)[-1] if without_model else part.name
        groups[_NUMBERING.sub("", name)].append(part)
    return groups


def _align(old: list[Component], new: list[Component]) -> Iterator[Pair]:
    """Parts with the same figures are aligned first, and the rest in order."""
    if len(old) == len(new):
        yield from zip(old, new, strict=True)
        return
    matcher = difflib.SequenceMatcher(
        a=[tuple(part.amounts.values()) for part in old],
        b=[tuple(part.amounts.values()) for part in new],
        autojunk=len(old) > _MANY_PARTS,
    )
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        yield from itertools.zip_longest(
            old[old_start:old_end], new[new_start:new_end]
        )


def pair_up(old: list[Component], new: list[Component]) -> Iterator[Pair]:
    """Pair the parts whose names differ only by their numbers, or by the
    model's own scope, which an export's names have and a Keras file's lack."""
    choices = [
        (_by_bare_name(old), _by_bare_name(new)),
        (_by_bare_name(old, without_model=True), _by_bare_name(new)),
        (_by_bare_name(old), _by_bare_name(new, without_model=True)),
    ]
    old_groups, new_groups = max(
        choices, key=lambda both: len(both[0].keys() & both[1].keys())
    )
    for name in old_groups | new_groups:
        yield from _align(old_groups.get(name, []), new_groups.get(name, []))


def _cause(old: Component | None, new: Component | None) -> Cause:
    named = new or old
    assert named is not None
    kind = "changed"
    if old is None:
        kind = "added"
    elif new is None:
        kind = "removed"
    cause: dict[str, object] = {
        "name": named.name,
        "old_name": old.name if old else None,
        "kind": kind,
    }
    for metric in named.amounts:
        before = old.amounts[metric] if old else 0
        after = new.amounts[metric] if new else 0
        cause[metric] = after - before
    return cast(Cause, cause)


def changes_of(cause: Cause) -> dict[str, int]:
    """By metric."""
    return {
        key: cast(int, value) for key, value in cause.items() if key in COUNTS
    }


def _with_metrics_of(
    others: list[Component], parts: list[Component]
) -> list[Component]:
    """One result may have non-zero counts, and the other not."""
    if not others:
        return parts
    shared = others[0].amounts.keys()
    return [
        Component(name, {key: amounts[key] for key in amounts if key in shared})
        for name, amounts in parts
    ]


def find_causes(old: list[Component], new: list[Component]) -> list[Cause]:
    """The parts that differ, largest change first."""

    def sizes(cause: Cause) -> list[int]:
        return [abs(change) for change in changes_of(cause).values()]

    pairs = pair_up(_with_metrics_of(new, old), _with_metrics_of(old, new))
    causes = [_cause(*pair) for pair in pairs]
    changed = [cause for cause in causes if any(sizes(cause))]
    return sorted(changed, key=sizes, reverse=True)
