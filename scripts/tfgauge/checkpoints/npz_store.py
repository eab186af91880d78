"""The arrays of numpy's .npz, which is a zip of .npy files."""

import math
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from tfgauge.base import files
from tfgauge.base.data_types import Array
from tfgauge.base.errors import Damaged, NotRead
from tfgauge.checkpoints import archives, store
from tfgauge.checkpoints.archives import errors_as_damage
from tfgauge.checkpoints.file_kinds import pickle_error
from tfgauge.checkpoints.store import Run, Store


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_column_major: bool
    dtype: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


def _read_header(file: IO[bytes]) -> _Header:
    if np.lib.format.read_magic(file) == (1, 0):
        return _Header(*np.lib.format.read_array_header_1_0(file))
    return _Header(*np.lib.format.read_array_header_2_0(file))


class NpzStore(Store):
    def __init__(self, path: str) -> None:
        super().__init__(path, "npz", [path])
        self._archive = zipfile.ZipFile(files.open_binary(path))
        self._headers: dict[str, _Header] = {}
        for member in self._archive.infolist():
            if not files.is_litter(member.filename):
                self._add_member(member)

    def _add_member(self, member: zipfile.ZipInfo) -> None:
        name = member.filename.removesuffix(".npy")
        with self._archive.open(member) as file:
            header = _read_header(file)
        if header.dtype.hasobject:
            refusal = pickle_error(f"{name} in {self.path}")
            raise NotRead(f"{refusal} Save plain arrays.")
        if header.bytes > member.file_size:
            self.cut_off.add(name)
        size = min(member.compress_size, header.bytes)
        what = f"One element of {name} in {self.path}"
        archives.check_inflation(what, size, header.dtype.itemsize)
        dtype = "string" if header.dtype.kind in "SU" else header.dtype.name
        self._headers[name] = header
        self.add(name, dtype, header.shape, size)

    def _open(self, name: str) -> IO[bytes]:
        if name in self.cut_off:
            raise Damaged("its data is cut off")
        return self._archive.open(name + ".npy")

    def array(self, name: str) -> Array:
        with errors_as_damage(), self._open(name) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def _as_stored(self, name: str) -> Iterator[Array]:
        with errors_as_damage(), self._open(name) as file:
            header = _read_header(file)
            width = max(1, header.dtype.itemsize)
            step = width * max(1, store.PIECE_BYTES // width)
            for start in range(0, header.bytes, step):
                count = min(step, header.bytes - start) // width
                yield np.frombuffer(
                    file.read(count * width), header.dtype, count
                )

    def runs(self, name: str) -> Iterator[Run]:
        return map(Run, self._as_stored(name))

    def pieces(self, name: str) -> Iterator[Array]:
        header = self._headers[name]
        if not header.is_column_major:
            return self._as_stored(name)
        stored = self.tensors[name].bytes
        archives.check_inflation(f"{name} in {self.path}", stored, header.bytes)
        return super().pieces(name)
