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
    loads = {
        (r["batch_size"], r["clients"]) for r in compared if not r["error"]
    }
    by_throughput = bool(max_p99_ms) or len(loads) > 1
    cores = machine.usable_cores(plan.pinned_cores)
    best = ranking.choose_best(candidates, by_throughput, max_p99_ms, cores)

    answers = [
        ready
        for trial in trials.compared + trials.searched
        for ready in trial.workers
    ]
    notes = [warning for ready in answers for warning in ready.warnings]
    notes += _warnings_about(candidates, cores)
    result: ThreadsResult = {
        **new_result("thread_bench", answers[0].model_path, notes),
        **answers[0].computation,
        "machine": answers[0].machine,  # which has imported TensorFlow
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
            gain, is_tie = ranking.slowdown(default, winner, by_throughput)
            result["gain_over_default"] = (
                gain if gain > 1 and not is_tie else None
            )
    return result
