"""From what was measured to a row for each setting, and to the best of them."""

import enum
import itertools
import math
import statistics
from typing import NamedTuple

from tfgauge.base import machine
from tfgauge.base.statistics import mean_ratio, summarize
from tfgauge.commands.threads import sweeps
from tfgauge.commands.threads.sweeps import Trial
from tfgauge.commands.threads.variants import Verdict
from tfgauge.commands.threads.workers import Ready, Slice
from tfgauge.core.result_keys import SettingRow, Variant, cost_of, variant_of

_WIDEST_TIE = 1.05
# One round shows this of another variant. Two like processes differ by less.
CLEARLY_SLOWER = 1.6
_LEAST_LOSS = 1.02  # a smaller one does not matter, however steady
# These are of two-sided intervals, so their ends are 95% and 99% bounds.
_CONFIDENCE = 0.9
_CONFIDENCE_OF_A_LOSS = 0.98


class Standing(enum.Enum):
    """What the rounds show of a setting, against a faster one."""

    TIE = enum.auto()
    SLOWER = enum.auto()
    UNDECIDED = enum.auto()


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
    row["throughput"] = _throughput(slices, first.workload.batch_size)
    cpu_seconds = sum(part.cpu_seconds for part in slices)
    wall_seconds = sum(part.wall_seconds for part in slices)
    row["cpu_per_wall"] = cpu_seconds / wall_seconds
    count = len(samples) * first.workload.batch_size
    row["cpu_ms_per_sample"] = 1000 * cpu_seconds / count
    row["peak_rss_bytes"] = max(part.rss or 0 for part in slices) or None
    row["pools"] = first.pools
    row["affinity"] = first.affinity
    row["worker_median_ms"] = [
        statistics.median(_samples_ms(one_round)) for one_round in rounds
    ]
    row["worker_throughput"] = [
        _throughput(one_round, first.workload.batch_size)
        for one_round in rounds
    ]
    row["samples_ms"] = samples
    row["probe_ms"] = [
        part.probe_ms for part in slices for _ in part.samples_ms
    ]


def _add_verdict(row: SettingRow, verdict: Verdict) -> None:
    row["output_error"] = verdict.agreement.output_error
    row["top1_agreement"] = verdict.agreement.top1_agreement
    row["file_bytes"] = verdict.file_bytes
    if verdict.samples:
        row["judged_samples"] = verdict.samples
    if verdict.agreement.problem:
        row["output_problem"] = verdict.agreement.problem
    if verdict.excluded:
        row["excluded"] = verdict.excluded


def row_of(trial: Trial) -> SettingRow:
    """A setting's row of the result. Its figures are None if it has none."""
    setting = trial.setting
    row: SettingRow = {
        "inter_op_threads": setting.inter_op_threads,
        "intra_op_threads": setting.intra_op_threads,
        "batch_size": setting.batch_size,
        "clients": setting.clients,
        "variant": setting.variant.value,
        "xla": setting.variant is Variant.XLA,
        "env": dict(setting.env),
        "median_ms": None,
        "p99_ms": None,
        "throughput": None,
        "cpu_per_wall": None,
        "cpu_ms_per_sample": None,
        "output_error": None,
        "top1_agreement": None,
        "file_bytes": None,
        "error": None,
        "tie": False,
        "undecided": False,
    }
    if trial.workers:
        row["batch_size"] = trial.workers[0].workload.batch_size
    if trial.verdict:
        _add_verdict(row, trial.verdict)
    rounds = [slices for slices in trial.rounds if slices]
    if trial.error or not rounds:
        row["error"] = trial.error or "not measured"
    else:
        _add_figures(row, trial.workers[0], rounds)
    return row


def _complexity(row: SettingRow, cores: float) -> tuple[bool, float, int]:
    inter = row["inter_op_threads"] or cores
    intra = row["intra_op_threads"] or cores
    variant = variant_of(row)
    threads = inter + intra + row["clients"]
    return variant.is_lossy, threads, list(Variant).index(variant)


