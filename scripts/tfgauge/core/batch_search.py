"""The largest batch whose tensors fit in a limit.

A simulation gives a candidate. The bytes held at each op are taken to be linear
in the batch size, and two small batches give that line. Where static inference
determines every size, the candidate is then simulated too, since memory can
grow faster than linearly.

A simulation cannot see kernels' scratch space, or how ops overlap. So runs at
growing batches then show what the allocator really holds:

    batch        2     16    128   | 1000
    allocated   12     40    264   | at most 264 * 1000 / 128

That bound is safe, since it lets even the fixed bytes grow with the batch. The
runs go on until it is also close.
"""

import bisect
import itertools
import math
import statistics
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from tfgauge.base import machine
from tfgauge.base.errors import UserError, worded
from tfgauge.core import lifetimes
from tfgauge.core.backend import Job
from tfgauge.core.result_keys import PeakMemory

MAX_BATCH = 2**31 - 1
_GROWTH = 8  # from one batch that is run to the next
_MOST_BATCHES = 12  # that are run
_LONGEST_SECONDS = 20  # that one run is expected to take
_LEAST_TO_GO_BY = 2**26  # bytes; kernels may work otherwise on small tensors
_CLOSE = 0.96  # of the batch that the last two runs point to
# Shares of the allocated bytes that are kept free.
_SPARE = 0.16  # where ops overlap, beyond what one slow op can add
_LEAST_SPARE = 0.02  # unless the simulation has left nothing out
_BEYOND_SEEN = 1.25  # times the most that a run held over the usual


class _Sample(NamedTuple):
    batch_size: int
    peak: PeakMemory


class _Point(NamedTuple):
    batch_size: int
    bytes: int


class _Line(NamedTuple):
    """Bytes as a linear function of the batch size."""

    fixed: int
    per_sample: float

    @classmethod
    def through(cls, small: _Point, large: _Point) -> "_Line":
        more_samples = large.batch_size - small.batch_size
        per_sample = (large.bytes - small.bytes) / more_samples
        fixed = round(small.bytes - per_sample * small.batch_size)
        return cls(fixed, per_sample)

    def batch_within(self, limit: int) -> float:
        return (limit - self.fixed) / self.per_sample


class Fit(NamedTuple):
    batch_size: int
    fixed_bytes: int  # these two are of the step that limits it
    bytes_per_sample: int
    held: _Line  # the bytes of weights, optimizer state and feeds
    # By batch size, what the allocator held in a usual run. Without any, the
    # batch size is only an upper bound.
    allocated: Mapping[int, int] = MappingProxyType({})
    spare: float = 0  # the share of those bytes that is kept free
    why_not_run: str = ""

    def weights_and_feeds(self, batch_size: int) -> int:
        return self.held.fixed + int(self.held.per_sample * batch_size)


def _sample(job: Job, batch_size: int, static: bool) -> _Sample:
    """Weights that stay in their file are left out."""
    buffers = job.at_batch(batch_size).buffers(static)
    buffers.mapped_bytes = 0
    return _Sample(batch_size, buffers.peak())


def _limiting_line(small: _Sample, large: _Sample, limit: int) -> _Line:
    steps = zip(
        small.peak["memory_timeline"],
        large.peak["memory_timeline"],
        strict=False,
    )
    lines = [
        _Line.through(
            _Point(small.batch_size, before["bytes"]),
            _Point(large.batch_size, after["bytes"]),
        )
        for before, after in steps
    ]
    growing = [line for line in lines if line.per_sample > 0]
    if not growing:
        raise UserError(
            "This model's memory does not grow with its batch size."
        )
    return min(growing, key=lambda line: line.batch_within(limit))


