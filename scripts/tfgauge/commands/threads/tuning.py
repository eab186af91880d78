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
from tfgauge.commands.threads.variants import Variants
from tfgauge.commands.threads.workers import Ready, Setting
from tfgauge.core import timing
from tfgauge.core.result_keys import SettingRow, Variant

_SCOUTING = Allowance(runs=3, seconds=0.1)
_ONE_LOOK = Allowance(runs=100, seconds=0.3)
_MEASURING_SHARE = 0.95  # of the budget; the command must also start and end
_SEARCH_SHARE = 0.6  # of the time that is left after scouting
_SHORTEST_SECONDS = 3  # to search and compare in, if scouting used the budget
# A look has too few runs to show the p99, so the winner may yet miss the limit.
# Its reserve is a setting that kept within this share of the limit.
_SAFE_SHARE = 0.7
_COST_OF_A_CALL_MS = 1  # into a session, at the most


def search_cost(row: SettingRow, goal: Goal) -> float:
    """What the search lowers. Over the limit costs more than any within it."""
    if "excluded" in row:
        return math.inf
    if goal.max_p99_ms and not goal.is_met(row):
        return 1e9 * (row["p99_ms"] or math.inf)
    return goal.cost(row)


class Tuner:
    """Each trial joins `searched` before it runs, so Ctrl-C loses none."""

    def __init__(
        self, variants: Variants, searched: list[Trial], budget_seconds: float
    ) -> None:
        self.sweeper = Sweeper(variants)
        self.searched = searched
        self.end = time.monotonic() + _MEASURING_SHARE * budget_seconds
        self.is_cut_short = False  # the search is, by the budget
        self.look_seconds = 0.0  # what one look at one setting takes

    def _without_deadline(self, trials: list[Trial], each: Allowance) -> None:
        patience = machine.Patience(seconds=0)
        Sweeper(self.sweeper.variants, patience=patience).one_round(
            trials, each
        )
        self.end = max(self.end, time.monotonic() + _SHORTEST_SECONDS)

    def scout(self, axes: Axes) -> Ready:
        """Run the model a little, with TensorFlow's own choice of threads.
        Without this there is no result, so it has no deadline."""
        batch_size = min(axes.batch_size, default=None)
        trial = Trial(Setting(batch_size=batch_size, env=axes.env[0]))
        self.searched.append(trial)
        self._without_deadline([trial], _SCOUTING)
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
        return ready

    def _first_looks(self, axes: Axes) -> dict[Variant, SettingRow]:
        """Each variant that runs, on the fewest threads and the least work."""
        trials = []
        for own in map(axes.of_variant, axes.variants):
            least = tuple(min(axis) for axis in own.as_grid())
            trials.append(Trial(own.setting_at(least)))
        self.searched += trials
        self.sweeper.variants.prepare(trial.setting for trial in trials)
        self._without_deadline(trials, _ONE_LOOK)
        return {
            trial.setting.variant: ranking.row_of(trial)
            for trial in trials
            if not trial.error
        }

    def _worth_searching(
        self, axes: Axes
    ) -> tuple[list[Variant], Variant | None]:
        """The variants that may win, and the fastest of those that may not."""
        if len(axes.variants) == 1:
            return axes.variants, None
        rows = self._first_looks(axes)
        ms = {
            variant: row["median_ms"] or math.inf
            for variant, row in rows.items()
        }
        fastest_first = sorted(ms, key=lambda variant: ms[variant])
        excluded = [each for each in fastest_first if "excluded" in rows[each]]
        admitted = [
            each
            for each in fastest_first
            if each not in excluded and not each.is_of_keras
        ]
        if not admitted:
            return [Variant.GRAPH], None
        limit = ranking.CLEARLY_SLOWER * ms[admitted[0]]
        if len(axes.batch_size) > 1:  # a call's own cost is then shared out
            limit += _COST_OF_A_CALL_MS
        kept = [each for each in admitted if ms[each] < limit]
        if len(axes.batch_size) > 1 and Variant.GRAPH not in kept:
            kept.append(Variant.GRAPH)  # whose loops cost much the same for any
        is_faster = excluded and ms[excluded[0]] < ms[admitted[0]]
        return kept, excluded[0] if is_faster else None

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

    def _search(self, axes: Axes, goal: Goal, seconds: float) -> Setting:
        self.sweeper.deadline = time.monotonic() + seconds
        with console.progress("Searching", seconds) as advance:
            best, is_cut_short = grid_search.search(
                axes.as_grid(),
                measure=functools.partial(self._look_at, axes, goal, advance),
                has_time=lambda: self.sweeper.seconds_left > 0,
                growing=WORKLOAD_AXES,
                start=axes.first_point(),
            )
        self.is_cut_short |= is_cut_short
        self.sweeper.deadline = self.end
        return axes.setting_at(best)

    def _costs(self, goal: Goal) -> dict[Setting, float]:
        """Of all that were looked at and may be recommended, but the scout."""
        costs = {
            trial.setting: search_cost(ranking.row_of(trial), goal)
            for trial in sweeps.merged(self.searched[1:])
            if trial.slices and not trial.setting.variant.is_of_keras
        }
        return {each: cost for each, cost in costs.items() if cost < math.inf}

    def _reserve(self, winner: Setting, goal: Goal) -> Setting:
        """The best setting besides the winner, safely within any limit."""
        if goal.max_p99_ms:
            goal = goal._replace(max_p99_ms=_SAFE_SHARE * goal.max_p99_ms)
        costs = self._costs(goal)
        costs.pop(winner, None)
        return min(costs, key=lambda setting: costs[setting], default=winner)

    def finalists(self, axes: Axes, goal: Goal) -> list[Trial]:
        """Each variant's winner, a reserve, the lossy variant that would be
        faster, and last the graph with the default threads."""
        variants, lossy = self._worth_searching(axes)
        end = time.monotonic() + _SEARCH_SHARE * (self.end - time.monotonic())
        winners = []
        for done, variant in enumerate(variants):
            seconds = (end - time.monotonic()) / (len(variants) - done)
            winners.append(
                self._search(axes.of_variant(variant), goal, seconds)
            )
        costs = self._costs(goal)
        winner = min(winners, key=lambda each: costs.get(each, math.inf))
        rivals = dict.fromkeys([*winners, self._reserve(winner, goal)])
        if lossy:
            inter = 1 if lossy.is_lite else winner.inter_op_threads
            other = dataclasses.replace(
                winner, variant=lossy, inter_op_threads=inter
            )
            rivals[other] = None
        threads = 0 if self.sweeper.plan.has_two_pools else 1
        default = dataclasses.replace(
            winner,
            inter_op_threads=threads,
            intra_op_threads=threads,
            variant=Variant.GRAPH,
        )
        rivals.pop(default, None)
        return [Trial(setting) for setting in [*rivals, default]]
