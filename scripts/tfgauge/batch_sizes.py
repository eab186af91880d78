"""The largest batch that fits: cost_analysis's search, and largest_batch()."""

import dataclasses
import functools
import numbers
import warnings
from typing import Any

from tfgauge import common
from tfgauge.base.errors import UserError
from tfgauge.base.units import parse_size
from tfgauge.calls import arguments, host, wording
from tfgauge.cost import grappler, lite_analysis
from tfgauge.count import counting
from tfgauge.count.records import Table
from tfgauge.formats.model import Model
from tfgauge.graph.job import Job
from tfgauge.memory import batch_search, simulation
from tfgauge.memory.batch_search import Fit
from tfgauge.results.cost_keys import BatchSearch, PeakMemory
from tfgauge.run import session


def rewritten(job: Job, config_text: str) -> Job:
    """The job on the graph that Grappler makes of it, which is what runs."""
    has_plugins = bool(job.request.op_libraries)
    rewriter = grappler.parse_config(config_text, has_plugins)
    return grappler.optimize(job, rewriter, common.session_config(job.request))


def count(job: Job, as_it_runs: bool, static: bool) -> Table:
    tracer = None
    if not static:
        config = common.session_config(job.request, rewrite=False)
        tracer = functools.partial(session.trace_turn_by_turn, job, config)
    return counting.count(job, tracer, as_it_runs=as_it_runs)


def search(
    model: Model, job: Job, limit: int, static: bool, has_room: bool
) -> Fit:
    """By simulation. `has_room` lets it run large batches to learn shapes."""
    if not any(feed.batched for feed in job.feeds):
        raise UserError(
            "--memory_limit needs an input whose batch size is free."
        )

    def peak_at(batch_size: int, may_run: bool) -> PeakMemory:
        request = dataclasses.replace(job.request, batch_size=batch_size)
        sized = dataclasses.replace(
            job, feeds=common.plan(model, request).feeds
        )
        table = count(sized, as_it_runs=True, static=not may_run)
        return simulation.find_peak(sized, table)

    return batch_search.largest_batch(
        functools.partial(peak_at, may_run=not static),
        functools.partial(peak_at, may_run=False),
        limit,
        has_room,
    )


def search_lite_model(
    job: Job, peak: PeakMemory, limit: int
) -> tuple[int, BatchSearch]:
    def at_batch(batch_size: int) -> Job:
        request = dataclasses.replace(job.request, batch_size=batch_size)
        return common.prepare(job.model, request)

    return lite_analysis.largest_batch(job, peak, limit, at_batch)


def _largest(job: Job, limit: int, static: bool) -> tuple[int, bool]:
    """The batch size, and whether that is only an upper bound."""
    if job.model.lite:
        peak = lite_analysis.peak_of(job, static)
        batch_size, found = search_lite_model(job, peak, limit)
        return batch_size, found["is_upper_bound"]
    as_it_runs = rewritten(job, config_text="")
    fit = search(job.model, as_it_runs, limit, static, has_room=False)
    return fit.batch_size, bool(job.stand_ins) or not fit.is_checked


def _limit_in_bytes(memory_limit: Any) -> int:
    if isinstance(memory_limit, numbers.Real) and float(memory_limit) > 0:
        return int(float(memory_limit))
    return parse_size(str(memory_limit))


def largest_batch(
    model: Any,
    inputs: Any = None,
    *,
    memory_limit: str | int,
    train: bool = False,
    optimizer: Any = None,
    static: bool = False,
    **options: Any,
) -> int:
    """The largest batch whose tensors fit in `memory_limit`; 0 if none does.

    The limit is bytes, or text such as "8GiB". The answer is for inference,
    unless `train` is set. It is simulated, and no run confirms it. The other
    arguments are those of profile_model; the batch size of `inputs` is ignored.
    """
    with host.visiting():
        limit = _limit_in_bytes(memory_limit)
        request = arguments.make_request(model, inputs, options)
        request.train = train
        request.optimizer = optimizer
        for example in request.examples:
            if example.shape:  # its values are for one batch size only
                example.value = None
        loaded = common.load_for_call(model, request)
        job = common.prepare(loaded, request)
        batch_size, is_upper_bound = _largest(job, limit, static)
    if is_upper_bound:
        job.warnings.append("This batch size is only an upper bound.")
    for warning in dict.fromkeys(job.warnings):
        warnings.warn(wording.in_terms_of_arguments(warning), stacklevel=2)
    return batch_size
