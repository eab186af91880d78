"""thread_bench's result, from the trials of a sweep or a search."""

import dataclasses
import math
from dataclasses import field

from tfgauge.base import machine
from tfgauge.base.errors import without_advice
from tfgauge.results.common_keys import new_result
from tfgauge.results.threads_keys import (
    SettingRow,
    ThreadsResult,
    setting_label,
)
from tfgauge.threads import ranking, sweeps, tuning
from tfgauge.threads.messages import Plan
from tfgauge.threads.sweeps import Trial

_NOTABLY_SLOWER = 1.1  # a tie with a wider gap than this gets a warning


@dataclasses.dataclass
class Trials:
    """All that has been measured so far, which Ctrl-C does not lose."""

    compared: list[Trial] = field(default_factory=list)
    searched: list[Trial] = field(default_factory=list)  # by --tune

    def measured(self) -> list[Trial]:
        every = self.compared + self.searched
        return [
            trial for trial in every if any(trial.rounds) and not trial.error
        ]


def _warnings_about(rows: list[SettingRow], cores: float) -> list[str]:
    found = []
    largest_pool = 0
    for row in rows:
        if row["error"]:
            cause = without_advice(row["error"])
            found.append(f"{setting_label(row)} failed: {cause}.")
        largest_pool = max(
            largest_pool, row["inter_op_threads"], row["intra_op_threads"]
        )
    if largest_pool > math.ceil(cores):
        found.append(
            f"A pool of {largest_pool} threads oversubscribes the {cores:g} "
            "usable core(s), so its threads wait for each other."
        )
    return found


def _speed_of(row: SettingRow, by_throughput: bool) -> str:
    if by_throughput:
        return f"{row['throughput']:,.2f} samples/s"
    return f"{row['median_ms']:.3f} ms"


def _warnings_about_tie(
    best: SettingRow, fastest: SettingRow, by_throughput: bool, is_tuned: bool
) -> list[str]:
    """Few or noisy runs can make a much slower setting tie with the fastest."""
    best_cost = ranking.cost_of(best, by_throughput)
    if best_cost <= _NOTABLY_SLOWER * ranking.cost_of(fastest, by_throughput):
        return []
    remedy = "Raise --steps or --seconds"
    if is_tuned:  # whose budget limits the final comparison too
        remedy += ", and --budget"
    return [
        f"The recommended setting ({setting_label(best)}) measured "
        f"{_speed_of(best, by_throughput)}, against "
        f"{_speed_of(fastest, by_throughput)} for the fastest "
        f"({setting_label(fastest)}). They tie only because the runs are too "
        f"few or too noisy to tell them apart. {remedy}."
    ]


def _gain_over_default(
    winner: SettingRow, default: SettingRow, by_throughput: bool
) -> float | None:
    """How many times as fast the winner is; None if that is only noise."""
    slowdown = ranking.slowdown(default, winner, by_throughput)
    if slowdown.is_tie or slowdown.factor <= 1:
        return None
    return slowdown.factor


def _searched_rows(
    trials: Trials, max_p99_ms: float | None
) -> list[SettingRow]:
    """One for each setting that the search looked at, best first."""
    rows = [ranking.row_of(trial) for trial in sweeps.merged(trials.searched)]
    for row in rows:
        row["searched"] = True
    return sorted(rows, key=lambda row: tuning.search_cost(row, max_p99_ms))


def make_result(
    plan: Plan, trials: Trials, is_tuned: bool, max_p99_ms: float | None
) -> ThreadsResult:
    """The result, from whatever has been measured."""
    compared = [ranking.row_of(trial) for trial in trials.compared]
    searched = _searched_rows(trials, max_p99_ms)
    candidates = compared or searched  # the search may have been interrupted
    workloads = {
        (row["batch_size"], row["clients"])
        for row in compared
        if not row["error"]
    }
    by_throughput = bool(max_p99_ms) or len(workloads) > 1
    cores = machine.usable_cores(plan.pinned_cores)
    best = ranking.choose_best(candidates, by_throughput, max_p99_ms, cores)

    answers = [
        ready
        for trial in trials.compared + trials.searched
        for ready in trial.workers
    ]
    notes = [warning for ready in answers for warning in ready.warnings]
    notes += _warnings_about(candidates, cores)
    fastest = ranking.fastest_row(candidates, by_throughput, max_p99_ms)
    if best and fastest:
        notes += _warnings_about_tie(best, fastest, by_throughput, is_tuned)
    result: ThreadsResult = {
        **new_result("thread_bench", answers[0].model_path, notes),
        **answers[0].computation,
        "machine": answers[0].machine,  # as a worker saw it
        "cpu_num": plan.cpu_devices,
        "tuned": is_tuned,
        "max_p99_ms": max_p99_ms,
        "objective": "throughput" if by_throughput else "latency",
        "best": best,
        "results": compared + searched,
    }
    if is_tuned and len(compared) == 2:
        winner, default = compared
        if best is winner and not default["error"]:
            result["gain_over_default"] = _gain_over_default(
                winner, default, by_throughput
            )
    return result
