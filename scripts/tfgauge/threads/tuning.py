"""--tune: search for the best setting within a budget of time."""

import functools
import math
import time

from tfgauge.base import console
from tfgauge.base.console import Advance
from tfgauge.base.errors import UserError
from tfgauge.results.threads_keys import SettingRow
from tfgauge.run import timing
from tfgauge.threads import grid_search, ranking, sweeps
from tfgauge.threads.axes import Axes
from tfgauge.threads.grid_search import Point
from tfgauge.threads.messages import Plan, Ready, Setting
from tfgauge.threads.sweeps import Allowance, Trial

_SCOUTING = Allowance(runs=3, seconds=0.1)
_ONE_LOOK = Allowance(runs=100, seconds=0.3)


def search_cost(row: SettingRow, max_p99_ms: float | None) -> float:
    """What the search lowers. Over the limit costs more than any within it."""
    if max_p99_ms and not ranking.meets_limit(row, max_p99_ms):
        return 1e9 * (row["p99_ms"] or math.inf)
    return ranking.cost_of(row, by_throughput=bool(max_p99_ms))


class Tuner:
    """Each trial joins `searched` before it runs, so Ctrl-C loses none."""

    def __init__(
        self,
        plan: Plan,
        searched: list[Trial],
        budget_seconds: float,
        max_p99_ms: float | None,
    ) -> None:
        self.plan = plan
        self.searched = searched
        self.max_p99_ms = max_p99_ms
        self.budget_seconds = budget_seconds
        self.start = time.monotonic()
        self.look_seconds = 0.0  # what one look at one setting takes

    def scout(self, axes: Axes) -> Ready:
        """Run the model a little, with TensorFlow's own choice of threads."""
        batch_size = axes.batch_size[0] if axes.batch_size else None
        trial = Trial(Setting(batch_size=batch_size, env=axes.env[0]))
        self.searched.append(trial)
        sweeps.one_round(self.plan, [trial], _SCOUTING)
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

    def _look_at(
        self, axes: Axes, end: float, advance: Advance, points: list[Point]
    ) -> list[float]:
        """Each point's cost; infinity where no time is left to measure it."""
        count = max(2, int((end - time.monotonic()) / self.look_seconds))
        trials = [Trial(axes.setting_at(point)) for point in points[:count]]
        self.searched += trials
        sweeps.one_round(
            self.plan,
            trials,
            _ONE_LOOK,
            lambda looks: advance(looks * self.look_seconds),
        )
        rows = [ranking.row_of(trial) for trial in trials]
        costs = [search_cost(row, self.max_p99_ms) for row in rows]
        return costs + [math.inf] * (len(points) - len(trials))

    def search(self, axes: Axes) -> Setting:
        """The best setting. Time is left to compare it with the default."""
        final_comparison = 2 * sweeps.ROUNDS * self.look_seconds
        seconds = max(
            self.budget_seconds / 2,
            0.9 * self.budget_seconds - final_comparison,
        )
        end = self.start + seconds
        with console.progress("Searching", seconds) as advance:
            measure = functools.partial(self._look_at, axes, end, advance)
            best = grid_search.search(
                axes.as_grid(), measure, lambda: time.monotonic() < end
            )
        return axes.setting_at(best)
