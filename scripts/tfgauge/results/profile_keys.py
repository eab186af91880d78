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


class LayerRow(Costs):
    output_shape: NotRequired[Shape]  # of a Keras model or a SavedModel
    type: NotRequired[str]  # these two only of a Keras model
    calls: NotRequired[int]


class OpRow(Costs):
    type: str
    runs: int | None
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    layer: str


class ProfileResult(Result, Computation, RunSettings):
    counted_from: str
    totals: Totals
    weight_bytes: int
    params_partial: NotRequired[bool]  # a stand-in's weights are not known
    uncounted: list[UncountedOp]
    untimed: list[str]  # products that ran, and that the trace has no time for
    layers: list[LayerRow]
    ops: list[OpRow]
    latency_ms: NotRequired[Timing]
    tracing_overhead: NotRequired[float]
