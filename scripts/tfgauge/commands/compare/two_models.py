"""Count two models as model_prof does, and time them in turns."""

import contextlib
import dataclasses
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from tfgauge import common
from tfgauge.base.errors import UserError
from tfgauge.base.statistics import Ratio, mean_ratio
from tfgauge.base.tensor_types import FREE
from tfgauge.commands.compare import verdicts
from tfgauge.commands.compare.figures import Figures, figures_of
from tfgauge.commands.compare.verdicts import Budget, MetricRow
from tfgauge.commands.profile import profiling
from tfgauge.core import timing
from tfgauge.core.backend import Backend, Job
from tfgauge.core.request import ParsedRequest
from tfgauge.core.samples import Samples
from tfgauge.core.timing import Runnable

# Time two models in turns, so that the machine's drift hits both alike.
#
# One session of a model can stay a few percent slower than another, depending
# on where in memory its tensors lie. So each round has fresh sessions, and the
# interval comes from how much the rounds differ.

CONFIDENCE = 0.99  # high, since the interval is looked at after every round
FEWEST_ROUNDS = 5

_MOST_ROUNDS = 60
_ROUND_SECONDS = 0.6
_FEWEST_PAIRS = 4  # of runs in a round

Starter = Callable[[], Runnable]


class Schedule(NamedTuple):
    warmup: int | None  # runs of each model before a round
    steps: int | None  # timed runs of each model in a round
    max_seconds: float  # after which no further round is started


class PairedTiming(NamedTuple):
    old_ms: float
    ratio: Ratio  # new over old
    rounds: int


def _one_round(
    starters: list[Starter], schedule: Schedule
) -> list[list[float]]:
    """The times of each one's runs. They take turns at going first."""
    with contextlib.ExitStack() as sessions:
        runners = [sessions.enter_context(start()) for start in starters]
        for runner in runners:
            runner.run()
            timing.repeat(runner.run, schedule.warmup, usual=2)
        return timing.in_turns(
            runners,
            schedule.steps,
            usual=sys.maxsize,
            seconds=_ROUND_SECONDS,
            fewest=_FEWEST_PAIRS,
        )


def time_both(
    old: Starter,
    new: Starter,
    schedule: Schedule,
    is_decided: Callable[[PairedTiming], bool],
) -> PairedTiming:
    """Rounds are added for as long as the verdict is open."""
    end = time.monotonic() + schedule.max_seconds
    medians_ms = []
    ratios: list[float] = []
    while True:
        if len(ratios) % 2:  # they take turns at being loaded first too
            new_ms, old_ms = _one_round([new, old], schedule)
        else:
            old_ms, new_ms = _one_round([old, new], schedule)
        ratios.append(timing.median_ratio(new_ms, old_ms))
        medians_ms.append(statistics.median(old_ms))
        if len(ratios) < FEWEST_ROUNDS:
            continue
        found = PairedTiming(
            statistics.median(medians_ms),
            mean_ratio(ratios, CONFIDENCE),
            len(ratios),
        )
        is_out_of_time = time.monotonic() > end or len(ratios) >= _MOST_ROUNDS
        if is_decided(found) or is_out_of_time:
            return found


class Side(NamedTuple):
    samples: Samples  # and their job
    figures: Figures
    warnings: list[str]  # of its count

    @property
    def job(self) -> Job:
        return self.samples.job


def count(
    asked: ParsedRequest,
    path: str,
    settings: profiling.Settings,
    samples_path: str | None = None,
    like: Job | None = None,
) -> Side:
    """Its inputs get their sizes from the samples, or from a job that it is to
    be `like`."""
    asked = dataclasses.replace(asked, path=path, is_for_several=True)
    model = common.load(asked)
    asked = model.own_part_of(asked)
    if like:
        asked = _with_shapes_of(like, model, asked)
    try:
        samples = Samples.plan(model, asked, samples_path)
        counted = profiling.count(samples.job, settings)
    except UserError as error:
        raise UserError(f"{path}: {error.cause}", error.advice) from None
    figures = figures_of(profiling.result_of(counted, settings))
    return Side(samples, figures, counted.table.warnings())


def _with_shapes_of(
    job: Job, model: Backend, asked: ParsedRequest
) -> ParsedRequest:
    shapes = {
        feed.name: str(
            [FREE if feed.batched else feed.shape[0], *feed.shape[1:]]
        )
        for feed in job.feeds
        if feed.shape
    }
    own = model.own_part_of(dataclasses.replace(asked, shapes=shapes)).shapes
    known = {n: text for n, text in own.items() if model.can_be_fed(n, asked)}
    return dataclasses.replace(asked, shapes=known | dict(asked.shapes))


def time_in_turns(
    old: Job, new: Job, budget: Budget | None, schedule: Schedule
) -> MetricRow:
    def is_decided(timing: PairedTiming) -> bool:
        verdict = verdicts.judge_pair(timing, budget)["verdict"]
        return verdict != verdicts.INCONCLUSIVE

    old = old.compiled() or old
    new = new.compiled() or new
    timing = time_both(old.start, new.start, schedule, is_decided)
    return verdicts.judge_pair(timing, budget)
