"""The keys of thread_bench's result, and what its report and its page both
say of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from tfgauge.results.common_keys import Computation, Result

if TYPE_CHECKING:
    from typing_extensions import NotRequired

NO_WINNER = (
    "There is no reliable winner: other work kept the machine busy. Measure "
    "again when it is quiet, or on free cores with --cpus."
)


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
    undecided: NotRequired[bool]  # neither that, nor shown to be slower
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
    busy: NotRequired[bool]  # other work disturbed it, so `best` is unreliable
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


def compared_rows(result: ThreadsResult) -> list[SettingRow]:
    """The rows that the best was chosen from: those of the search, if tuning
    ended before its final comparison."""
    rows = result["results"]
    return [row for row in rows if not row.get("searched")] or rows


def has_no_winner(result: ThreadsResult) -> bool:
    """Was there something to decide, and the machine too busy for it?"""
    had_choice = len(result["results"]) > 1 or result.get("max_p99_ms")
    return bool(result.get("busy") and had_choice)


def misses_limit(row: SettingRow, result: ThreadsResult) -> bool:
    limit = result.get("max_p99_ms")
    return bool(limit and (row.get("p99_ms") or 0) > limit)


def what_is_undecided(result: ThreadsResult) -> list[str]:
    """A sentence, if some settings were too close to call."""
    count = sum(row.get("undecided", False) for row in compared_rows(result))
    if not count:
        return []
    return [f"{count} other setting(s) came too close to it to call."]


def what_tuning_found(result: ThreadsResult) -> str:
    if result.get("cut_short"):
        return (
            "The budget ended the search early, so a larger batch or other "
            "threads may be much faster. Raise --budget."
        )
    if gain := result.get("gain_over_default"):
        return f"Measured again, it is {gain:.2f} times as fast as the default."
    default = compared_rows(result)[-1]
    if default.get("searched"):
        return "Tuning ended before it could compare this with the default."
    if default.get("error"):
        return "The default setting failed to run."
    if misses_limit(default, result):
        return "The default setting misses the limit."
    return "Measured again, nothing beat the default by more than noise."
