"""Measure thread settings against each other.

Each round starts a fresh worker for every setting, and runs them one at a
time in short slices. So all settings share a round's drift, and the bias of
any one process shows as noise between the rounds.
"""

import dataclasses
import math
from dataclasses import field
from typing import NamedTuple

from tfgauge.base import console, machine
from tfgauge.base.console import Advance
from tfgauge.threads.messages import Failed, Plan, Ready, Setting, Slice
from tfgauge.threads.workers import Worker

ROUNDS = 5

_LONGEST_SLICE_MS = 50
_FEWEST_SLICES = 4  # in a round, so that the settings do take turns

_WORKERS_IN_UNKNOWN_MEMORY = 4


@dataclasses.dataclass(eq=False)
class Trial:
    """What has been measured of one setting."""

    setting: Setting
    workers: list[Ready] = field(default_factory=list)  # one for each round
    rounds: list[list[Slice]] = field(default_factory=list)
    error: str = ""


class Allowance(NamedTuple):
    """How long a setting is timed: until either of the two runs out."""

    runs: int  # by each client
    seconds: float


def _next_slice_runs(trial: Trial, worker: Worker, allowance: Allowance) -> int:
    """How many runs the next slice has; 0 when the round's share is done."""
    slices = trial.rounds[-1]
    clients = trial.setting.clients
    done = sum(len(part.samples_ms) for part in slices) // clients
    spent_seconds = sum(part.wall_seconds for part in slices)
    is_out_of_time = bool(slices) and spent_seconds >= allowance.seconds
    if done >= allowance.runs or is_out_of_time:
        return 0
    run_ms = worker.ready.run_ms * clients
    if done:
        run_ms = 1000 * spent_seconds / done
    slice_ms = min(_LONGEST_SLICE_MS, 1000 * allowance.seconds / _FEWEST_SLICES)
    most_runs = min(
        int(slice_ms / run_ms),
        allowance.runs - done,
        math.ceil(allowance.runs / _FEWEST_SLICES),
    )
    return max(1, most_runs)


def _take_turn(trial: Trial, worker: Worker, allowance: Allowance) -> bool:
    """Time one more slice. False if the trial has had its share, or failed."""
    runs = _next_slice_runs(trial, worker, allowance)
    if not runs:
        return False
    try:
        trial.rounds[-1].append(worker.time_slice(runs))
    except Failed as error:
        trial.error = str(error)
        return False
    return True


def _interleave(running: dict[Trial, Worker], allowance: Allowance) -> None:
    trials = list(running)
    while trials:
        unfinished = []
        for trial in trials:
            if _take_turn(trial, running[trial], allowance):
                unfinished.append(trial)
        # The order alternates, so that none always follows the same one.
        trials = list(reversed(unfinished))


def _workers_to_start(todo: list[Trial], running: dict[Trial, Worker]) -> int:
    """How many to start now; 0 if memory is too short for more."""
    sizes = [
        trial.workers[0].rss or 0
        for trial in [*running, *todo]
        if trial.workers
    ]
    free = machine.free_memory()
    if free is None:
        fitting = _WORKERS_IN_UNKNOWN_MEMORY - len(running)
    else:  # room for twice its size, since a worker grows as it runs
        fitting = free // max(1, 2 * max(sizes, default=0))
    # A setting's first worker loads alone, since its load time is reported.
    at_once = 1
    if all(trial.workers for trial in todo):
        at_once = max(1, int(machine.usable_cores()))
    count = min(fitting, at_once)
    if not running:  # one must run, however little memory there is
        return max(1, count)
    return count


def _start(
    plan: Plan, trials: list[Trial], running: dict[Trial, Worker]
) -> None:
    """Add a worker for each of these trials to `running`, unless it fails."""
    for trial in trials:
        running[trial] = Worker(plan, trial.setting)
    for trial in trials:
        try:
            trial.workers.append(running[trial].wait_until_ready())
            trial.rounds.append([])
        except Failed as error:
            trial.error = str(error)
            del running[trial]


def one_round(
    plan: Plan,
    trials: list[Trial],
    allowance: Allowance,
    advance: Advance = console.no_progress,
) -> None:
    """Time each trial in a new worker, in groups that fit in memory.

    Starting a trial, and timing it, each advance the bar by a half.
    """
    todo = [trial for trial in trials if not trial.error]
    while todo:
        running: dict[Trial, Worker] = {}
        try:
            while todo and (count := _workers_to_start(todo, running)):
                starting = todo[:count]
                todo = todo[count:]
                _start(plan, starting, running)
                advance(len(starting) / 2)
            _interleave(running, allowance)
            advance(len(running) / 2)
        finally:
            for worker in running.values():  # all at once, which is quicker
                worker.process.kill()
            for worker in running.values():
                worker.close()


def runs_by_round(runs: int, rounds: int) -> list[int]:
    """The runs, split evenly. A round that would get none is left out."""
    shares = [(runs + i) // rounds for i in range(rounds)]
    return [share for share in shares if share]


def compare(plan: Plan, trials: list[Trial], allowance: Allowance) -> None:
    """Share each setting's allowance among its rounds, and measure them."""
    shares = runs_by_round(allowance.runs, ROUNDS if len(trials) > 1 else 1)
    seconds = allowance.seconds / len(shares)
    with console.progress("Measuring", len(shares) * len(trials)) as advance:
        for runs in shares:
            one_round(plan, trials, Allowance(runs, seconds), advance)


def merged(trials: list[Trial]) -> list[Trial]:
    """One trial for each setting, with all that was measured of it."""
    by_setting: dict[Setting, Trial] = {}
    for trial in trials:
        whole = by_setting.setdefault(trial.setting, Trial(trial.setting))
        whole.workers += trial.workers
        whole.rounds += trial.rounds
        whole.error = whole.error or trial.error
    return list(by_setting.values())
