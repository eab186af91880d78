"""Check a simulated batch size by a run, and correct it if they disagree."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import BrokenExecutor

from tfgauge.base import devices, machine
from tfgauge.base.errors import UserError, without_advice
from tfgauge.base.units import show_size
from tfgauge.count.records import Table
from tfgauge.graph.job import Job
from tfgauge.memory import batch_search, simulation
from tfgauge.memory.batch_search import Fit
from tfgauge.results.cost_keys import BatchSearch, Confirmation

_MOST_CORRECTIONS = 4  # of a batch size that a run shows to be too large


@dataclasses.dataclass
class Question:
    """What batch of this job fits in so many bytes?"""

    job: Job
    limit: int
    purpose: str  # training or inference
    static: bool
    run: Callable[[Job, Fit], Confirmation]  # once, at that batch size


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


def _why_not_confirm(question: Question, fit: Fit) -> str:
    if not fit.batch_size:
        return "not even one sample fits"
    if devices.is_gpu(question.job.device):
        return why_not_run(fit.weights_and_feeds, question.static)
    return why_not_run(question.limit, question.static)


def unconfirmed(question: Question, fit: Fit) -> BatchSearch:
    return {
        "limit_bytes": question.limit,
        "purpose": question.purpose,
        "fixed_bytes": fit.fixed_bytes,
        "bytes_per_sample": fit.bytes_per_sample,
        "confirmation": None,
        "not_confirmed": _why_not_confirm(question, fit),
    }


def _confirm(question: Question, fit: Fit) -> BatchSearch:
    """Try the batch size that was found, if this machine can."""
    search = unconfirmed(question, fit)
    if not search["not_confirmed"]:
        try:
            search["confirmation"] = question.run(question.job, fit)
        except (UserError, BrokenExecutor) as error:
            search["not_confirmed"] = without_advice(error)
    return search


def _confirm_or_correct(
    question: Question, fit: Fit
) -> tuple[Fit, BatchSearch]:
    """If a run holds much more than the limit, search by further runs."""
    job = question.job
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
            job.warnings.append(
                f"A run at a batch of {fit.batch_size} held {show_size(held)}, "
                "more than was simulated, so the batch is taken from runs."
            )
        seen[fit.batch_size] = held
        fit = batch_search.corrected(fit, seen, limit)
        search = _confirm(question, fit)
    if not fit.is_checked and not search["confirmation"] and fit.batch_size:
        search["is_upper_bound"] = True
        job.warnings.append(
            "The largest batch is extrapolated from small ones, so it is only "
            "an upper bound."
        )
    return fit, search


def confirmed_batch(question: Question, fit: Fit) -> tuple[int, BatchSearch]:
    """The largest batch whose tensors fit, and how it was found."""
    fit, search = _confirm_or_correct(question, fit)
    if fit.batch_size == batch_search.MAX_BATCH:
        question.job.warnings.append(
            f"The search ends at {fit.batch_size:,}; a larger batch may fit."
        )
    run = search["confirmation"]
    if run and run["tensor_bytes"] > question.limit:
        excess = show_size(run["tensor_bytes"] - question.limit)
        question.job.warnings.append(
            f"With its kernels' scratch space, a batch of {fit.batch_size} "
            f"took {excess} more than the limit."
        )
    return fit.batch_size, search


def mark_if_upper_bound(
    search: BatchSearch, job: Job, table: Table, allocator_peak: int | None
) -> None:
    """The batch is only an upper bound if the simulation missed some memory."""
    if run := search["confirmation"]:
        seen = run["tensor_bytes"]
        simulated = search["limit_bytes"]
    else:
        seen = allocator_peak or 0
        simulated = simulation.allocated_bytes(simulation.find_peak(job, table))
    search.setdefault("is_upper_bound", False)
    if job.stand_ins:  # their own tensors and weights are not seen
        search["is_upper_bound"] = True
    if simulation.is_much_more(seen, simulated):
        search["is_upper_bound"] = True
        job.warnings.append(
            "The allocator saw much more than was simulated, so the largest "
            "batch is only an upper bound."
        )
