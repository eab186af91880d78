"""Statistics of stored tensors, which are read in pieces on all cores."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tfgauge.base import console, data_types, machine
from tfgauge.base.data_types import Array, numpy_dtype
from tfgauge.base.errors import Damaged
from tfgauge.checkpoints import encoding, store
from tfgauge.checkpoints.bundle_index import Part
from tfgauge.checkpoints.bundle_store import BundleStore, check_crc
from tfgauge.checkpoints.encoding import extend_crc, join_crcs
from tfgauge.checkpoints.store import Store, Tensor
from tfgauge.results.sizes_keys import TensorStats

SPAN_BYTES = 64 * store.PIECE_BYTES  # what one thread reads at a go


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


@dataclasses.dataclass
class Reading:
    """What came of reading one tensor."""

    stats: TensorStats | None = None  # None if it holds no numbers
    damage: str | None = None


# One piece.


def _as_floats(values: Array) -> Array:
    """As float32 or float64. A complex number stands for its magnitude."""
    import numpy as np

    if values.dtype.kind == "c":
        magnitudes = np.abs(values.astype(complex))
        return np.where(np.isnan(values), np.nan, magnitudes)
    if values.dtype in (np.float32, np.float64):
        return values
    return values.astype(np.float32 if values.itemsize < 4 else np.float64)


def _mean_and_std(values: Array, largest: float) -> tuple[float, float]:
    """Of finite float64 values, which are overwritten."""
    import numpy as np

    scale = 1.0
    if 0 < largest < 1e-100 or largest > 1e100:  # squares would leave the range
        scale = largest
        values /= scale
    mean = float(np.einsum("i->", values)) / values.size  # faster than sum()
    variance = float(values @ values) / values.size - mean**2
    if variance < 1e-4 * mean**2:  # that difference has lost its digits
        values -= mean
        variance = float(values @ values) / values.size
    return mean * scale, math.sqrt(variance) * scale


def moments_of(values: Array, scratch: Array | None = None) -> Moments:
    """Sums are in float64, in `scratch` if given: fresh memory is slow."""
    import numpy as np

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

    wide = np.empty(values.size) if scratch is None else scratch[: values.size]
    wide[:] = values
    mean, std = _mean_and_std(wide, largest=max(-least, most))
    zeros = int(np.count_nonzero(values == 0))
    return Moments(values.size, mean, std, least, most, zeros)


# One tensor, piece after piece.


def _read_in_order(source: Store, tensor: Tensor) -> Moments | None:
    import numpy as np

    if tensor.dtype not in data_types.NUMERIC:
        if tensor.dtype == "string" or isinstance(source, BundleStore):
            source.array(tensor.name)  # no statistics, but it has a checksum
        return None
    total = Moments()
    with np.errstate(all="ignore"):
        for values, times in source.runs(tensor.name):
            total.merge(moments_of(values).repeated(times))
    return total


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
    import numpy as np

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
    """Set the threads to a tensor, if it is one that can be read in spans."""
    if not isinstance(source, BundleStore) or not encoding.HAVE_CRC:
        return None
    if tensor.dtype not in data_types.NUMERIC or tensor.name in source.cut_off:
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


def read_all(source: Store, tensors: list[Tensor]) -> list[Reading]:
    """Read these tensors' data, under a progress bar."""
    readings = []
    total_bytes = sum(tensor.bytes for tensor in tensors)
    pool = ThreadPoolExecutor(math.ceil(machine.usable_cores()))
    try:
        with console.progress("Reading", total_bytes) as advance:
            started = [_start_spans(pool, source, tensor) for tensor in tensors]
            for tensor, pending in zip(tensors, started, strict=True):
                readings.append(_finish(source, tensor, pending))
                advance(tensor.bytes)
    finally:
        pool.shutdown(cancel_futures=True)
    return readings
