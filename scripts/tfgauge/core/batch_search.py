"""The largest batch whose tensors fit in a limit.

The bytes held at each op are taken to be linear in the batch size, and two
small batches give that line. Where static shape inference determines every
size, the answer is then checked by a simulation at that batch, since memory can
grow faster than linearly. Where only runs give the shapes, the batch is raised
step by step, so that no run is far beyond the limit.
"""

import bisect
import math
from typing import NamedTuple

from tfgauge.base.errors import UserError, worded
from tfgauge.core import lifetimes
from tfgauge.core.backend import Job
from tfgauge.core.result_keys import PeakMemory

MAX_BATCH = 2**31 - 1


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
    is_checked: bool  # by a simulation at that batch size

    @property
    def weights_and_feeds(self) -> int:
        return self.held.fixed + int(self.held.per_sample * self.batch_size)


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


def corrected(fit: Fit, seen: dict[int, int], limit: int) -> Fit:
    """The batch to try next, given the bytes that runs held, by batch size.

    Between one that fits and one that does not, bytes are taken to follow a
    power of the batch size. With none that fits, they follow a line.
    """
    large = min(batch for batch, size in seen.items() if size > limit)
    fitting = [batch for batch, size in seen.items() if size <= limit]
    if fitting:
        small = max(fitting)
        growth_allowed = math.log(limit / seen[small])
        growth_seen = math.log(seen[large] / seen[small])
        share = growth_allowed / growth_seen
        batch_size = int(small * (large / small) ** share)
    else:
        room = max(0, limit - fit.fixed_bytes)
        batch_size = large * room // max(1, seen[large] - fit.fixed_bytes)
    per_sample = max(0, limit - fit.fixed_bytes) // max(1, batch_size)
    return fit._replace(batch_size=batch_size, bytes_per_sample=per_sample)


def _of_fixed_batch(job: Job, limit: int, static: bool) -> Fit:
    """It either fits or does not."""
    if not job.backend.has_arena:
        raise UserError(
            worded("{--memory_limit} needs an input whose batch size is free.")
        )
    buffers = job.buffers(static)
    size = buffers.peak()["peak_bytes"] - buffers.mapped_bytes
    batch_size = job.batch_size if size <= limit else 0
    return Fit(batch_size, size, 0, _Line(0, 0), not buffers.unsized)


def largest_batch(job: Job, limit: int, static: bool, has_room: bool) -> Fit:
    """Unless `static`, the model may be run to learn its shapes: at small
    batches only, unless the machine `has_room` for the limit."""
    if not any(feed.batched for feed in job.feeds):
        return _of_fixed_batch(job, limit, static)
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
    has_static_shapes = not _sample(job, 2, static=True).peak["unsized"]
    while True:
        line = _limiting_line(small, large, limit)
        batch_size = max(0, min(int(line.batch_within(limit)), MAX_BATCH))
        stretch = batch_size / large.batch_size
        if has_static_shapes or not has_room or stretch <= 2:
            break
        next_size = large.batch_size * (8 if stretch > 64 else 2)
        small = large
        large = _sample(job, next_size, static)
    if has_static_shapes:
        batch_size = _checked(job, batch_size, limit)
    held = _Line.through(_weights_and_feeds(small), _weights_and_feeds(large))
    per_sample = round(line.per_sample)
    return Fit(batch_size, line.fixed, per_sample, held, has_static_shapes)
