"""Statistics of stored tensors, which are read in pieces on all cores."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tfgauge.base import console, data_types, machine
from tfgauge.base.data_types import numpy_dtype
from tfgauge.base.errors import Damaged
from tfgauge.checkpoints import encoding, store
from tfgauge.checkpoints.bundle_index import Part
from tfgauge.checkpoints.bundle_store import BundleStore, check_crc
from tfgauge.checkpoints.encoding import extend_crc, join_crcs
from tfgauge.checkpoints.store import Store, Tensor
from tfgauge.results.sizes_keys import TensorStats
from tfgauge.sizes.moments import Moments, moments_of

SPAN_BYTES = 64 * store.PIECE_BYTES  # what one thread reads at a go


@dataclasses.dataclass
class Reading:
    """What came of reading one tensor."""

    stats: TensorStats | None = None  # None if it holds no numbers
    damage: str | None = None


# One tensor, piece after piece.


def _read_in_order(source: Store, tensor: Tensor) -> Moments | None:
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
