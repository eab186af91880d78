"""Read every tensor once, on all cores, for its statistics and its checksum."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tfgauge.base import console, machine, tensor_types
from tfgauge.base.errors import Damaged
from tfgauge.base.tensor_types import Array, numpy_dtype
from tfgauge.core.result_keys import TensorStats
from tfgauge.readers.checkpoints import encoding, store
from tfgauge.readers.checkpoints.bundle import BundleStore, Part, check_crc
from tfgauge.readers.checkpoints.encoding import extend_crc, join_crcs
from tfgauge.readers.checkpoints.store import Store, Tensor

# Statistics of arrays, in a form in which those of pieces can be merged.

# Beyond these, squares would leave the range of float64.
_TINY = 1e-100
_HUGE = 1e100


@dataclasses.dataclass
class Moments:
    """Running statistics. All but the last two are of the finite values."""

    count: int = 0
    mean: float = 0
    std: float = 0
    min: float = math.inf
    max: float = -math.inf
    zeros: int = 0
    nan: int = 0
    inf: int = 0

    def merge(self, other: Moments) -> None:
        """Chan's update, in a form that squares nothing large."""
        if other.count:
            share = other.count / (self.count + other.count)
            own_weight = math.sqrt(1 - share)
            other_weight = math.sqrt(share)
            both = own_weight * other_weight
            self.std = math.hypot(
                own_weight * self.std,
                other_weight * other.std,
                both * other.mean - both * self.mean,
            )
            self.mean += other.mean * share - self.mean * share
            self.min = min(self.min, other.min)
            self.max = max(self.max, other.max)
        self.count += other.count
        self.zeros += other.zeros
        self.nan += other.nan
        self.inf += other.inf

    def repeated(self, times: int) -> Moments:
        return dataclasses.replace(
            self,
            count=times * self.count,
            zeros=times * self.zeros,
            nan=times * self.nan,
            inf=times * self.inf,
        )

    def as_stats(self) -> TensorStats:
        return {
            "min": self.min if self.count else None,
            "mean": self.mean if self.count else None,
            "max": self.max if self.count else None,
            "std": self.std if self.count else None,
            "nan": self.nan,
            "inf": self.inf,
            "zeros": self.zeros,
        }


def _as_floats(values: Array) -> Array:
    """As float32 or float64. A complex number stands for its magnitude."""
    if values.dtype.kind == "c":
        magnitudes = np.abs(values.astype(complex))
        return np.where(np.isnan(values), np.nan, magnitudes)
    if values.dtype in (np.float32, np.float64):
        return values
    return values.astype(np.float32 if values.itemsize < 4 else np.float64)


def _mean_and_std(values: Array, largest: float) -> tuple[float, float]:
    """Of finite float64 values, which are overwritten."""
    scale = 1.0
    if 0 < largest < _TINY or largest > _HUGE:
        scale = largest
        values /= scale
    mean = float(np.einsum("i->", values)) / values.size  # faster than sum()
    # Unlike the @ operator, np.dot lets other threads run meanwhile.
    variance = float(np.dot(values, values)) / values.size - mean**2
    if variance < 1e-4 * mean**2:  # that difference has lost its digits
        values -= mean
        variance = float(np.dot(values, values)) / values.size
    return mean * scale, math.sqrt(variance) * scale


def moments_of(values: Array, scratch: Array | None = None) -> Moments:
    """Sums are in float64, in `scratch` if given: fresh memory is slow."""
    if not values.size:
        return Moments()
    values = _as_floats(values)
    least = float(values.min())
    most = float(values.max())
    if not math.isfinite(least) or not math.isfinite(most):
        moments = moments_of(values[np.isfinite(values)])
        moments.nan = int(np.count_nonzero(np.isnan(values)))
        moments.inf = values.size - moments.count - moments.nan
        return moments

    zeros = int(np.count_nonzero(values == 0))
    wide = np.empty(values.size) if scratch is None else scratch[: values.size]
    wide[:] = values
    mean, std = _mean_and_std(wide, largest=max(-least, most))
    return Moments(values.size, mean, std, least, most, zeros)


def moments_of_rows(rows: Array) -> list[Moments]:
    """Of each row of a matrix. For many small arrays, that is far faster."""
    values = _as_floats(rows).astype(np.float64)
    least = values.min(axis=1)
    most = values.max(axis=1)
    columns = zip(
        values.mean(axis=1).tolist(),
        values.std(axis=1).tolist(),
        least.tolist(),
        most.tolist(),
        np.count_nonzero(values == 0, axis=1).tolist(),
        strict=True,
    )
    found = [Moments(rows.shape[1], *figures) for figures in columns]
    largest = np.maximum(-least, most)
    is_ordinary = (largest == 0) | ((largest > _TINY) & (largest < _HUGE))
    for place in np.flatnonzero(~is_ordinary):  # as a row with NaN is not
        found[place] = moments_of(rows[place])
    return found


# Statistics of stored tensors, which are read in pieces on all cores.

SPAN_BYTES = 64 * store.PIECE_BYTES  # what one thread reads at a go
SMALL_BYTES = 2**12  # tensors up to this size are taken many at a time


@dataclasses.dataclass
class Reading:
    """What came of reading one tensor."""

    stats: TensorStats | None = None  # None if it holds no numbers
    damage: str | None = None


# One tensor, piece after piece.


