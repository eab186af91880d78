"""The keys of thread_bench's result."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from tfgauge.results.common_keys import Computation, Result

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class SettingRow(TypedDict):
    """A setting, and what was measured of it."""

    inter_op_threads: int
    intra_op_threads: int
    batch_size: int | None
    clients: int
    xla: bool
    env: dict[str, str]
    error: str | None
    tie: bool  # it is shown to be within 5% of the fastest
    undecided: bool  # neither that, nor shown to be slower
    searched: NotRequired[bool]  # it is from --tune's search
    # A setting that failed has None for these,
    median_ms: float | None
    p99_ms: float | None
    throughput: float | None
    cpu_per_wall: float | None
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


class ThreadsResult(Result, Computation):
    cpu_num: int
    tuned: bool
    max_p99_ms: float | None
    objective: str
    gain_over_default: NotRequired[float | None]
    busy: bool  # other work disturbed it, so `best` is unreliable
    cut_short: NotRequired[bool]  # so `best` is only the best of those tried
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
