"""Measure thread settings against each other.

Each round starts a fresh worker for every setting, and runs them one at a
time in short slices. So all settings share a round's drift, and the bias of
any one process shows as noise between the rounds. Slices that other work
disturbed are measured again.
"""

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

from tfgauge.base import console, machine
from tfgauge.base.console import Advance
from tfgauge.commands.threads.variants import Variants, Verdict
from tfgauge.commands.threads.workers import (
    Failed,
    OutOfTime,
    Plan,
    Ready,
    Setting,
    Slice,
    Worker,
)

ROUNDS = 5

# An open comparison goes on this long, or twice as long as its first rounds.
_MORE_SECONDS = 30
# Variants mostly differ by far more than threads, and took long to convert.
_ROUNDS_OF_VARIANTS = 3
_MORE_SECONDS_OF_VARIANTS = 20

_LONGEST_SLICE_MS = 50
_FEWEST_SLICES = 4  # in a round, so that the settings do take turns

_WORKERS_IN_UNKNOWN_MEMORY = 4


@dataclasses.dataclass(eq=False)
class Trial:
    """What has been measured of one setting."""

    setting: Setting
    workers: list[Ready] = field(default_factory=list)  # one for each round
    rounds: list[list[Slice]] = field(default_factory=list)
    verdict: Verdict | None = None  # on its answers
    error: str = ""

    @property
    def slices(self) -> list[Slice]:
        return [part for slices in self.rounds for part in slices]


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
    runs = 0 if trial.error else _next_slice_runs(trial, worker, allowance)
    if not runs:
        return False
    try:
        trial.rounds[-1].append(worker.time_slice(runs))
    except Failed as error:
        trial.error = str(error)
        return False
    return True


def _cpu_seconds(running: dict[Trial, Worker]) -> float:
    """What this process and its workers have used so far."""
    workers = sum(worker.process_seconds for worker in running.values())
    return time.process_time() + workers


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


def runs_by_round(runs: int, rounds: int) -> list[int]:
    """The runs, split evenly. A round that would get none is left out."""
    shares = [(runs + i) // rounds for i in range(rounds)]
    return [share for share in shares if share]


@dataclasses.dataclass
class Sweeper:
    """Measures trials, and stops in mid-run at its deadline."""

    variants: Variants
    deadline: float = math.inf  # by time.monotonic()
    patience: machine.Patience = field(default_factory=machine.Patience)

    @property
    def plan(self) -> Plan:
        return self.variants.plan

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def _start(self, trials: list[Trial], running: dict[Trial, Worker]) -> None:
        """Add a worker for each trial to `running`, unless it fails."""
        for trial in trials:
            try:
                plan = self.variants.plan_for(trial.setting)
                running[trial] = Worker(plan, trial.setting, self.deadline)
            except Failed as error:
                trial.error = str(error)
        for trial in trials:
            if trial.error:
                continue
            try:
                ready = running[trial].wait_until_ready()
                trial.verdict = self.variants.verdict(running[trial])
                trial.workers.append(ready)
                trial.rounds.append([])
            except Failed as error:
                trial.error = str(error)
                running.pop(trial).close()

    def _one_window(
        self, running: dict[Trial, Worker], allowance: Allowance
    ) -> bool:
        """Take turns for long enough to tell whether the machine is busy.
        False if no trial wanted a turn."""
        cores = self.plan.pinned_cores or machine.affinity()
        window = machine.Window(_cpu_seconds(running), cores)
        turns: list[tuple[Trial, Slice]] = []
        waiting = list(running)
        while waiting and window.seconds < machine.WINDOW_SECONDS:
            # Whichever has had the fewest turns. The order among those
            # alternates, so that none always follows the same one.
            fewest = min(len(trial.rounds[-1]) for trial in waiting)
            due = [each for each in waiting if len(each.rounds[-1]) == fewest]
            trial = due[-1] if fewest % 2 else due[0]
            if _take_turn(trial, running[trial], allowance):
                turns.append((trial, trial.rounds[-1][-1]))
            else:
                waiting.remove(trial)
        if not turns:
            return False

        usable = machine.usable_cores(cores)
        needed = max(trial.setting.most_cores(usable) for trial, _ in turns)
        was_busy = window.was_busy(_cpu_seconds(running), needed)
        wants_again = self.patience.wants_again(window, was_busy)
        for trial, part in turns:
            part.is_disturbed = was_busy
            if wants_again:
                trial.rounds[-1].remove(part)
        return True

    def one_round(
        self,
        trials: list[Trial],
        allowance: Allowance,
        advance: Advance = console.no_progress,
    ) -> None:
        """Time each trial in a new worker, in groups that fit in memory.

        Starting a trial, and timing it, each advance the bar by a half.
        """
        todo = [trial for trial in trials if not trial.error]
        while todo and self.seconds_left > 0:
            running: dict[Trial, Worker] = {}
            try:
                while todo and (count := _workers_to_start(todo, running)):
                    starting = todo[:count]
                    todo = todo[count:]
                    self._start(starting, running)
                    advance(len(starting) / 2)
                while self._one_window(running, allowance):
                    pass
                advance(len(running) / 2)
            except OutOfTime:
                return
            finally:
                for worker in running.values():  # all at once, which is quicker
                    worker.process.kill()
                for worker in running.values():
                    worker.close()

    def compare(
        self,
        trials: list[Trial],
        allowance: Allowance,
        contenders: Callable[[], list[Trial]],
        wants_more: Callable[[], bool],
    ) -> None:
        """Share each setting's allowance among its rounds, and measure the
        contenders in each. Then add rounds for as long as they are wanted,
        within reason."""
        rounds = _ROUNDS_OF_VARIANTS if self.variants.compares else ROUNDS
        shares = runs_by_round(allowance.runs, rounds if len(trials) > 1 else 1)
        seconds = allowance.seconds / len(shares)
        total = len(shares) * len(trials)
        with console.progress("Measuring", total) as advance:
            for runs in shares:
                start = time.monotonic()
                timed = contenders()
                self.one_round(timed, Allowance(runs, seconds), advance)
                advance(len(trials) - len(timed))

        round_seconds = time.monotonic() - start
        more_seconds = max(_MORE_SECONDS, 2 * len(shares) * round_seconds)
        if self.variants.compares:
            more_seconds = _MORE_SECONDS_OF_VARIANTS
        more_seconds = min(more_seconds, self.seconds_left - round_seconds)
        end = time.monotonic() + more_seconds
        with console.progress("Too close to call", more_seconds) as advance:
            while time.monotonic() < end and wants_more():
                self.one_round(contenders(), Allowance(shares[-1], seconds))
                advance(round_seconds)


def disturbed_share(trials: list[Trial]) -> float:
    """How much of what was measured was disturbed by other work."""
    slices = [part for trial in trials for part in trial.slices]
    return sum(part.is_disturbed for part in slices) / max(1, len(slices))


def merged(trials: list[Trial]) -> list[Trial]:
    """One trial for each setting, with all that was measured of it."""
    by_setting: dict[Setting, Trial] = {}
    for trial in trials:
        whole = by_setting.setdefault(trial.setting, Trial(trial.setting))
        whole.workers += trial.workers
        whole.rounds += trial.rounds
        whole.verdict = whole.verdict or trial.verdict
        whole.error = whole.error or trial.error
    return list(by_setting.values())
