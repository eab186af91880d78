"""The keys of each tool's result. docs/json.md says what they mean."""

from __future__ import annotations

import enum
import math
from typing import TYPE_CHECKING, Literal, TypedDict

from tfgauge.base.console import printable
from tfgauge.base.tensor_types import Shape
from tfgauge.core.results import Computation, Result, RunSettings, Timing

if TYPE_CHECKING:
    from typing_extensions import NotRequired

# The keys of model_prof's result.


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
    # With a dataset; the last three if it was timed.
    epoch_steps: NotRequired[int | None]
    epoch_flops: NotRequired[int]
    input_ms: NotRequired[float]
    input_bound: NotRequired[bool]
    epoch_seconds: NotRequired[float | None]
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


# The keys of cost_analysis's result.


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
    """A step that is likely to save time."""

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
    measured_batches: NotRequired[list[int]]  # at which the allocator was read
    confirmation: Confirmation | None
    not_confirmed: str  # why there is none
    is_upper_bound: bool  # the true batch may be much smaller
    # Of a decode step: the most sequences whose caches fit beside the weights.
    most_in_place: NotRequired[int]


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
    file_bytes: NotRequired[int | None]
    predicted_ms: None
    estimator: None
    measured_ms: float | None
    latency_ms: Timing | None
    max_batch_size: NotRequired[int]
    batch_search: NotRequired[BatchSearch]


class DataSheet(TypedDict):
    name: str
    tflops: dict[str, float]  # of dense matrix products, by dtype
    float32_as: str  # what that dtype's rate is of
    gbps: float
    memory_bytes: int
    source: str


class BoundsResult(Result, Computation, RunSettings, PeakMemory):
    """For a device that is known only by its data sheet. Nothing was run."""

    device: DataSheet
    flops_by_rate: dict[str, int]  # by the dtype whose rate they get
    least_bytes: int  # that pass between its memory and its cores
    compute_ms: float
    memory_ms: float
    least_ms: float  # the larger of those two
    bound: str  # compute or memory
    op_by_op_ms: float  # the least with no two ops fused
    samples_per_second: float | None  # at the most
    tokens_per_second: float | None
    fits: bool
    partial: bool
    step_ms: float | None
    mfu: float | None
    predicted_ms: None
    estimator: None
    measured_ms: None
    latency_ms: None
    max_batch_size: NotRequired[int]
    batch_search: NotRequired[BatchSearch]


# The keys of checkpoint_sizes's result.


class TensorStats(TypedDict):
    """The first four are of the finite values, and None if there are none."""

    min: float | None
    mean: float | None
    max: float | None
    std: float | None
    nan: int
    inf: int
    zeros: int


class TensorRow(TypedDict):
    name: str
    variable: str | None
    dtype: str
    shape: list[int]
    bytes: int
    role: str
    stats: NotRequired[TensorStats | None]  # if the data was read
    zero_share: NotRequired[float]
    damage: NotRequired[str]


class ScopeRow(TypedDict):
    name: str
    bytes: int
    tensors: int


class CheckedFile(TypedDict):
    path: str
    problems: list[str]
    not_checked: NotRequired[list[str]]  # tensors that cannot be decoded
    not_read: NotRequired[bool]  # the problem is no fault of the file's


class AttachmentRow(TypedDict):
    name: str
    role: str
    bytes: int


class TensorChange(TypedDict):
    name: str  # its key in the old file, unless it was added
    variable: NotRequired[str | None]
    new_name: NotRequired[str]  # if its key is another in the new file
    role: NotRequired[str]  # unless it is a weight
    # A tensor that was reshaped or retyped.
    old: NotRequired[list[int] | str]
    new: NotRequired[list[int] | str]
    # One whose values changed.
    max_abs: NotRequired[float | None]
    relative: NotRequired[float | None]
    non_finite: NotRequired[int]
    # One that could not be read.
    why: NotRequired[str]


class SavedCopy(TypedDict):
    """What --save_inference wrote."""

    path: str
    disk_bytes: int
    saved_bytes: int
    dropped: list[str]  # these three by key
    kept_in_doubt: list[str]
    kept_averages: list[str]


class SizesResult(Result):
    model_format: str
    tensor_count: int
    total_bytes: int
    disk_bytes: int | None
    inference_bytes: int
    roles_from: str
    bytes_by_role: dict[str, int]
    bytes_by_dtype: dict[str, int]
    overhead_by_kind: NotRequired[dict[str, int]]
    attachments: NotRequired[list[AttachmentRow]]
    folder: NotRequired[str]  # these two if it has other checkpoints
    others_in_folder: NotRequired[int]
    zero_share: NotRequired[float | None]  # these two if the data was read
    weights_zero_share: NotRequired[float | None]
    saved: NotRequired[SavedCopy]
    tensors: list[TensorRow]
    scopes: NotRequired[list[ScopeRow]]
    checked: NotRequired[list[CheckedFile]]
    other: NotRequired[str]
    diff: NotRequired[dict[str, list[TensorChange]]]  # by kind of change


class CheckpointRow(TypedDict):
    """With --all. If it cannot be opened, only its size on disk is known."""

    path: str
    step: int | None
    tensor_count: int | None
    disk_bytes: int | None
    bytes_by_role: dict[str, int]
    inference_bytes: int | None
    is_damaged: bool
    # If its data was read, or could not be.
    problems: NotRequired[list[str]]
    broken: NotRequired[list[str]]  # the tensors that have those
    not_checked: NotRequired[list[str]]
    not_read: NotRequired[bool]  # the problem is no fault of the file's
    # With statistics.
    weight_norm: NotRequired[float | None]
    moved: NotRequired[float | None]  # from the checkpoint before it
    moved_relative: NotRequired[float | None]  # to that one's norm
    zero_share: NotRequired[float | None]  # of its weights


