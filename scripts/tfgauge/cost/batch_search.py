"""The largest batch whose tensors fit in a limit.

Each step's bytes are a line in the batch size, which two small batches give.
Where shapes alone settle a large batch, the answer is then checked, since a
model can grow faster than a line.
"""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

from tfgauge.base.errors import UserError
from tfgauge.results.cost_keys import PeakMemory

MAX_BATCH = 2**31 - 1

PeakAt = Callable[[int], PeakMemory]  # takes a batch size


class _Line(NamedTuple):
    """Bytes as a line in the batch size."""

    fixed: int
    per_sample: float

    @classmethod
    def through(cls, at_two: int, at_four: int) -> "_Line":
        return cls(2 * at_two - at_four, (at_four - at_two) / 2)

    def batch_within(self, limit: int) -> float:
        return (limit - self.fixed) / self.per_sample


class Fit(NamedTuple):
    batch_size: int
    fixed_bytes: int  # these two are of the step that limits it
    bytes_per_sample: int
    held: _Line  # the bytes of weights and feeds
    is_checked: bool  # by a simulation at that batch size

    @property
    def weights_and_feeds(self) -> int:
        return self.held.fixed + int(self.held.per_sample * self.batch_size)


def _limiting_line(
    at_two: PeakMemory, at_four: PeakMemory, limit: int
) -> _Line:
    steps = zip(
        at_two["memory_timeline"], at_four["memory_timeline"], strict=False
    )
    lines = [_Line.through(two["bytes"], four["bytes"]) for two, four in steps]
    growing = [line for line in lines if line.per_sample > 0]
    if not growing:
        raise UserError(
            "This model's memory does not grow with its batch size."
        )
    return min(growing, key=lambda line: line.batch_within(limit))


def _checked(batch_size: int, from_shapes: PeakAt, limit: int) -> int:
    """The batch size if it fits, and else the largest below it that does."""

    def is_too_large(size: int) -> bool:
        return from_shapes(size)["peak_bytes"] > limit

    if batch_size == 0:
        return 0 if is_too_large(1) else 1
    if not is_too_large(batch_size):
        return batch_size
    # The number of sizes from 1 on that fit is also the largest of them.
    return bisect.bisect(range(1, batch_size), False, key=is_too_large)


def _weights_and_feeds(peak: PeakMemory) -> int:
    return peak["peak_by_kind"]["weights"] + peak["peak_by_kind"]["feeds"]


def corrected(fit: Fit, seen: dict[int, int], limit: int) -> Fit:
    """The batch to try next, given the bytes that runs held, by batch size.

    Between one that fits and one that does not, bytes are taken to follow a
    power of the batch size. With none that fits, they follow a line.
    """
    large = min(batch for batch, size in seen.items() if size > limit)
    small = max((b for b, size in seen.items() if size <= limit), default=0)
    if small:
        share = math.log(limit / seen[small]) / math.log(
            seen[large] / seen[small]
        )
        batch_size = int(small * (large / small) ** share)
    else:
        room = max(0, limit - fit.fixed_bytes)
        batch_size = large * room // max(1, seen[large] - fit.fixed_bytes)
    per_sample = max(0, limit - fit.fixed_bytes) // max(1, batch_size)
    return fit._replace(batch_size=batch_size, bytes_per_sample=per_sample)


def largest_batch(peak_at: PeakAt, from_shapes: PeakAt, limit: int) -> Fit:
    """`peak_at` may run the model, and is asked only for small batches."""
    at_two = peak_at(2)
    at_four = peak_at(4)
    if at_two["unsized"]:
        raise UserError(
            f"--memory_limit needs the size of {at_two['unsized'][0]}, which "
            "is not known. If you passed --static, leave it out."
        )
    line = _limiting_line(at_two, at_four, limit)
    batch_size = max(0, min(int(line.batch_within(limit)), MAX_BATCH))
    shapes_settle_it = not from_shapes(2)["unsized"]
    if shapes_settle_it:
        batch_size = _checked(batch_size, from_shapes, limit)
    held = _Line.through(
        _weights_and_feeds(at_two), _weights_and_feeds(at_four)
    )
    return Fit(
        batch_size, line.fixed, round(line.per_sample), held, shapes_settle_it
    )
