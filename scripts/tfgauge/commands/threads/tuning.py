"""--tune: search for the best setting within a budget of time."""

import dataclasses
import functools
import math
import time

from tfgauge.base import console, machine
from tfgauge.base.console import Advance
from tfgauge.base.errors import UserError
from tfgauge.commands.threads import grid_search, ranking, sweeps
from tfgauge.commands.threads.grid import WORKLOAD_AXES, Axes
from tfgauge.commands.threads.grid_search import Point
from tfgauge.commands.threads.ranking import Goal
from tfgauge.commands.threads.sweeps import Allowance, Sweeper, Trial
from tfgauge.commands.threads.workers import Plan, Ready, Setting
from tfgauge.core import timing
from tfgauge.core.result_keys import SettingRow

_SCOUTING = Allowance(runs=3, seconds=0.1)
_ONE_LOOK = Allowance(runs=100, seconds=0.3)
_MEASURING_SHARE = 0.95  # of the budget; the command must also start and end
_SEARCH_SHARE = 0.6  # of the time that is left after scouting
_SHORTEST_SECONDS = 3  # to search and compare in, if scouting used the budget
# A look has too few runs to show the p99, so the winner may yet miss the limit.
# Its reserve is a setting that kept within this share of the limit.
_SAFE_SHARE = 0.7


def search_cost(row: SettingRow, goal: Goal) -> float:
    """What the search lowers. Over the limit costs more than any within it."""
    if goal.max_p99_ms and not goal.is_met(row):
        return 1e9 * (row["p99_ms"] or math.inf)
    return goal.cost(row)


class Tuner:
    """Each trial joins `searched` before it runs, so Ctrl-C loses none."""

    def __init__(
        self, plan: Plan, searched: list[Trial], budget_seconds: float
    ) -> None:
        self.sweeper = Sweeper(plan)
        self.searched = searched
        self.end = time.monotonic() + _MEASURING_SHARE * budget_seconds
        self.is_cut_short = False  # the search is, by the budget
        self.look_seconds = 0.0  # what one look at one setting takes

    def scout(self, axes: Axes) -> Ready:
        """Run the model a little, with TensorFlow's own choice of threads.
        Without this there is no result, so it has no deadline."""
        batch_size = min(axes.batch_size, default=None)
        trial = Trial(Setting(batch_size=batch_size, env=axes.env[0]))
        self.searched.append(trial)
        scout = Sweeper(self.sweeper.plan, patience=machine.Patience(seconds=0))
        scout.one_round([trial], _SCOUTING)
        if trial.error:
            raise UserError(trial.error)
        ready = trial.workers[0]
        # A worker starts, loads, warms up, and is timed for at least four runs.
        start_seconds = 0.1
        runs = timing.USUAL_WARMUP + 4
        working_ms = ready.load_ms + ready.first_run_ms + runs * ready.run_ms
        self.look_seconds = (
            start_seconds + _ONE_LOOK.seconds + working_ms / 1000
        )
        self.end = max(self.end, time.monotonic() + _SHORTEST_SECONDS)
        return ready

    def _look_at(
        self, axes: Axes, goal: Goal, advance: Advance, points: list[Point]
    ) -> list[float]:
        """Each point's cost; infinity where no time is left to measure it."""
        count = max(2, int(self.sweeper.seconds_left / self.look_seconds))
        trials = [Trial(axes.setting_at(point)) for point in points[:count]]
        self.searched += trials
        self.sweeper.one_round(
            trials, _ONE_LOOK, lambda looks: advance(looks * self.look_seconds)
        )
        costs = [search_cost(ranking.row_of(trial), goal) for trial in trials]
        return costs + [math.inf] * (len(points) - len(trials))

    def _search(self, axes: Axes, goal: Goal) -> Setting:
        seconds = _SEARCH_SHARE * (self.end - time.monotonic())
        self.sweeper.deadline = time.monotonic() + seconds
        with console.progress("Searching", seconds) as advance:
            best, self.is_cut_short = grid_search.search(
                axes.as_grid(),
                measure=functools.partial(self._look_at, axes, goal, advance),
                has_time=lambda: self.sweeper.seconds_left > 0,
                growing=WORKLOAD_AXES,
                start=axes.first_point(),
            )
        self.sweeper.deadline = self.end
        return axes.setting_at(best)

    def _reserve(self, winner: Setting, goal: Goal) -> Setting:
        """The best setting besides the winner, safely within any limit."""
        if goal.max_p99_ms:
            goal = goal._replace(max_p99_ms=_SAFE_SHARE * goal.max_p99_ms)
        costs = {
            trial.setting: search_cost(ranking.row_of(trial), goal)
            for trial in sweeps.merged(self.searched[1:])  # not the scout
            if trial.setting != winner and trial.slices
        }
        return min(costs, key=lambda setting: costs[setting], default=winner)

    def finalists(self, axes: Axes, goal: Goal) -> list[Trial]:
        """The search's winner, its reserve, and last the default threads."""
        winner = self._search(axes, goal)
        threads = 0 if self.sweeper.plan.has_two_pools else 1
        default = dataclasses.replace(
            winner,
            inter_op_threads=threads,
            intra_op_threads=threads,
            xla=False,
        )
        rivals = dict.fromkeys([winner, self._reserve(winner, goal)])
        rivals.pop(default, None)
        return [Trial(setting) for setting in [*rivals, default]]
