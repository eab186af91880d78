"""The keys of cost_analysis's result."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from tfgauge.base.shapes import Shape
from tfgauge.results.common_keys import Computation, Result, RunSettings, Timing

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class OpTimes(TypedDict):
    """Microseconds, over all of an op's runs."""

    time_us: float | None  # as measured; None with --static
    compute_us: float
    memory_us: float
    overhead_us: float
    predicted_us: float


class OpCost(OpTimes):
    name: str
    type: str
    runs: int | None
    flops: int
    bytes: int
    input_shapes: tuple[Shape, ...]
    bound: str


class TypeCost(OpTimes):
    type: str
    count: int
    lower_us: float
    bound: str


class Win(TypedDict):
    """A place where time can be won."""

    name: str
    type: str
    bound: str
    time_us: float
    gain_us: float
    advice: str


class Roofline(TypedDict):
    peak_gflops: float
    bandwidth_gbps: float
    cache_gbps: NotRequired[float]  # for tensors that fit in the caches


class DtypeCost(TypedDict):
    """The ops of a dtype other than float32, as predicted."""

    predicted_us: float
    as_float32_us: float


class Analysis(TypedDict):
    """The prediction, beside the measured times of the same ops."""

    predicted_ms: float
    partial: bool
    estimator: str
    roofline: Roofline | None
    upper_bound_ms: float
    lower_bound_ms: float
    serialized_ms: float | None
    time_by_bound: dict[str, float]  # shares of the ops' time
    slow_dtypes: dict[str, DtypeCost]
    wins: list[Win]
    op_types: list[TypeCost]
    ops: list[OpCost]


class GraphCost(TypedDict):
    nodes: int
    flops: int
    partial: NotRequired[bool]  # the FLOPs are
    latency_ms: float | None


class Rewrite(TypedDict):
    before: GraphCost
    after: GraphCost


class LiveTensor(TypedDict):
    name: str
    bytes: int
    kind: str


class MemoryStep(TypedDict):
    op: str
    bytes: int


class PeakMemory(TypedDict):
    peak_bytes: int
    peak_op: str | None
    peak_by_kind: dict[str, int]
    live_at_peak: list[LiveTensor]
    memory_timeline: list[MemoryStep]
    unsized: list[str]  # ops of unknown size, which make the peak partial


class Confirmation(TypedDict):
    """What a run at the largest batch held."""

    tensor_bytes: int
    peak_rss_bytes: int | None


class BatchSearch(TypedDict):
    limit_bytes: int
    purpose: str  # training or inference
    fixed_bytes: int
    bytes_per_sample: int
    confirmation: Confirmation | None
    not_confirmed: str  # why there is none
    is_upper_bound: bool  # the true batch may be much smaller


class CostResult(Result, Computation, RunSettings, Analysis):
    measured_ms: float | None
    latency_ms: Timing | None
    rewrite: Rewrite
    drift: NotRequired[float]  # the probe's time over that in the calibration
    # With --memory_report: the keys of PeakMemory, and two more.
    peak_bytes: NotRequired[int]
    peak_op: NotRequired[str | None]
    peak_by_kind: NotRequired[dict[str, int]]
    live_at_peak: NotRequired[list[LiveTensor]]
    memory_timeline: NotRequired[list[MemoryStep]]
    unsized: NotRequired[list[str]]
    allocator_peak_bytes: NotRequired[int | None]
    allocator_peak_by_device: NotRequired[dict[str, int]]
    # With --memory_limit.
    max_batch_size: NotRequired[int]
    batch_search: NotRequired[BatchSearch]


class LiteCostResult(Result, Computation, RunSettings, PeakMemory):
    """Of a TFLite model, for which nothing is predicted."""

    arena_bytes: int  # the peak, less the weights
    predicted_ms: None
    estimator: None
    measured_ms: float | None
    latency_ms: Timing | None
    max_batch_size: NotRequired[int]
    batch_search: NotRequired[BatchSearch]
