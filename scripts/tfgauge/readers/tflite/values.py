"""The values of a TFLite file's constants: unpacked, and dequantized."""

import math
from collections.abc import Iterator

import numpy as np

from tfgauge.base import tensor_types
from tfgauge.base.errors import Damaged, UserError, name_a_few
from tfgauge.base.tensor_types import Array, numpy_dtype
from tfgauge.readers.checkpoints.store import (
    LARGE_BYTES,
    Run,
    Store,
    check_can_be_spelled_out,
    piece_elements,
)
from tfgauge.readers.tflite import reading, schema, weights
from tfgauge.readers.tflite.flatbuffer import Span
from tfgauge.readers.tflite.schema import (
    LiteFile,
    LiteTensor,
    Quantization,
    SparseLevel,
    Sparsity,
)


def _count_in(span: Span, dtype: str) -> int:
    if dtype not in tensor_types.NUMERIC:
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


def sole_scale(
    file: LiteFile, quantization: Quantization
) -> tuple[float, int] | None:
    """The scale and the zero point, if one of each serves a whole tensor."""
    scales = _elements(file, quantization.scales, quantization.scale_dtype)
    zero_points = _elements(
        file, quantization.zero_points, quantization.zero_point_dtype
    )
    if scales.size != 1 or not scales[0] > 0:
        return None
    return float(scales[0]), int(zero_points[0]) if zero_points.size else 0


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


# The constants of a TFLite file, as a Store of their real values.


class LiteStore(Store):
    """Tensors that share a buffer are listed once, under the first's name."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "TFLite", [path])
        self.file = reading.read(path)
        self.constants: dict[str, schema.LiteTensor] = {}
        self._names: dict[Span, str] = {}
        self._without_data: list[str] = []
        for subgraph in self.file.subgraphs:
            its_weights = weights.find(self.file, subgraph)
            for tensor in subgraph.tensors:
                self._add_tensor(tensor, is_weight=tensor in its_weights)
        if self._without_data:
            self.warnings.append(
                "These constants are not listed, since their data is not in "
                f"the file: {name_a_few(self._without_data, 3)}."
            )
        self.not_decoded.update(self._without_data)
        self._add_other_parts()

    def _add_tensor(self, tensor: schema.LiteTensor, is_weight: bool) -> None:
        if not tensor.data.size:
            if tensor.is_constant and tensor.size:
                self._without_data.append(tensor.name)
            return
        if tensor.data in self.file.other_parts.get(reading.QUANTIZATION, ()):
            return
        if tensor.data not in self._names:
            name = tensor.name
            while not name or name in self.tensors:
                name = f"{name or 'tensor'}_{len(self.tensors)}"
            self._names[tensor.data] = name
            self.constants[name] = tensor
            added = self.add(name, tensor.dtype, tensor.shape, tensor.data.size)
            if tensor.quantization and not tensor.quantization.is_known:
                self.not_decoded.add(name)
            is_large = added.bytes >= LARGE_BYTES
            added.role = "graph_constants" if is_large else "bookkeeping"
        if is_weight:
            self.tensors[self._names[tensor.data]].role = "weights"

    def _add_other_parts(self) -> None:
        counted = set(self._names)
        for kind, spans in self.file.other_parts.items():
            if size := sum(span.size for span in spans - counted):
                self.other_parts[kind] = size
            counted |= spans
        rest = self.disk_bytes - sum(span.size for span in counted)
        if rest < 0:
            raise UserError(f"{self.path} is damaged: its parts overlap.")
        self.other_parts["graph"] = rest

    def array(self, name: str) -> Array:
        tensor = self.constants[name]
        if tensor.dtype in tensor_types.OPAQUE:
            return np.array(bytes(self.file.view(tensor.data)), object)
        if not tensor.sparsity:
            flat = dense_values(self.file, tensor, 0, tensor.size)
            return flat.reshape(tensor.shape)
        places, real = sparse_values(self.file, tensor, tensor.sparsity)
        check_can_be_spelled_out(tensor.size - real.size)
        whole = np.zeros(tensor.shape, real.dtype)
        whole.flat[places] = real
        return whole

    def pieces(self, name: str) -> Iterator[Array]:
        tensor = self.constants[name]
        if tensor.sparsity:
            yield from super().pieces(name)
            return
        step = piece_elements()
        for start in range(0, tensor.size, step):
            yield dense_values(self.file, tensor, start, start + step)

    def runs(self, name: str) -> Iterator[Run]:
        tensor = self.constants[name]
        if not tensor.sparsity:
            yield from super().runs(name)
            return
        _, real = sparse_values(self.file, tensor, tensor.sparsity)
        yield Run(real)
        if zeros := tensor.size - real.size:
            yield Run(np.zeros(1, real.dtype), zeros)
