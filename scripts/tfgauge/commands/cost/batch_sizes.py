"""The largest batch: confirmed by a run, and as a call from Python."""

import dataclasses
import multiprocessing
import numbers
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import field
from typing import Any, cast

from tfgauge import common
from tfgauge.base import machine
from tfgauge.base.errors import UserError, first_line, in_python
from tfgauge.base.tables import parse_size, show_size
from tfgauge.commands import calls
from tfgauge.core import batch_search, lifetimes
from tfgauge.core.batch_search import Fit
from tfgauge.core.request import ParsedRequest
from tfgauge.core.result_keys import BatchSearch, Confirmation
from tfgauge.core.table import Table
from tfgauge.graph.backend import SessionJob
from tfgauge.graph.running import simulation, traces
from tfgauge.graph.training import phases

# Check a simulated batch size by a run, and correct it if they disagree.

_MOST_CORRECTIONS = 4  # of a batch size that a run shows to be too large


@dataclasses.dataclass
class BatchQuestion:
    """What batch of this job fits in so many bytes? Its answer's warnings are
    gathered in `notes`."""

    job: SessionJob  # as it runs
    limit: int
    static: bool
    # What the process of a confirming run does first.
    start_worker: Callable[[], None]
    notes: list[str] = field(default_factory=list)

    @property
    def purpose(self) -> str:
        trains = self.job.step or phases.weight_updates(
            self.job
        )  # or its graph
        return "training" if trains else "inference"

    def simulated(self) -> Fit:
        has_room = not why_not_run(self.limit, self.static)
        return batch_search.largest_batch(
            self.job, self.limit, self.static, has_room
        )


def _run_once(
    asked: ParsedRequest, config_text: str, held: int
) -> Confirmation:
    """What a fresh process does, so that its RSS is only this run's.

    `held` is the bytes of weights and feeds, which the allocator does not see.
    """
    job = cast(SessionJob, common.load(asked).plan(asked))
    with job.as_it_runs(config_text).start(rewrite=False) as runner:
        allocated = traces.allocator_peak(runner.trace().run_meta, job.device)
    return {
        "tensor_bytes": held + allocated,
        "peak_rss_bytes": machine.peak_rss(),
    }


def _run_in_fresh_process(question: BatchQuestion, fit: Fit) -> Confirmation:
    job = question.job
    asked = dataclasses.replace(job.asked, batch_size=fit.batch_size)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, question.start_worker) as pool:
        return pool.submit(
            _run_once, asked, job.rewritten_with or "", fit.weights_and_feeds
        ).result()


def why_not_run(host_bytes: int, static: bool) -> str:
    """Why no run can be made whose tensors take this much of the host."""
    if static:
        return "--static never runs"
    tensorflow_itself = 2**30
    free = machine.free_memory()
    if free is None:
        return "this system does not say how much memory is free"
    if 1.5 * host_bytes + tensorflow_itself > free:
        return "this machine has too little free memory"
    return ""


def _why_not_confirm(question: BatchQuestion, fit: Fit) -> str:
    if not fit.batch_size:
        return "not even one sample fits"
    if machine.is_gpu(question.job.device):
        return why_not_run(fit.weights_and_feeds, question.static)
    return why_not_run(question.limit, question.static)


def unconfirmed(question: BatchQuestion, fit: Fit) -> BatchSearch:
    return {
        "limit_bytes": question.limit,
        "purpose": question.purpose,
        "fixed_bytes": fit.fixed_bytes,
        "bytes_per_sample": fit.bytes_per_sample,
        "confirmation": None,
        "is_upper_bound": False,
        "not_confirmed": _why_not_confirm(question, fit),
    }


def _confirm(question: BatchQuestion, fit: Fit) -> BatchSearch:
    """Try the batch size that was found, if this machine can."""
    search = unconfirmed(question, fit)
    if not search["not_confirmed"]:
        try:
            search["confirmation"] = _run_in_fresh_process(question, fit)
        except UserError as error:
            search["not_confirmed"] = error.cause.rstrip(".")
        except BrokenExecutor as error:
            search["not_confirmed"] = first_line(error)
    return search


def _confirm_or_correct(
    question: BatchQuestion, fit: Fit
) -> tuple[Fit, BatchSearch]:
    """If a run holds much more than the limit, search by further runs."""
    limit = question.limit
    search = _confirm(question, fit)
    seen: dict[int, int] = {}  # the bytes that a run held, by batch size
    while (run := search["confirmation"]) and len(seen) < _MOST_CORRECTIONS:
        held = run["tensor_bytes"]
        is_too_large = held > limit
        if fit.is_checked and not seen:  # allow for a little scratch space
            is_too_large = simulation.is_much_more(held, limit)
        is_too_small = bool(seen) and simulation.is_much_more(limit, held)
        if not is_too_large and not is_too_small:
            break
        if not seen:
            question.notes.append(
                f"A run at a batch of {fit.batch_size} held {show_size(held)}, "
                "more than was simulated, so the batch is taken from runs."
            )
        seen[fit.batch_size] = held
        fit = batch_search.corrected(fit, seen, limit)
        search = _confirm(question, fit)
    if not fit.is_checked and not search["confirmation"] and fit.batch_size:
        search["is_upper_bound"] = True
        question.notes.append(
            "The largest batch is extrapolated from small ones, so it is only "
            "an upper bound."
        )
    return fit, search


def confirmed_batch(
    question: BatchQuestion, fit: Fit
) -> tuple[int, BatchSearch]:
    """The largest batch whose tensors fit, and how it was found."""
    fit, search = _confirm_or_correct(question, fit)
    if fit.batch_size == batch_search.MAX_BATCH:
        question.notes.append(
            f"The search ends at {fit.batch_size:,}; a larger batch may fit."
        )
    run = search["confirmation"]
    if run and run["tensor_bytes"] > question.limit:
        excess = show_size(run["tensor_bytes"] - question.limit)
        question.notes.append(
            f"With its kernels' scratch space, a batch of {fit.batch_size} "
            f"took {excess} more than the limit."
        )
    return fit.batch_size, search


def mark_if_upper_bound(
    question: BatchQuestion,
    search: BatchSearch,
    table: Table,
    allocator_peak: int | None,
) -> None:
    """The batch is only an upper bound if the simulation missed some memory."""
    job = question.job
    if run := search["confirmation"]:
        seen = run["tensor_bytes"]
        simulated = search["limit_bytes"]
    else:
        seen = allocator_peak or 0
        simulated = lifetimes.allocated_bytes(
            simulation.buffers(job, table).peak()
        )
    if job.stand_ins:  # their own tensors and weights are not seen
        search["is_upper_bound"] = True
    if simulation.is_much_more(seen, simulated):
        search["is_upper_bound"] = True
        question.notes.append(
            "The allocator saw much more than was simulated, so the largest "
            "batch is only an upper bound."
        )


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
    unless `train` is set. It is simulated, and no run confirms it. The other
    arguments are those of profile_model; the batch size of `inputs` is ignored.
    """
    with calls.visiting():
        limit = _limit_in_bytes(memory_limit)
        examples = calls.read_inputs(inputs)
        for example in examples:
            if example.shape:  # its values are for one batch size only
                example.value = None
        job = calls.plan_job(model, examples, train, optimizer, options)
        fit = batch_search.largest_batch(
            job.as_it_runs(), limit, static, has_room=False
        )
    notes = list(job.warnings)
    if job.stand_ins or not fit.is_checked:
        notes.append("This batch size is only an upper bound.")
    for warning in dict.fromkeys(notes):
        warnings.warn(in_python(warning), stacklevel=2)
    return fit.batch_size
