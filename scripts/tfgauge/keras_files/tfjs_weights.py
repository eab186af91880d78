"""The weights of a TF.js layers model: a manifest, and shards of raw bytes."""

import functools
import math
from typing import Any

import numpy as np

from tfgauge.base import files
from tfgauge.base.data_types import Array
from tfgauge.base.errors import UserError
from tfgauge.checkpoints.file_kinds import is_lfs_pointer
from tfgauge.checkpoints.locate import shard_path
from tfgauge.keras_files.network import Settings
from tfgauge.keras_files.stored import StoredArray, StoredWeights


def _stored_dtype(entry: Settings) -> np.dtype[Any]:
    name: str = entry.get("quantization", entry)["dtype"]
    return np.dtype(name).newbyteorder("<")


def _byte_count(entry: Settings) -> int:
    return int(math.prod(entry["shape"]) * _stored_dtype(entry).itemsize)


def _read_across(paths: list[str], start: int, count: int) -> bytes:
    """A group's shards are one run of bytes, cut anywhere."""
    data = b""
    for path in paths:
        size = files.size(path)
        if start < size and len(data) < count:
            data += files.read(path, count - len(data), start)
        start = max(0, start - size)
    return data


def _read(entry: Settings, paths: list[str], start: int) -> Array:
    data = _read_across(paths, start, _byte_count(entry))
    array = np.frombuffer(data, _stored_dtype(entry)).reshape(entry["shape"])
    quantization = entry.get("quantization", {})
    if "scale" in quantization:
        array = array * quantization["scale"] + quantization["min"]
    return array.astype(entry["dtype"])


def _why_absent(paths: list[str], needed_bytes: int) -> str:
    for path in paths:
        if not files.is_file(path):
            return f"the shard {path} is missing"
        if is_lfs_pointer(path):
            return f"{path} is a Git LFS pointer (run `git lfs pull`)"
    if sum(files.size(path) for path in paths) < needed_bytes:
        raise UserError(f"{paths[-1]} is cut off.")
    return ""


def list_weights(path: str, manifest: list[Settings]) -> StoredWeights:
    """The manifest has every shape, so it serves without its shards too."""
    arrays = []
    weights = StoredWeights(path)
    for group in manifest:
        paths = [shard_path(path, name) for name in group["paths"]]
        start = 0
        for entry in group["weights"]:
            read = functools.partial(_read, entry, paths, start)
            shape = tuple(entry["shape"])
            arrays.append(
                StoredArray(entry["name"], shape, entry["dtype"], read)
            )
            start += _byte_count(entry)
        weights.why_absent = weights.why_absent or _why_absent(paths, start)
    weights.named = arrays
    return weights
