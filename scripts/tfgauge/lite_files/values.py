"""The values of a TFLite file's constants: unpacked, and dequantized."""

import math

import numpy as np

from tfgauge.base import data_types
from tfgauge.base.data_types import Array, numpy_dtype
from tfgauge.base.errors import Damaged
from tfgauge.lite_files import schema
from tfgauge.lite_files.contents import (
    LiteFile,
    LiteTensor,
    Quantization,
    SparseLevel,
    Sparsity,
)
from tfgauge.lite_files.flatbuffer import Span


def _count_in(span: Span, dtype: str) -> int:
    if dtype not in data_types.NUMERIC:
        raise Damaged(f"its values are of the type {dtype}, which is not read")
    return 8 * span.size // schema.bits_of(dtype)


def _elements(
    file: LiteFile, span: Span, dtype: str, start: int = 0, stop: int = 2**63
) -> Array:
    """Some of the numbers in a span, as they are stored."""
    stop = min(stop, _count_in(span, dtype))
    bits = schema.bits_of(dtype)
    raw = np.frombuffer(file.view(span), np.uint8)
    if bits >= 8:
        width = bits // 8
        return raw[start * width : stop * width].view(numpy_dtype(dtype))
    # Several share a byte, the first in its lowest bits. Each is moved to the
    # top of the byte, so that the shift back down extends its sign.
    first_bits = np.arange(start, stop) * bits
    at_top = raw[first_bits // 8] << (8 - bits - first_bits % 8).astype("uint8")
    whole_type = np.uint8 if dtype.startswith("u") else np.int8
    unpacked: Array = at_top.view(whole_type) >> (8 - bits)
    return unpacked


def _scale_numbers(
    tensor: LiteTensor, quantization: Quantization, places: Array
) -> Array:
    """Which of its scales the elements at these flat places have."""
    count = _count_in(quantization.scales, quantization.scale_dtype)
    if count == 1:
        return np.zeros(1, int)
    if quantization.block_size > 0:
        if count * quantization.block_size == tensor.size:
            return places // quantization.block_size
    else:
        # Old converters give a bias the axis of its kernel.
        axis = quantization.axis if len(tensor.shape) > 1 else 0
        if 0 <= axis < len(tensor.shape) and tensor.shape[axis] == count:
            stride = math.prod(tensor.shape[axis + 1 :])
            numbers: Array = places // stride % count
            return numbers
    raise Damaged("its quantization parameters do not fit its shape")


def _real(
    file: LiteFile, tensor: LiteTensor, stored: Array, places: Array
) -> Array:
    quantization = tensor.quantization
    if quantization is None or stored.dtype.kind not in "iu" or not stored.size:
        return stored
    if not quantization.is_known:
        raise Damaged("it is quantized by a scheme that is not read")
    numbers = _scale_numbers(tensor, quantization, places)
    scales = _elements(file, quantization.scales, quantization.scale_dtype)
    zero_points = _elements(
        file, quantization.zero_points, quantization.zero_point_dtype
    )
    steps = stored.astype(np.float64)
    if zero_points.size == scales.size:
        steps -= zero_points[numbers]
    elif zero_points.size:
        steps -= zero_points[0]
    with np.errstate(all="ignore"):
        real: Array = steps * scales[numbers].astype(np.float64)
    return real


def dense_values(
    file: LiteFile, tensor: LiteTensor, start: int, stop: int
) -> Array:
    """The real values at these flat places of a tensor that is not sparse."""
    stop = min(stop, tensor.size)
    stored = _elements(file, tensor.data, tensor.dtype, start, stop)
    if stored.size < stop - start:
        raise Damaged("the file does not hold its values")
    if tensor.quantization is None:
        return stored
    return _real(file, tensor, stored, np.arange(start, stop))


def _children(
    file: LiteFile, level: SparseLevel, parent_count: int, most: int
) -> tuple[Array, Array]:
    """Each entry of a level: its parent in the level above, and its index."""
    if not level.index_dtype:
        if not 0 < parent_count * level.dense_size <= most:
            raise ValueError
        entries = np.arange(parent_count * level.dense_size)
        return entries // level.dense_size, entries % level.dense_size
    segments = _elements(file, level.segments, level.segment_dtype).astype(int)
    indices = _elements(file, level.indices, level.index_dtype).astype(int)
    lengths = np.diff(segments)
    if lengths.min(initial=0) < 0 or lengths.sum() != indices.size:
        raise ValueError
    return np.repeat(np.arange(parent_count), lengths), indices


def _sparse_places(
    file: LiteFile, tensor: LiteTensor, sparsity: Sparsity
) -> Array:
    """The flat place of each value that is stored."""
    indices: dict[int, Array] = {}  # by dimension, those of blocks last
    sizes = {}
    entry_count = 1
    most = 2 * len(file.data)  # each entry has a segment or a value
    for dimension, level in zip(sparsity.order, sparsity.levels, strict=True):
        parents, own = _children(file, level, entry_count, most)
        indices = {above: each[parents] for above, each in indices.items()}
        indices[dimension] = own
        sizes[dimension] = level.dense_size
        entry_count = own.size
    rank = len(tensor.shape)
    for of_block, dimension in enumerate(sparsity.blocked, start=rank):
        indices[dimension] *= sizes[of_block]
        indices[dimension] += indices[of_block]
    whole = [indices[dimension] for dimension in range(rank)]
    return np.asarray(np.ravel_multi_index(whole, tensor.shape))


def sparse_values(
    file: LiteFile, tensor: LiteTensor, sparsity: Sparsity
) -> tuple[Array, Array]:
    """The flat places and the real values of what a sparse tensor stores. All
    its other elements are 0."""
    stored = _elements(file, tensor.data, tensor.dtype)
    try:
        places = _sparse_places(file, tensor, sparsity)
    except (ValueError, LookupError):
        raise Damaged("its sparse indices do not fit its shape") from None
    if places.size > min(stored.size, tensor.size):
        raise Damaged("its sparse indices do not fit its values")
    return places, _real(file, tensor, stored[: places.size], places)


def count_nonzero(file: LiteFile, tensor: LiteTensor) -> int:
    if tensor.sparsity:
        _, stored = sparse_values(file, tensor, tensor.sparsity)
        return int(np.sum(stored != 0))
    step = 2**20
    return sum(
        int(np.sum(dense_values(file, tensor, start, start + step) != 0))
        for start in range(0, tensor.size, step)
    )
