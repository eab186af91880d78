"""Files of arrays: numpy's .npz, and Keras's .h5, .weights.h5 and .keras."""

import io
import math
import os
import shutil
import struct
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from tfgauge.base import data_types, files
from tfgauge.base.data_types import Array, numpy_dtype
from tfgauge.base.errors import Damaged, UserError, first_line
from tfgauge.checkpoints.file_kinds import pickle_error
from tfgauge.checkpoints.store import (
    Run,
    Store,
    check_can_be_spelled_out,
    piece_elements,
)

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError)
# What zipfile, numpy and h5py raise on a damaged file.
READ_ERRORS = (*_ZIP_ERRORS, KeyError, RuntimeError, TypeError)


def _name_of(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "SUO" else dtype.name


def _length(element: Any) -> int:
    """The bytes of a string, or of an array whose length varies."""
    if isinstance(element, bytes | str):
        return len(element)
    return int(getattr(element, "nbytes", 0))


class NpzStore(Store):
    def __init__(self, path: str) -> None:
        super().__init__(path, "npz", [path])
        self.archive = zipfile.ZipFile(files.open_binary(path))
        for member in self.archive.infolist():
            self._add_member(member)

    def _add_member(self, member: zipfile.ZipInfo) -> None:
        name = member.filename.removesuffix(".npy")
        with self.archive.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.hasobject:
            refusal = pickle_error(f"{name} in {self.path}")
            raise UserError(f"{refusal} Save plain arrays.")
        size = min(member.compress_size, dtype.itemsize * math.prod(shape))
        self.add(name, _name_of(dtype), shape, size)

    def array(self, name: str) -> Array:
        try:
            with self.archive.open(name + ".npy") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except _ZIP_ERRORS as error:
            raise Damaged(first_line(error)) from None


def _unzip_weights(path: str) -> BinaryIO:
    """A .keras file's weights in a temporary file: HDF5 seeks a lot, which is
    slow inside a zip."""
    unzipped = tempfile.TemporaryFile()  # noqa: SIM115
    with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
        shutil.copyfileobj(archive.open("model.weights.h5"), unzipped)
    return unzipped


class _Window(io.RawIOBase):
    """A range of a file's bytes, as a file of its own."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self.file = file
        self.start = start
        self.size = size
        self.position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_CUR: self.position, io.SEEK_END: self.size}
        self.position = origins.get(whence, 0) + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        wanted = max(0, min(len(target), self.size - self.position))
        self.file.seek(self.start + self.position)
        data = self.file.read(wanted)
        target[: len(data)] = data
        self.position += len(data)
        return len(data)


def _weights_in_place(path: str) -> BinaryIO | _Window:
    """Keras does not compress its weights, so they can be read where they lie,
    though without the archive's checksum."""
    file = files.open_binary(path)
    member = zipfile.ZipFile(file).getinfo("model.weights.h5")
    if member.compress_type != zipfile.ZIP_STORED:
        return _unzip_weights(path)
    # The member's header has 30 bytes, and ends with two more lengths.
    header = files.read(path, 30, member.header_offset).ljust(30, b"\0")
    start = member.header_offset + 30 + sum(struct.unpack("<HH", header[26:]))
    return _Window(file, start, member.file_size)


class H5Store(Store):
    """The arrays of a Keras file. No model is built."""

    def __init__(self, path: str, zipped: bool, in_place: bool = False) -> None:
        import h5py

        super().__init__(path, "Keras archive" if zipped else "HDF5", [path])
        source: str | BinaryIO | _Window = path
        if zipped and in_place:
            source = _weights_in_place(path)
        elif zipped:
            source = _unzip_weights(path)
        elif files.has_scheme(path) or os.path.islink(path):
            source = files.open_binary(path)
        self.source = source
        self.file = h5py.File(source, "r")
        # HDF5 crashes if it is left to close a Python file when Python is gone.
        weakref.finalize(self, self.file.close)
        # Keras 3 has a group for each object. This is the user's name for it.
        self.group_names: dict[str, str] = {}
        self.file.visititems(self._add_item)

    def array_once_closed(self, name: str) -> Array:
        """HDF5 lets nobody write a file that is open. So a model, which may
        live on in the user's program, opens it only for each read."""
        import h5py

        try:
            self.file = h5py.File(self.source, "r")
            with self.file:
                return self.array(name)
        except READ_ERRORS as error:
            raise Damaged(first_line(error)) from None

    def _add_item(self, name: str, item: Any) -> None:
        if getattr(item, "shape", None) is None:  # a group, or empty
            if name.endswith("/vars"):
                own_name = str(item.attrs.get("name", ""))
                self.group_names[name.removesuffix("/vars")] = own_name
            return
        if item.external or item.is_virtual:
            raise UserError(f"{name} in {self.path} points into another file.")
        dtype = "string" if item.dtype.hasobject else _name_of(item.dtype)
        if item.dtype.kind == "V" and not item.dtype.names:
            # Keras stores the types that HDF5 lacks as opaque bytes, not always
            # with a dtype attribute. Only one of those types has two bytes.
            assumed = "bfloat16" if item.dtype.itemsize == 2 else dtype
            dtype = str(item.attrs.get("dtype", assumed))
        tensor = self.add(name, dtype, item.shape, item.id.get_storage_size())
        if item.dtype.hasobject and tensor.bytes:
            # The storage size counts only the pointers to the elements.
            tensor.bytes += sum(map(_length, np.asarray(item[()], object).flat))

    def _read(self, name: str, rows: tuple[int | slice, ...]) -> Array:
        try:
            value = np.asarray(self.file[name][rows])
        except READ_ERRORS as error:
            raise Damaged(first_line(error)) from None
        return self._typed(name, value)

    def _typed(self, name: str, value: Array) -> Array:
        dtype = self.tensors[name].dtype
        if value.dtype.kind == "V" and dtype in data_types.WIDTHS:
            return value.view(numpy_dtype(dtype))
        return value

    def array(self, name: str) -> Array:
        check_can_be_spelled_out(self._unwritten_elements(name))
        return self._read(name, ())

    def _written_chunks(self, name: str) -> list[tuple[slice, ...]]:
        dataset = self.file[name]
        chunks = []
        for number in range(dataset.id.get_num_chunks()):
            corner = dataset.id.get_chunk_info(number).chunk_offset
            sides = zip(corner, dataset.chunks, strict=True)
            chunks.append(tuple(slice(at, at + size) for at, size in sides))
        return chunks

    def _unwritten_elements(self, name: str) -> int:
        """A lower bound. They are not stored, and read as the fill value."""
        dataset = self.file[name]
        if dataset.chunks is None:
            return 0 if self.tensors[name].bytes else int(dataset.size)
        room = dataset.id.get_num_chunks() * math.prod(dataset.chunks)
        return max(0, int(dataset.size - room))

    def runs(self, name: str) -> Iterator[Run]:
        if not self._unwritten_elements(name):
            yield from super().runs(name)
            return
        dataset = self.file[name]
        unwritten = math.prod(dataset.shape)
        if dataset.chunks:
            for chunk in self._written_chunks(name):
                values = self._read(name, chunk).reshape(-1)
                unwritten -= values.size
                yield Run(values)
        fill = np.array([dataset.fillvalue], dataset.dtype)
        yield Run(self._typed(name, fill), unwritten)

    def pieces(self, name: str) -> Iterator[Array]:
        shape = self.tensors[name].shape
        if not shape:
            yield from super().pieces(name)
            return
        check_can_be_spelled_out(self._unwritten_elements(name))
        # Go along the first axis whose rows fit in a piece.
        axis = 0
        while math.prod(shape[axis + 1 :]) > piece_elements():
            axis += 1
        rows = piece_elements() // max(1, math.prod(shape[axis + 1 :]))
        for before in np.ndindex(shape[:axis]):
            for start in range(0, shape[axis], rows):
                window = (*before, slice(start, start + rows))
                yield self._read(name, window).reshape(-1)
