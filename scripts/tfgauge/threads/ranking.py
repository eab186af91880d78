"""From what was measured to a row for each setting, and to the best of them."""

import itertools
import math
import statistics
from typing import NamedTuple

from tfgauge.base.statistics import estimate_ratio, summarize
from tfgauge.results.threads_keys import SettingRow
from tfgauge.threads.messages import Ready, Slice
from tfgauge.threads.sweeps import Trial

_LEAST_GAIN = 1.02  # a smaller difference is a tie, however steady


class Slowdown(NamedTuple):
    factor: float
    is_tie: bool


def _samples_ms(slices: list[Slice]) -> list[float]:
    return [sample for part in slices for sample in part.samples_ms]


def _throughput(slices: list[Slice], batch_size: int) -> float:
    seconds = sum(part.wall_seconds for part in slices)
    return len(_samples_ms(slices)) * batch_size / seconds


def _add_figures(
    row: SettingRow, first: Ready, rounds: list[list[Slice]]
) -> None:
    slices = list(itertools.chain(*rounds))
    samples = _samples_ms(slices)
    summary = summarize(samples)
    row["median_ms"] = summary["median"]
    row["mean_ms"] = summary["mean"]
    row["min_ms"] = summary["min"]
    row["p90_ms"] = summary["p90"]
    row["p99_ms"] = summary["p99"]
    row["spread_ms"] = summary["spread"]
    row["load_ms"] = first.load_ms
    row["first_run_ms"] = first.first_run_ms
    row["throughput"] = _throughput(slices, first.batch_size)
    cpu_seconds = sum(part.cpu_seconds for part in slices)
    wall_seconds = sum(part.wall_seconds for part in slices)
    row["cpu_per_wall"] = cpu_seconds / wall_seconds
    row["peak_rss_bytes"] = max(part.rss or 0 for part in slices) or None
    row["pools"] = first.pools
    row["affinity"] = first.affinity
    row["worker_median_ms"] = [
        statistics.median(_samples_ms(one_round)) for one_round in rounds
    ]
    row["worker_throughput"] = [
        _throughput(one_round, first.batch_size) for one_round in rounds
    ]
    row["samples_ms"] = samples
    row["probe_ms"] = [
        part.probe_ms for part in slices for _ in part.samples_ms
    ]


def row_of(trial: Trial) -> SettingRow:
    """A setting's row of the result. Its figures are None if it has none."""
    setting = trial.setting
    row: SettingRow = {
        "inter_op_threads": setting.inter_op_threads,
        "intra_op_threads": setting.intra_op_threads,
        "batch_size": setting.batch_size,
        "clients": setting.clients,
        "xla": setting.xla,
        "env": dict(setting.env),
        "median_ms": None,
        "p99_ms": None,
        "throughput": None,
        "cpu_per_wall": None,
        "error": None,
        "tie": False,
    }
    if trial.workers:
        row["batch_size"] = trial.workers[0].batch_size
    rounds = [slices for slices in trial.rounds if slices]
    if trial.error or not rounds:
        row["error"] = trial.error or "not measured"
    else:
        _add_figures(row, trial.workers[0], rounds)
    return row


def cost_of(row: SettingRow, by_throughput: bool) -> float:
    """The time of a sample or of a run: the lower, the better."""
    if by_throughput:
        return 1 / row["throughput"] if row["throughput"] else math.inf
    return row["median_ms"] or math.inf


def meets_limit(row: SettingRow, max_p99_ms: float | None) -> bool:
    """Was it measured, and within the limit if there is one?"""
    p99_ms = row["p99_ms"]
    return p99_ms is not None and p99_ms <= (max_p99_ms or math.inf)


def slowdown(
    row: SettingRow, other: SettingRow, by_throughput: bool
) -> Slowdown:
    """How many times slower a row is than another, going round by round."""
    if by_throughput:
        pairs = zip(
            other["worker_throughput"], row["worker_throughput"], strict=False
        )
    else:
        pairs = zip(
            row["worker_median_ms"], other["worker_median_ms"], strict=False
        )
    ratios = [top / bottom for top, bottom in pairs]
    exactly_one = [1, 1]  # two samples, so that its variance is defined
    factor, noise = estimate_ratio(ratios, exactly_one)
    is_tie = max(factor, 1 / factor) <= max(noise, _LEAST_GAIN)
    return Slowdown(factor, is_tie)


def fastest_row(
    rows: list[SettingRow], by_throughput: bool, max_p99_ms: float | None
) -> SettingRow | None:
    """The fastest of the rows that meet the limit, if any does."""
    candidates = [row for row in rows if meets_limit(row, max_p99_ms)]
    if not candidates:
        return None
    return min(candidates, key=lambda row: cost_of(row, by_throughput))


def choose_best(
    rows: list[SettingRow],
    by_throughput: bool,
    max_p99_ms: float | None,
    cores: float,
) -> SettingRow | None:
    """Mark the rows that tie with the fastest, and return the one of them
    with the fewest threads."""
    fastest = fastest_row(rows, by_throughput, max_p99_ms)
    if fastest is None:
        return None
    ties = [
        row
        for row in rows
        if meets_limit(row, max_p99_ms)
        and slowdown(row, fastest, by_throughput).is_tie
    ]
    for row in ties:
        row["tie"] = len(ties) > 1

    def simplest_first(row: SettingRow) -> tuple[float, bool, float]:
        inter = row["inter_op_threads"] or cores
        intra = row["intra_op_threads"] or cores
        threads = inter + intra + row["clients"]
        return threads, row["xla"], cost_of(row, by_throughput)

    return min(ties, key=simplest_first)
