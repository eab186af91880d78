"""The largest batch: confirmed by a run, and as a call from Python."""

import dataclasses
import multiprocessing
import numbers
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, cast

from tfgauge import common
from tfgauge.base import machine
from tfgauge.base.errors import UserError, first_line, in_python
from tfgauge.base.tables import parse_size
from tfgauge.commands import calls
from tfgauge.core import batch_search
from tfgauge.core.backend import Job
from tfgauge.core.batch_search import Fit
from tfgauge.core.request import ParsedRequest
from tfgauge.core.result_keys import BatchSearch, Confirmation
from tfgauge.graph.backend import SessionJob
from tfgauge.graph.running import traces
from tfgauge.graph.training import phases

_MOST_CONFIRMATIONS = 4  # each but the last shows its batch to be too large


def is_upper_bound(job: Job, fit: Fit) -> bool:
    """A stand-in's own tensors and weights are not seen."""
    return bool(fit.batch_size and (not fit.allocated or job.stand_ins))


def described(
    job: Job, fit: Fit, limit: int, not_confirmed: str
) -> BatchSearch:
    """How a batch was found, before any run has confirmed it."""
    updates = isinstance(job, SessionJob) and phases.weight_updates(job)
    search: BatchSearch = {
        "limit_bytes": limit,
        "purpose": "training" if job.training or updates else "inference",
        "fixed_bytes": fit.fixed_bytes,
        "bytes_per_sample": fit.bytes_per_sample,
        "measured_batches": sorted(fit.allocated),
        "confirmation": None,
        "is_upper_bound": is_upper_bound(job, fit),
        "not_confirmed": not_confirmed,
    }
    if job.cache_feeds:
        search["most_in_place"] = max(0, int(fit.held.batch_within(limit)))
    return search


@dataclasses.dataclass
class BatchQuestion:
    """What batch of this job fits in so many bytes?"""

    job: SessionJob  # as it runs
    limit: int
    static: bool

    def fit(self) -> Fit:
        return batch_search.largest_batch(self.job, self.limit, self.static)

    def _why_not_confirm(self, fit: Fit) -> str:
        if not fit.batch_size:
            return "not even one sample fits"
        if self.static:
            return "--static never runs"
        if not fit.allocated:
            return fit.why_not_run
        if machine.is_gpu(self.job.device):
            return batch_search.why_no_room(
                fit.weights_and_feeds(fit.batch_size)
            )
        return batch_search.why_no_room(self.limit)

    def unconfirmed(self, fit: Fit) -> BatchSearch:
        return described(self.job, fit, self.limit, self._why_not_confirm(fit))


# Confirm a batch by a run in a fresh process, whose RSS is only that run's.


def _run_once(
    asked: ParsedRequest, config_text: str, held: int
) -> Confirmation:
    """`held` is the bytes of weights and feeds, which no allocator sees."""
    job = cast(SessionJob, common.load(asked).plan(asked))
    with job.as_it_runs(config_text).start(rewrite=False) as runner:
        allocated = traces.allocator_peak(runner.trace().run_meta, job.device)
    return {
        "tensor_bytes": held + allocated,
        "peak_rss_bytes": machine.peak_rss(),
    }


def _confirm(
    question: BatchQuestion, fit: Fit, start_worker: Callable[[], None]
) -> BatchSearch:
    search = question.unconfirmed(fit)
    if search["not_confirmed"]:
        return search
    job = question.job
    asked = dataclasses.replace(job.asked, batch_size=fit.batch_size)
    held = fit.weights_and_feeds(fit.batch_size)
    context = multiprocessing.get_context("spawn")
    try:
        with ProcessPoolExecutor(1, context, start_worker) as pool:
            search["confirmation"] = pool.submit(
                _run_once, asked, job.rewritten_with or "", held
            ).result()
    except UserError as error:
        search["not_confirmed"] = error.cause.rstrip(".")
    except BrokenExecutor as error:
        search["not_confirmed"] = first_line(error)
    return search


def confirmed(
    question: BatchQuestion, fit: Fit, start_worker: Callable[[], None]
) -> tuple[int, BatchSearch]:
    """The batch, lowered if its run holds more than the limit, and how it was
    found. `start_worker` is what the run's process does first."""
    for _ in range(_MOST_CONFIRMATIONS):
        search = _confirm(question, fit, start_worker)
        run = search["confirmation"]
        if run is None or run["tensor_bytes"] <= question.limit:
            return fit.batch_size, search
        allocated = run["tensor_bytes"] - fit.weights_and_feeds(fit.batch_size)
        seen = {**fit.allocated, fit.batch_size: allocated}
        fit = batch_search.lowered(fit, seen, question.limit)
    search = question.unconfirmed(fit)
    search["is_upper_bound"] = True
    search["not_confirmed"] = "each run held more than the limit"
    return fit.batch_size, search


def notes_on(batch_size: int) -> list[str]:
    if batch_size < batch_search.MAX_BATCH:
        return []
    return [f"The search ends at {batch_size:,}; a larger batch may fit."]


# largest_batch(): what --memory_limit finds, as a call from Python.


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
    unless `train` is set. A copy of the model is run at smaller batches, unless
    `static` is set. The other arguments are those of profile_model; the batch
    size of `inputs` is ignored.
    """
    with calls.visiting():
        limit = _limit_in_bytes(memory_limit)
        job = calls.plan_job(
            model, inputs, train, optimizer, options, for_any_batch=True
        )
        fit = batch_search.largest_batch(job.as_it_runs(), limit, static)
    notes = job.warnings + notes_on(fit.batch_size)
    if is_upper_bound(job, fit):
        why = f" Nothing was run: {fit.why_not_run}." if fit.why_not_run else ""
        notes.append(f"This batch size is only an upper bound.{why}")
    for warning in dict.fromkeys(notes):
        warnings.warn(in_python(warning), stacklevel=2)
    return fit.batch_size