def _read_in_order(source: Store, tensor: Tensor) -> Moments | None:
    if tensor.name in source.not_decoded:
        return None
    if tensor.dtype not in tensor_types.NUMERIC:
        if isinstance(source, BundleStore):
            source.check_opaque(tensor.name)
        elif tensor.dtype == "string":
            for _ in source.runs(tensor.name):
                pass  # it has no statistics, but it may be damaged
        return None
    total = Moments()
    with np.errstate(all="ignore"):
        for values, times in source.runs(tensor.name):
            total.merge(moments_of(values).repeated(times))
    return total


def _has_plain_bytes(source: BundleStore, tensor: Tensor) -> bool:
    """Can its numbers be taken from the shards as they lie there?"""
    is_there = tensor.name not in source.cut_off
    return (
        encoding.HAVE_CRC and is_there and tensor.dtype in tensor_types.NUMERIC
    )


# Small tensors of a V2 checkpoint, where the time would go on numpy's calls.


def _batches(source: BundleStore, tensors: list[Tensor]) -> Iterator[list[str]]:
    """The names of the small ones. A batch is of one dtype, size and shard."""
    alike = defaultdict(list)
    for tensor in tensors:
        first, *other_parts = source.entries[tensor.name].parts
        is_small = 0 < tensor.bytes <= SMALL_BYTES and not other_parts
        if is_small and _has_plain_bytes(source, tensor):
            alike[tensor.dtype, tensor.bytes, first.shard].append(tensor.name)
    count = math.ceil(store.PIECE_BYTES / SMALL_BYTES)
    for names in alike.values():
        for start in range(0, len(names), count):
            yield names[start : start + count]


def _read_batch(source: BundleStore, names: list[str]) -> dict[str, Reading]:
    parts = [source.entries[name].parts[0] for name in names]
    contents = source.read_parts(parts)
    element_type = numpy_dtype(source.tensors[names[0]].dtype)
    values = np.frombuffer(b"".join(contents), element_type)
    with np.errstate(all="ignore"):
        moments = moments_of_rows(values.reshape(len(names), -1))
    readings = {}
    for place, name in enumerate(names):
        try:
            check_crc(extend_crc(0, contents[place]), parts[place])
            readings[name] = Reading(moments[place].as_stats())
        except Damaged as error:
            readings[name] = Reading(damage=str(error))
    return readings


# One tensor of a V2 checkpoint, in spans that threads read side by side.


class _Span(NamedTuple):
    moments: Moments
    crc: int
    size: int


# For each part of a tensor, the functions that give its spans, in order.
_PendingSpans = dict[Part, list[Callable[[], _Span]]]


def _read_span(
    source: BundleStore, dtype: str, part: Part, start: int
) -> _Span:
    element_type = numpy_dtype(dtype)
    piece_size = min(part.size, store.PIECE_BYTES)
    scratch = np.empty(piece_size // element_type.itemsize)
    stop = min(start + SPAN_BYTES, part.size)
    total = Moments()
    crc = 0
    with np.errstate(all="ignore"):
        for data in source.read_span(part, start, stop):
            crc = extend_crc(crc, data)
            total.merge(moments_of(np.frombuffer(data, element_type), scratch))
    return _Span(total, crc, stop - start)


def _start_spans(
    pool: ThreadPoolExecutor, source: Store, tensor: Tensor
) -> _PendingSpans | None:
    """Start reading a tensor on the threads, if it can be read in spans."""
    if not isinstance(source, BundleStore):
        return None
    if not _has_plain_bytes(source, tensor):
        return None
    pending: _PendingSpans = {}
    for part in source.entries[tensor.name].parts:
        worth_a_thread = part.size >= store.PIECE_BYTES // 8
        pending[part] = []
        for start in range(0, part.size, SPAN_BYTES):
            read = functools.partial(
                _read_span, source, tensor.dtype, part, start
            )
            if worth_a_thread:
                pending[part].append(pool.submit(read).result)
            else:
                pending[part].append(read)
    return pending


def _join_spans(pending: _PendingSpans) -> Moments:
    total = Moments()
    for part, waits in pending.items():
        crc = 0
        for wait in waits:
            span = wait()
            crc = join_crcs(crc, span.crc, span.size)
            total.merge(span.moments)
        check_crc(crc, part)
    return total


def _finish(
    source: Store, tensor: Tensor, pending: _PendingSpans | None
) -> Reading:
    try:
        if pending is None:
            moments = _read_in_order(source, tensor)
        else:
            moments = _join_spans(pending)
    except Damaged as error:
        return Reading(damage=str(error))
    return Reading(moments.as_stats() if moments else None)


def read_all(
    source: Store, tensors: list[Tensor]
) -> Iterator[tuple[str, Reading]]:
    """Read these tensors' data, in any order, under a progress bar."""
    left = {tensor.name: tensor for tensor in tensors}
    if isinstance(source, BundleStore):
        for names in _batches(source, tensors):
            yield from _read_batch(source, names).items()
            for name in names:
                del left[name]
    total_bytes = sum(tensor.bytes for tensor in left.values())
    pool = ThreadPoolExecutor(math.ceil(machine.usable_cores()))
    try:
        with console.progress("Reading", total_bytes) as advance:
            started = [_start_spans(pool, source, t) for t in left.values()]
            for tensor, pending in zip(left.values(), started, strict=True):
                yield tensor.name, _finish(source, tensor, pending)
                advance(tensor.bytes)
    finally:
        pool.shutdown(cancel_futures=True)
