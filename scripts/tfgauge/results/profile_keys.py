"""The keys of model_prof's result."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from tfgauge.base.shapes import Shape
from tfgauge.results.common_keys import Computation, Result, RunSettings, Timing

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class Totals(TypedDict):
    macs: int
    flops: int
    params: int
    trainable_params: int
    nonzero_params: NotRequired[int]  # these two with --sparsity
    nonzero_macs: NotRequired[int]


class Work(TypedDict):
    macs: int
    flops: int
    time_us: NotRequired[float]


Phases = dict[str, Work]  # forward, backward and update


class UncountedOp(TypedDict):
    name: str
    type: str
    reason: str


class Costs(TypedDict):
    name: str
    params: int
    macs: int
    flops: int
    output_bytes: int
    time_us: NotRequired[float]
    nonzero_params: NotRequired[int]
    nonzero_macs: NotRequired[int]


class LayerRow(Costs):
    phases: NotRequired[Phases]  # with --train
    output_shape: NotRequired[Shape]  # of a Keras model or a SavedModel
    type: NotRequired[str]  # these two only of a Keras model
    calls: NotRequired[int]


class GroupRow(LayerRow):
    layers: list[str]
    percent: dict[str, float | None]  # of the model's params, MACs and so on


class OpRow(Costs):
    phase: NotRequired[str]
    dtype: NotRequired[str]
    type: str
    runs: int | None
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    layer: str


class ProfileResult(Result, Computation, RunSettings):
    counted_from: str
    totals: Totals
    weight_bytes: int
    macs_by_dtype: NotRequired[dict[str, int]]  # of a TFLite model
    params_partial: NotRequired[bool]  # some weights cannot be seen
    uncounted: list[UncountedOp]
    untimed: list[str]  # products that ran, and that the trace has no time for
    layers: list[LayerRow]
    ops: list[OpRow]
    latency_ms: NotRequired[Timing]
    tracing_overhead: NotRequired[float]
    phases: NotRequired[Phases]
    groups: NotRequired[list[GroupRow]]
    depth: NotRequired[int]  # that the layers are rolled up to
    has_inner_layers: NotRequired[bool]  # which a depth would list
    vary: NotRequired[dict[str, int]]  # the size of each letter


class FailedResult(Result):
    """In a table, for a model or a size that could not be counted."""

    error: str
    vary: NotRequired[dict[str, int]]


class TableResult(Result):
    """Of several models or sizes."""

    results: list[ProfileResult | FailedResult]
