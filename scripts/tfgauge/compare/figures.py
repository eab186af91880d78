"""What can be compared of a stored result, whichever tool it is from."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import NamedTuple, cast

from tfgauge.base.shapes import Shape
from tfgauge.results.common_keys import Computation, Result, optimizer_name
from tfgauge.results.completeness import Completeness
from tfgauge.results.cost_keys import CostResult
from tfgauge.results.profile_keys import ProfileResult
from tfgauge.results.sizes_keys import SizesResult
from tfgauge.results.threads_keys import ThreadsResult, setting_label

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


class Samples(NamedTuple):
    samples_ms: list[float]
    probe_ms: list[float]


@dataclasses.dataclass
class Figures:
    model: str
    hardware: dict[str, object]
    complete: Completeness
    counts: dict[str, int] = field(default_factory=dict)  # by metric
    timings: dict[str, Samples] = field(default_factory=dict)  # by title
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
        samples = Samples(latency["samples_ms"], latency["probe_ms"])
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
            title = f"latency ({setting_label(row)})"
            figures.timings[title] = Samples(row["samples_ms"], row["probe_ms"])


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