def _checked(job: Job, batch_size: int, limit: int) -> int:
    """The batch size if it fits, and else the largest below it that does."""

    def is_too_large(size: int) -> bool:
        return _sample(job, size, static=True).peak["peak_bytes"] > limit

    if batch_size == 0:
        return 0 if is_too_large(1) else 1
    if not is_too_large(batch_size):
        return batch_size
    # The number of sizes from 1 on that fit is also the largest of them.
    return bisect.bisect(range(1, batch_size), False, key=is_too_large)


def _weights_and_feeds(sample: _Sample) -> _Point:
    held = sample.peak["peak_bytes"] - lifetimes.allocated_bytes(sample.peak)
    return _Point(sample.batch_size, held)


def _of_fixed_batch(job: Job, limit: int, static: bool) -> Fit:
    """It either fits or does not."""
    if not job.backend.has_arena:
        raise UserError(
            worded("{--memory_limit} needs an input whose batch size is free.")
        )
    buffers = job.buffers(static)
    size = buffers.peak()["peak_bytes"] - buffers.mapped_bytes
    batch_size = job.batch_size if size <= limit else 0
    return Fit(batch_size, size, 0, _Line(0, 0))


def _simulated(job: Job, limit: int, static: bool) -> Fit:
    small = _sample(job, 2, static)
    large = _sample(job, 4, static)
    if small.peak["unsized"] and not job.backend.has_arena:
        raise UserError(
            worded(
                "{--memory_limit} needs the size of {what}, which is not "
                "known. If you passed {--static}, leave it out.",
                what=small.peak["unsized"][0],
            )
        )
    line = _limiting_line(small, large, limit)
    batch_size = max(0, min(int(line.batch_within(limit)), MAX_BATCH))
    if not _sample(job, 2, static=True).peak["unsized"]:
        batch_size = _checked(job, batch_size, limit)
    held = _Line.through(_weights_and_feeds(small), _weights_and_feeds(large))
    return Fit(batch_size, line.fixed, round(line.per_sample), held)


# What runs show.


def _most_allocated(seen: Mapping[int, int], batch_size: int) -> float:
    """Between two batches that were run it follows a line. Beyond them it grows
    as the batch does, or as the power of it that the last two show."""
    sizes = sorted(seen)
    most = itertools.accumulate((seen[size] for size in sizes), max)
    points = list(map(_Point, sizes, most))
    place = bisect.bisect_left(sizes, batch_size)
    if place == 0:
        return points[0].bytes
    if place < len(points):
        line = _Line.through(points[place - 1], points[place])
        return line.fixed + line.per_sample * batch_size
    last = points[-1]
    power = 1.0
    for before in points[-2:-1]:
        growth = math.log(max(1, last.bytes) / max(1, before.bytes))
        power = max(1, growth / math.log(last.batch_size / before.batch_size))
    return float(last.bytes * (batch_size / last.batch_size) ** power)


def _measured_line(fit: Fit, seen: Mapping[int, int]) -> _Line:
    """All the bytes, by the two largest runs. Where those do not show what is
    fixed, everything that they allocated is put down to their samples."""
    *_, before, last = [_Point(0, 0), *map(_Point._make, sorted(seen.items()))]
    line = _Line.through(before, last)
    if line.fixed < 0:
        line = _Line.through(_Point(0, 0), last)
    if line.per_sample < 0:
        line = _Line(last.bytes, 0)
    return _Line(
        fit.held.fixed + line.fixed, fit.held.per_sample + line.per_sample
    )


def lowered(fit: Fit, seen: Mapping[int, int], limit: int) -> Fit:
    """To the batch that is safe, by what the allocator held in these runs."""

    def is_too_large(size: int) -> bool:
        allocated = (1 + fit.spare) * _most_allocated(seen, size)
        return fit.weights_and_feeds(size) + round(allocated) > limit

    sizes = range(1, fit.batch_size + 1)
    batch_size = bisect.bisect(sizes, False, key=is_too_large)
    if batch_size < fit.batch_size and fit.spare < _LEAST_SPARE:
        return lowered(fit._replace(spare=_LEAST_SPARE), seen, limit)
    if batch_size < fit.batch_size:
        fixed, per_sample = _measured_line(fit, seen)
        fit = fit._replace(
            fixed_bytes=fixed, bytes_per_sample=round(per_sample)
        )
    return fit._replace(batch_size=batch_size, allocated=dict(seen))