class Goal(NamedTuple):
    """What makes a setting better than another."""

    by_throughput: bool = False  # or else by the median latency
    max_p99_ms: float | None = None

    def cost(self, row: SettingRow) -> float:
        return cost_of(row, self.by_throughput)

    def is_met(self, row: SettingRow) -> bool:
        """Was it measured, and within the limit if there is one?"""
        p99_ms = row["p99_ms"]
        return p99_ms is not None and p99_ms <= (self.max_p99_ms or math.inf)

    def admits(self, row: SettingRow) -> bool:
        """May it be recommended?"""
        return self.is_met(row) and "excluded" not in row

    def _cost_by_round(self, row: SettingRow) -> list[float]:
        if self.by_throughput:
            return [1 / speed for speed in row["worker_throughput"]]
        return row["worker_median_ms"]

    def slowdowns(self, row: SettingRow, other: SettingRow) -> list[float]:
        """How many times slower a row was than another, in each round."""
        pairs = zip(
            self._cost_by_round(row), self._cost_by_round(other), strict=False
        )
        return [cost / other_cost for cost, other_cost in pairs]

    def standing(self, row: SettingRow, faster: SettingRow) -> Standing:
        slowdowns = self.slowdowns(row, faster)
        in_the_table = self.cost(row) / self.cost(faster)
        is_other = variant_of(row) is not variant_of(faster)
        if is_other and in_the_table >= CLEARLY_SLOWER:
            return Standing.SLOWER
        if len(slowdowns) < 2:
            return Standing.UNDECIDED
        factor, noise = mean_ratio(slowdowns, _CONFIDENCE)
        if max(factor * noise, in_the_table) <= _WIDEST_TIE:
            return Standing.TIE
        factor, noise = mean_ratio(slowdowns, _CONFIDENCE_OF_A_LOSS)
        if factor / noise >= _LEAST_LOSS:
            return Standing.SLOWER
        return Standing.UNDECIDED

    def choose_best(
        self, rows: list[SettingRow], cores: float
    ) -> SettingRow | None:
        """The row with the fewest threads among the fastest and those that are
        shown to tie with it. Each row is marked with its standing."""
        candidates = [row for row in rows if self.admits(row)]
        if not candidates:
            return None
        fastest, *others = sorted(candidates, key=self.cost)
        ties = [fastest]
        for row in others:
            standing = self.standing(row, fastest)
            row["undecided"] = standing is Standing.UNDECIDED
            if standing is Standing.TIE:
                ties.append(row)
        for row in ties:
            row["tie"] = len(ties) > 1
        return min(ties, key=lambda row: _complexity(row, cores))

    def contenders(self, trials: list[Trial], cores: float) -> list[Trial]:
        """Those that are worth another round: not a variant that gives other
        answers, nor one that is clearly slower."""
        rows = [row_of(trial) for trial in trials]
        best = self.choose_best(rows, cores)

        def is_out(row: SettingRow) -> bool:
            if not best or not row["median_ms"]:
                return False
            is_slower = self.cost(row) >= CLEARLY_SLOWER * self.cost(best)
            is_other = variant_of(row) is not variant_of(best)
            return "excluded" in row or (is_other and is_slower)

        pairs = zip(trials, rows, strict=True)
        return [trial for trial, row in pairs if not is_out(row)]

    def _may_be_much_faster(self, row: SettingRow, best: SettingRow) -> bool:
        slowdowns = self.slowdowns(row, best)
        if len(slowdowns) < 2:
            return True
        factor, noise = mean_ratio(slowdowns, _CONFIDENCE)
        return noise / factor > _WIDEST_TIE

    def is_open(self, trials: list[Trial], cores: float) -> bool:
        """Could more rounds change the advice? On a busy machine there will be
        none."""
        rows = [row_of(trial) for trial in trials]
        best = self.choose_best(rows, cores)
        if not best or sweeps.disturbed_share(trials) > machine.BUSY_SHARE:
            return False
        return any(
            _complexity(row, cores) <= _complexity(best, cores)
            or self._may_be_much_faster(row, best)
            for row in rows
            if row["undecided"]
        )
