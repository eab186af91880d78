"""Copy a Keras file without some tensors, and as if it were not compiled."""

import json
import os
import shutil
import tempfile
import zipfile
from typing import Any, BinaryIO

import h5py

from tfgauge.base import files
from tfgauge.checkpoints import archives
from tfgauge.checkpoints.keras_shards import hdf5_files
from tfgauge.checkpoints.store import PIECE_BYTES, Store


def _groups_above(keys: set[str]) -> set[str]:
    groups = set()
    for key in keys:
        while "/" in key:
            key = key.rpartition("/")[0]
            groups.add(key)
    return groups


class _Copier:
    def __init__(self, store: Store, dropped: set[str]) -> None:
        self.dropped = dropped
        self.changed = _groups_above(dropped)
        self.emptied = self.changed - _groups_above(
            store.tensors.keys() - dropped
        )

    def _copy_attributes(self, source: Any, target: Any) -> None:
        for name, value in source.attrs.items():
            if name == "training_config" and self.dropped:
                continue
            if name == "weight_names" and source.name == "/optimizer_weights":
                continue  # it would list what is gone
            target.attrs.create(
                name, value, dtype=source.attrs.get_id(name).dtype
            )

    def copy(self, source: Any, target: Any) -> None:
        """HDF5 itself copies what is unchanged, in pieces."""
        self._copy_attributes(source, target)
        for name in source:
            path = f"{source.name}/{name}".lstrip("/")
            link = source.get(name, getlink=True)
            if path in self.dropped or path in self.emptied:
                continue
            if not isinstance(link, h5py.HardLink):
                target[name] = link
            elif path in self.changed or name in target:  # from another shard
                self.copy(source[name], target.require_group(name))
            else:
                source.copy(name, target)


def _write_hdf5(store: Store, dropped: set[str], file: BinaryIO) -> None:
    copier = _Copier(store, dropped)
    with h5py.File(file, "w") as target:
        for part in hdf5_files(store):
            copier.copy(part.file, target)


def uncompiled(config: bytes) -> bytes:
    """Keras would build the optimizer, and miss its variables."""

    def without_compiling(entry: dict[str, Any]) -> dict[str, Any]:
        if "class_name" in entry:
            entry.pop("compile_config", None)
        return entry

    return json.dumps(
        json.loads(config, object_hook=without_compiling)
    ).encode()


def _write_archive(
    store: Store, dropped: set[str], file: BinaryIO, scratch: str
) -> None:
    with (
        files.open_binary(store.path) as stream,
        zipfile.ZipFile(stream) as source,
        zipfile.ZipFile(file, "w") as target,
        tempfile.TemporaryFile(dir=scratch) as weights,
    ):
        _write_hdf5(store, dropped, weights)
        weights.seek(0)
        for member in source.infolist():
            name = member.filename
            own = zipfile.ZipInfo(name, member.date_time)
            own.compress_type = member.compress_type
            own.external_attr = member.external_attr
            if name == archives.CONFIG and dropped:
                target.writestr(own, uncompiled(source.read(name)))
                continue
            content = weights if name == archives.WEIGHTS else source.open(name)
            with target.open(own, "w", force_zip64=True) as written:
                shutil.copyfileobj(content, written, PIECE_BYTES)


def write_keras_file(
    store: Store, dropped: set[str], path: str, final_path: str
) -> None:
    """An archive's weights are put together on the disk of `final_path`."""
    with open(path, "w+b") as file:
        if store.format == "Keras archive":
            scratch = os.path.dirname(os.path.abspath(final_path))
            _write_archive(store, dropped, file, scratch)
        else:
            _write_hdf5(store, dropped, file)