class RunResult(Result):
    """With --all."""

    checkpoints: list[CheckpointRow]
    is_filtered: NotRequired[bool]  # checks and statistics are of some tensors
    bytes_by_role: dict[str, int]
    total_bytes: int  # of the checkpoints
    disk_bytes: int  # of the folder


def has_failed(checked: CheckedFile | CheckpointRow) -> bool:
    """One that could not be read is neither clean nor failed."""
    return bool(checked.get("problems")) and not checked.get("not_read")


def title_of(row: TensorRow | TensorChange) -> str:
    """A tensor as a report names it. A Keras file's keys say nothing more than
    the user's names; a TF2 checkpoint's do."""
    variable = row.get("variable")
    if not variable:
        return printable(row["name"])
    if "/.ATTRIBUTES/" in row["name"]:
        return printable(f"{row['name']} ({variable})")
    return printable(variable)


# The keys of thread_bench's result.


# Why a setting is not recommended, however fast: its outputs are not within
# --max_error, or it is lossy and was not judged on real samples.
Exclusion = Literal["differs", "unproven"]


class SettingRow(TypedDict):
    """A setting, and what was measured of it."""

    inter_op_threads: int
    intra_op_threads: int
    batch_size: int | None
    clients: int
    variant: NotRequired[str]
    xla: bool
    env: dict[str, str]
    file_bytes: NotRequired[int | None]
    output_error: NotRequired[float | None]  # against the graph
    top1_agreement: NotRequired[float | None]
    output_problem: NotRequired[str]  # why there is no output_error
    judged_samples: NotRequired[int]
    excluded: NotRequired[Exclusion]
    error: str | None
    tie: bool  # it is shown to be within 5% of the fastest
    undecided: bool  # neither that, nor shown to be slower
    searched: NotRequired[bool]  # it is from --tune's search
    # A setting that failed has None for these,
    median_ms: float | None
    p99_ms: float | None
    throughput: float | None
    cpu_per_wall: float | None
    cpu_ms_per_sample: NotRequired[float | None]
    # and lacks these.
    mean_ms: NotRequired[float]
    min_ms: NotRequired[float]
    p90_ms: NotRequired[float]
    spread_ms: NotRequired[float]
    load_ms: NotRequired[float]
    first_run_ms: NotRequired[float]
    peak_rss_bytes: NotRequired[int | None]
    pools: NotRequired[dict[str, int] | None]
    affinity: NotRequired[list[int]]
    worker_median_ms: NotRequired[list[float]]
    worker_throughput: NotRequired[list[float]]
    samples_ms: NotRequired[list[float]]
    probe_ms: NotRequired[list[float]]


class Variant(enum.Enum):
    """A way to run a model. Where two tie, the earlier is recommended."""

    GRAPH = "graph"  # the model as it is given, even if that is a TFLite file
    TFLITE = "tflite"
    XLA = "xla"
    TFLITE_DYNAMIC = "tflite_dynamic"
    TFLITE_INT8 = "tflite_int8"
    EAGER = "eager"
    PREDICT = "predict"

    @property
    def is_lossy(self) -> bool:
        return self in (Variant.TFLITE_DYNAMIC, Variant.TFLITE_INT8)

    @property
    def is_lite(self) -> bool:
        return self is Variant.TFLITE or self.is_lossy

    @property
    def is_of_keras(self) -> bool:
        return self in (Variant.EAGER, Variant.PREDICT)


def variant_of(row: SettingRow) -> Variant:
    """Results of format 1 may lack the key."""
    return Variant(row.get("variant", "xla" if row.get("xla") else "graph"))


def cost_of(row: SettingRow, by_throughput: bool) -> float:
    """The time of a sample or of a run: the lower, the better."""
    if by_throughput:
        return 1 / row["throughput"] if row["throughput"] else math.inf
    return row["median_ms"] or math.inf


class SavedInput(TypedDict):
    shape: Shape
    dtype: str


class SavedModel(TypedDict):
    """What --save_best wrote."""

    path: str
    row: int  # its place among the results
    inputs: dict[str, SavedInput]  # by their names in its signature
    has_free_batch: bool
    output_error: float | None  # of the file, read back


class ThreadsResult(Result, Computation):
    cpu_num: int
    tuned: bool
    max_p99_ms: float | None
    objective: str
    gain_over_default: NotRequired[float | None]
    busy: bool  # other work disturbed it, so `best` is unreliable
    cut_short: NotRequired[bool]  # so `best` is only the best of those tried
    max_error: NotRequired[float]  # if variants were compared
    samples: NotRequired[str | None]  # the file of their inputs
    saved: NotRequired[SavedModel]
    best: SettingRow | None
    results: list[SettingRow]


def conditions_label(row: SettingRow) -> str:
    """What sets a row apart besides its threads, in words; often nothing."""
    words = []
    if row["batch_size"] not in (None, 1):
        words.append(f"batch {row['batch_size']}")
    if row.get("clients", 1) > 1:
        words.append(f"{row['clients']} clients")
    if row.get("xla"):
        words.append("XLA")
    for name, value in row.get("env", {}).items():
        words.append(f"{name}={value}")
    return ", ".join(words)


def setting_label(row: SettingRow) -> str:
    """A row's whole setting, in words."""
    label = f"inter {row['inter_op_threads']}, intra {row['intra_op_threads']}"
    if conditions := conditions_label(row):
        label += f", {conditions}"
    return label
