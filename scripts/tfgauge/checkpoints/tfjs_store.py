"""The weights of a TF.js layers model: a manifest, and shards of raw bytes."""

import math
from typing import Any, NamedTuple

import numpy as np

from tfgauge.base import files
from tfgauge.base.data_types import Array
from tfgauge.base.errors import Damaged
from tfgauge.checkpoints.file_kinds import read_json
from tfgauge.checkpoints.locate import shard_path
from tfgauge.checkpoints.store import Store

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
