"""Count two models as model_prof does, and time them in turns."""

import dataclasses
from typing import NamedTuple

from tfgauge import common, profiling
from tfgauge.base.errors import UserError
from tfgauge.compare import interleaving, verdicts
from tfgauge.compare.budgets import Budget
from tfgauge.compare.figures import Figures, figures_of
from tfgauge.compare.interleaving import PairedTiming, Schedule
from tfgauge.compare.verdicts import MetricRow
from tfgauge.core.backend import Job
from tfgauge.core.request import ParsedRequest


class Side(NamedTuple):
    job: Job
    figures: Figures
    warnings: list[str]  # of its count


def count(
    asked: ParsedRequest, path: str, settings: profiling.Settings
) -> Side:
    asked = dataclasses.replace(asked, path=path)
    model = common.load(asked)
    try:
        job = model.plan(model.own_part_of(asked))
    except UserError as error:
        raise UserError(f"{path}: {error.cause}", error.advice) from None
    counted = profiling.count(job, settings)
    figures = figures_of(profiling.result_of(counted, settings))
    return Side(job, figures, counted.table.warnings())


def time_in_turns(
    old: Job, new: Job, budget: Budget | None, schedule: Schedule
) -> MetricRow:
    def is_decided(timing: PairedTiming) -> bool:
        verdict = verdicts.judge_pair(timing, budget)["verdict"]
        return verdict != verdicts.INCONCLUSIVE

    old = old.compiled() or old
    new = new.compiled() or new
    timing = interleaving.time_both(old.start, new.start, schedule, is_decided)
    return verdicts.judge_pair(timing, budget)
