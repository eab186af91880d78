"""Safetensors: the length of a JSON header, the header, and raw tensors."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfgauge.base import files
from tfgauge.base.errors import Damaged, NotRead, UserError
from tfgauge.base.tensor_types import Array, numpy_dtype
from tfgauge.readers import locate
from tfgauge.readers.checkpoints import store
from tfgauge.readers.checkpoints.store import Store
from tfgauge.readers.file_kinds import read_json

_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # as the format has it
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class _Place(NamedTuple):
    path: str
    start: int


def _read_header(path: str) -> tuple[dict[str, Any], int]:
    """The tensors' entries, and where their data starts."""
    length = int.from_bytes(files.read(path, _LENGTH_BYTES), "little")
    if length > _LONGEST_HEADER:
        raise NotRead(f"The header of {path} is over the format's 100 MB.")
    try:
        header = dict(json.loads(files.read(path, length, _LENGTH_BYTES)))
    except (ValueError, TypeError, RecursionError):
        raise Damaged("its header is not whole JSON") from None
    header.pop("__metadata__", None)
    return header, _LENGTH_BYTES + length


def _are_sizes(values: Any) -> bool:
    return isinstance(values, list) and all(
        isinstance(value, int) and value >= 0 for value in values
    )


class SafetensorsStore(Store):
    """One file, or the index of several."""

    def __init__(self, path: str, is_index: bool) -> None:
        form = "sharded safetensors" if is_index else "safetensors"
        super().__init__(path, form, [path])
        self._places: dict[str, _Place] = {}
        if not is_index:
            self._add_file(path)
            return
        shards = locate.shards_in_index(path)
        self.add_shards(shards)
        if self.why_absent:  # the index has no shapes
            raise UserError(f"{path} cannot be listed: {self.why_absent}.")
        for shard in shards:
            self._add_file(shard)
        if (
            lacking := read_json(path)["weight_map"].keys()
            - self.tensors.keys()
        ):
            self.damage.append(f"no shard holds {min(lacking)}")

    def _add_file(self, path: str) -> None:
        header, data_start = _read_header(path)
        data_bytes = files.size(path) - data_start
        spans = []
        for name, entry in header.items():
            if name in self.tensors:
                raise Damaged(f"two shards hold {name}")
            first, end = self._add_entry(name, entry)
            self._places[name] = _Place(path, data_start + first)
            spans.append((first, end))
            if end > data_bytes:
                self.cut_off.add(name)
        spans.sort()
        starts = [first for first, _ in spans]
        *ends, last_end = [0, *(end for _, end in spans)]
        if starts != ends or last_end < data_bytes:
            self.damage.append("its tensors overlap, or leave bytes unused")

    def _add_entry(self, name: str, entry: Any) -> tuple[int, int]:
        entry = entry if isinstance(entry, dict) else {}
        shape = entry.get("shape")
        offsets = entry.get("data_offsets")
        if (
            not _are_sizes(shape)
            or not _are_sizes(offsets)
            or len(offsets) != 2
        ):
            raise Damaged(f"its header says nothing sound of {name}")
        first, end = offsets
        stored = str(entry.get("dtype"))
        dtype = _DTYPES.get(stored, stored.lower())
        if stored not in _DTYPES:  # such as packed 4-bit floats
            self.not_decoded.add(name)
        elif end - first != math.prod(shape) * numpy_dtype(dtype).itemsize:
            raise Damaged(f"the bytes of {name} do not fit its shape")
        self.add(name, dtype, shape, end - first)
        return first, end

    def _elements(self, name: str, first: int, count: int) -> Array:
        if name in self.cut_off:
            raise Damaged("its data is cut off")
        dtype = numpy_dtype(self.tensors[name].dtype)
        path, start = self._places[name]
        width = dtype.itemsize
        data = files.read(path, count * width, start + first * width)
        return np.frombuffer(data, dtype)

    def array(self, name: str) -> Array:
        tensor = self.tensors[name]
        return self._elements(name, 0, tensor.size).reshape(tensor.shape)

    def pieces(self, name: str) -> Iterator[Array]:
        size = self.tensors[name].size
        step = store.piece_elements()
        for first in range(0, size, step):
            yield self._elements(name, first, min(step, size - first))
