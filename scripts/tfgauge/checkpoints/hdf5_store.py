"""The arrays of a Keras file: .h5, .weights.h5 or .keras. No model is built."""

import contextlib
import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfgauge.base import data_types
from tfgauge.base.data_types import Array, numpy_dtype
from tfgauge.checkpoints import archives, hdf5_contents
from tfgauge.checkpoints.archives import errors_as_damage
from tfgauge.checkpoints.store import (
    Run,
    Store,
    check_can_be_spelled_out,
    piece_elements,
)

Window = tuple[int | slice, ...]


class H5Store(Store):
    def __init__(self, path: str, zipped: bool) -> None:
        super().__init__(path, "Keras archive" if zipped else "HDF5", [path])
        self._member = archives.WEIGHTS if zipped else None
        contents = hdf5_contents.read_contents(path, self._member)
        self.groups = contents.groups
        self.damage = contents.damage
        self.is_of_keras = contents.is_of_keras
        for name, dataset in contents.arrays.items():
            self.add(name, dataset.dtype, dataset.shape, dataset.bytes)
        # Keras 3 has a group for each object. This is the user's name for it.
        self.group_names = {
            group.removesuffix("/vars"): str(attributes.get("name", ""))
            for group, attributes in self.groups.items()
            if group.endswith("/vars")
        }

    @functools.cached_property
    def file(self) -> Any:
        stack = contextlib.ExitStack()
        # HDF5 crashes if it is left to close a Python file when Python is gone.
        weakref.finalize(self, stack.close)
        with errors_as_damage():
            opened = hdf5_contents.opened(self.path, self._member)
            return stack.enter_context(opened)

    def find_damage(self) -> list[str]:
        if self._member:
            return self.damage + archives.damaged_members(self.path)
        return self.damage

    def _typed(self, name: str, value: Array) -> Array:
        dtype = self.tensors[name].dtype
        if value.dtype.kind == "V" and dtype in data_types.WIDTHS:
            return value.view(numpy_dtype(dtype))
        return value

    def _read(self, name: str, window: Window) -> Array:
        return self._typed(name, np.asarray(self.file[name][window]))

    def _written_chunks(self, name: str) -> Iterator[Window]:
        dataset = self.file[name]
        if not self._unwritten_elements(name):  # this way is much faster
            yield from dataset.iter_chunks()
            return
        for number in range(dataset.id.get_num_chunks()):
            corner = dataset.id.get_chunk_info(number).chunk_offset
            sides = zip(corner, dataset.chunks, strict=True)
            yield tuple(slice(at, at + size) for at, size in sides)

    def _unwritten_elements(self, name: str) -> int:
        """A lower bound. They are not stored, and read as the fill value."""
        dataset = self.file[name]
        if dataset.chunks is None:
            return 0 if self.tensors[name].bytes else int(dataset.size)
        room = dataset.id.get_num_chunks() * math.prod(dataset.chunks)
        return max(0, int(dataset.size - room))

    def array(self, name: str) -> Array:
        with errors_as_damage():
            check_can_be_spelled_out(self._unwritten_elements(name))
            return self._read(name, ())

    def runs(self, name: str) -> Iterator[Run]:
        """Chunk by chunk if it has any, since each is inflated whole."""
        tensor = self.tensors[name]
        unwritten = tensor.size
        with errors_as_damage():
            dataset = self.file[name]
            if not unwritten or (tensor.bytes and not dataset.chunks):
                yield from super().runs(name)
                return
            if dataset.chunks:
                for chunk in self._written_chunks(name):
                    values = self._read(name, chunk).reshape(-1)
                    unwritten -= values.size
                    yield Run(values)
            if unwritten:
                fill = np.array([dataset.fillvalue], dataset.dtype)
                yield Run(self._typed(name, fill), unwritten)

    def pieces(self, name: str) -> Iterator[Array]:
        shape = self.tensors[name].shape
        if not shape:
            yield from super().pieces(name)
            return
        # Go along the first axis whose rows fit in a piece.
        axis = 0
        while math.prod(shape[axis + 1 :]) > piece_elements():
            axis += 1
        rows = piece_elements() // max(1, math.prod(shape[axis + 1 :]))
        with errors_as_damage():
            check_can_be_spelled_out(self._unwritten_elements(name))
            for before in np.ndindex(shape[:axis]):
                for start in range(0, shape[axis], rows):
                    window = (*before, slice(start, start + rows))
                    yield self._read(name, window).reshape(-1)
