"""thread_bench's result, from the trials of a sweep or a search."""

import dataclasses
import math
import statistics
from dataclasses import field

from tfgauge.base import machine
from tfgauge.base.errors import how_many, without_advice
from tfgauge.commands.threads import ranking, sweeps, tuning
from tfgauge.commands.threads.ranking import Goal, Standing
from tfgauge.commands.threads.sweeps import Trial
from tfgauge.commands.threads.variants import Variants
from tfgauge.core.result_keys import (
    SettingRow,
    ThreadsResult,
    Variant,
    setting_label,
    variant_of,
)
from tfgauge.core.results import new_result


@dataclasses.dataclass
class Trials:
    """All that has been measured so far, which Ctrl-C does not lose."""

    compared: list[Trial] = field(default_factory=list)
    searched: list[Trial] = field(default_factory=list)  # by --tune
    is_cut_short: bool = False  # that search, while the workload still grew

    def measured(self) -> list[Trial]:
        every = self.compared + self.searched
        return [trial for trial in every if trial.slices and not trial.error]


def _warnings_about(rows: list[SettingRow], cores: float) -> list[str]:
    found = []
    largest_pool = 0
    for row in rows:
        if row["error"] and variant_of(row) is Variant.GRAPH:
            cause = without_advice(row["error"])
            found.append(f"{setting_label(row)} failed: {cause}.")
        largest_pool = max(
            largest_pool, row["inter_op_threads"], row["intra_op_threads"]
        )
    if largest_pool > math.ceil(cores):
        found.append(
            f"A pool of {largest_pool} threads oversubscribes the "
            f"{how_many(cores, 'usable core')}, so its threads wait for each "
            "other."
        )
    return found


def _gain_over_default(
    best: SettingRow, default: SettingRow, goal: Goal
) -> float | None:
    """How many times as fast the best is; None if that is not shown."""
    if default["error"] or goal.standing(default, best) is not Standing.SLOWER:
        return None
    return statistics.geometric_mean(goal.slowdowns(default, best))


def _searched_rows(trials: Trials, goal: Goal) -> list[SettingRow]:
    """One for each setting that the search looked at, best first."""
    rows = [
        ranking.row_of(trial)
        for trial in sweeps.merged(trials.searched)
        if trial.slices or trial.error
    ]
    for row in rows:
        row["searched"] = True
    return sorted(rows, key=lambda row: tuning.search_cost(row, goal))


def make_result(
    variants: Variants, trials: Trials, goal: Goal
) -> ThreadsResult:
    """The result, from whatever has been measured."""
    plan = variants.plan
    searched = _searched_rows(trials, goal)
    compared = [ranking.row_of(trial) for trial in trials.compared]
    is_whole = all(trial.slices or trial.error for trial in trials.compared)
    if searched and not is_whole:  # the budget or Ctrl-C cut it short
        compared = []
    candidates = compared or searched
    cores = machine.usable_cores(plan.pinned_cores)
    best = goal.choose_best(candidates, cores)

    answers = [
        ready
        for trial in trials.compared + trials.searched
        for ready in trial.workers
    ]
    workload = answers[0].workload
    notes = [
        warning
        for ready in answers
        for warning in ready.workload.warnings + ready.warnings
    ]
    notes += variants.warnings
    notes += _warnings_about(candidates, cores)
    disturbed = max(
        sweeps.disturbed_share(trials.compared),
        sweeps.disturbed_share(trials.searched),
    )
    is_busy = disturbed > machine.BUSY_SHARE
    if is_busy:
        notes.append(
            f"The machine was busy: other work disturbed {disturbed:.0%} of "
            "the measurements, so the times are too high."
        )
    result: ThreadsResult = {
        **new_result("thread_bench", workload.path, notes),
        **workload.computation,
        "machine": answers[0].machine,  # as a worker saw it
        "cpu_num": plan.asked.cpu_devices,
        "tuned": bool(searched),
        "max_p99_ms": goal.max_p99_ms,
        "objective": "throughput" if goal.by_throughput else "latency",
        "busy": is_busy,
        "best": best,
        "results": compared + searched,
    }
    if variants.compares:
        result["max_error"] = variants.max_error
        result["samples"] = plan.samples
    if "runtime" in result:  # the model as it is given is no graph
        for row in result["results"]:
            row["variant"] = Variant.TFLITE.value
    if trials.is_cut_short:
        result["cut_short"] = True
    if best and searched and compared and not is_busy:
        default = compared[-1]
        result["gain_over_default"] = _gain_over_default(best, default, goal)
    return result
