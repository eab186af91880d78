"""Plain arrays: those of an .npz, and those in the shards of TF.js."""

import math
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from tfgauge.base import files
from tfgauge.base.errors import Damaged, NotRead
from tfgauge.base.tensor_types import Array
from tfgauge.readers.checkpoints import archives, store
from tfgauge.readers.checkpoints.archives import errors_as_damage
from tfgauge.readers.checkpoints.store import Run, Store
from tfgauge.readers.file_kinds import pickle_error, read_json
from tfgauge.readers.locate import shard_path

# The arrays of numpy's .npz, which is a zip of .npy files.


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


# The weights of a TF.js layers model: a manifest, and shards of raw bytes.

Entry = dict[str, Any]  # of the manifest


class _PlaceInShards(NamedTuple):
    entry: Entry
    shards: list[str]  # which are one run of bytes, cut anywhere
    start: int


def _stored_dtype(entry: Entry) -> np.dtype[Any]:
    name: str = entry.get("quantization", entry)["dtype"]
    return np.dtype(name).newbyteorder("<")


def _read_across(shards: list[str], start: int, count: int) -> bytes:
    data = b""
    for path in shards:
        size = files.size(path)
        if start < size and len(data) < count:
            data += files.read(path, count - len(data), start)
        start = max(0, start - size)
    return data


class TfjsStore(Store):
    """The manifest has every shape, so it serves without its shards too."""

    def __init__(self, path: str, manifest: list[Entry]) -> None:
        super().__init__(path, "TF.js", [path])
        self.other_parts["config"] = self.disk_bytes
        self._places: dict[str, _PlaceInShards] = {}
        for group in manifest:
            self._add_group(group)

    def _add_group(self, group: Entry) -> None:
        shards = [shard_path(self.path, name) for name in group["paths"]]
        self.add_shards(shards)
        stored = 0 if self.why_absent else sum(map(files.size, shards))
        start = 0
        for entry in group["weights"]:
            name = entry["name"]
            dtype = _stored_dtype(entry)
            size = math.prod(entry["shape"]) * dtype.itemsize
            self.add(name, dtype.name, entry["shape"], size)
            self._places[name] = _PlaceInShards(entry, shards, start)
            start += size
            if start > stored and not self.why_absent:
                self.cut_off.add(name)

    def real_dtype(self, name: str) -> str:
        """That of its values, which may be stored quantized."""
        return str(self._places[name].entry["dtype"])

    def array(self, name: str) -> Array:
        if self.why_absent or name in self.cut_off:
            raise Damaged(self.why_absent or "its data is cut off")
        entry, shards, start = self._places[name]
        data = _read_across(shards, start, self.tensors[name].bytes)
        array = np.frombuffer(data, _stored_dtype(entry))
        quantization = entry.get("quantization", {})
        if "scale" in quantization:
            array = array * quantization["scale"] + quantization["min"]
        return array.reshape(entry["shape"]).astype(entry["dtype"])


def open_tfjs_model(path: str) -> TfjsStore | None:
    """None for JSON that is only an architecture."""
    config = read_json(path)
    if not isinstance(config, dict) or not config.get("weightsManifest"):
        return None
    return TfjsStore(path, config["weightsManifest"])