def _is_close(fit: Fit, candidate: int, limit: int) -> bool:
    """Could larger runs not raise the batch by much?"""
    points = [
        _Point(size, fit.allocated[size]) for size in sorted(fit.allocated)
    ]
    if any(_CLOSE <= size / max(1, fit.batch_size) <= 1 for size, _ in points):
        return True
    if len(points) < 2 or fit.batch_size < points[-1].batch_size:
        return False
    line = _Line.through(*points[-2:])
    total = _Line(
        fit.held.fixed + round((1 + fit.spare) * line.fixed),
        fit.held.per_sample + (1 + fit.spare) * max(0, line.per_sample),
    )
    likely = min(candidate, total.batch_within(limit))
    is_large = points[-1].bytes >= _LEAST_TO_GO_BY
    return is_large and fit.batch_size >= _CLOSE * likely


def why_no_room(host_bytes: float) -> str:
    """Why no run can be made whose tensors take this much of the host."""
    tensorflow_itself = 2**30
    free = machine.free_memory()
    if free is None:
        return "this system does not say how much memory is free"
    if 1.5 * host_bytes + tensorflow_itself > free:
        return "this machine has too little free memory"
    return ""


def _host_bytes(job: Job, fit: Fit, batch_size: int) -> float:
    if machine.is_gpu(job.device):
        return fit.weights_and_feeds(batch_size)
    if not fit.allocated:
        return fit.fixed_bytes + fit.bytes_per_sample * batch_size
    allocated = _most_allocated(fit.allocated, batch_size)
    return fit.weights_and_feeds(batch_size) + allocated


def _by_runs(job: Job, candidate: Fit, limit: int) -> Fit:
    """No batch is run that the runs before it do not show to fit."""
    fit = candidate
    size = min(2, candidate.batch_size)
    overlap = job.at_batch(candidate.batch_size).overlap_bytes()
    excess: dict[int, float] = {}  # of the fullest run over the usual, by batch
    while size not in fit.allocated and len(fit.allocated) < _MOST_BATCHES:
        if why := why_no_room(_host_bytes(job, fit, size)):
            return fit._replace(why_not_run=why)
        try:
            peaks, seconds = job.at_batch(size).allocations()
        except UserError as error:
            return fit._replace(why_not_run=error.cause.rstrip("."))
        usual = statistics.median_high(peaks)
        excess[size] = max(peaks) / max(1, usual) - 1
        # At much smaller batches, other tensors make the peak.
        recent = [excess[s] for s in excess if _GROWTH * s >= max(excess)]
        spare = _BEYOND_SEEN * max(recent)
        if overlap is not None:
            share = overlap * size / candidate.batch_size / max(1, usual)
            spare = max(spare, (1 + share) * (1 + _SPARE) - 1)
        seen = {**fit.allocated, size: usual}
        fit = lowered(candidate._replace(spare=spare), seen, limit)
        if _is_close(fit, candidate.batch_size, limit):
            break
        growth = min(_GROWTH, _LONGEST_SECONDS / seconds)
        if growth < 1.5 and fit.batch_size >= size:
            break
        size = max(1, min(fit.batch_size, int(size * max(1, growth))))
    return fit


def largest_batch(job: Job, limit: int, static: bool) -> Fit:
    """With `static`, nothing is run."""
    if not any(feed.batched for feed in job.feeds):
        return _of_fixed_batch(job, limit, static)
    candidate = _simulated(job, limit, static)
    if static or job.backend.has_arena or not candidate.batch_size:
        return candidate
    return _by_runs(job, candidate, limit)
