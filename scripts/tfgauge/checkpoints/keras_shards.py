"""Keras weights in several HDF5 files, which a .weights.json lists."""

from collections.abc import Iterator

from tfgauge.base import files
from tfgauge.base.data_types import Array
from tfgauge.base.errors import UserError
from tfgauge.checkpoints import locate
from tfgauge.checkpoints.file_kinds import FileKind, kind_of
from tfgauge.checkpoints.hdf5_store import H5Store
from tfgauge.checkpoints.store import Run, Store


def open_shards(index_path: str) -> Iterator[H5Store]:
    for path in locate.keras_shards(index_path):
        if not files.is_file(path):
            raise UserError(f"{path}, a shard of {index_path}, is missing.")
        if kind_of(path) is not FileKind.HDF5:
            raise UserError(f"{path}, a shard of {index_path}, is not HDF5.")
        yield H5Store(path, zipped=False)


class ShardedStore(Store):
    def __init__(self, index_path: str) -> None:
        super().__init__(index_path, "sharded HDF5", [index_path])
        self.add_shards(locate.keras_shards(index_path))
        with self.watch:
            self.shards = list(open_shards(index_path))
        self._shard_of: dict[str, H5Store] = {}
        for shard in self.shards:
            if repeated := self.tensors.keys() & shard.tensors:
                raise UserError(
                    f"Two shards of {index_path} hold {min(repeated)}."
                )
            self.damage += shard.damage
            self.tensors |= shard.tensors
            self._shard_of |= dict.fromkeys(shard.tensors, shard)

    def array(self, name: str) -> Array:
        return self._shard_of[name].array(name)

    def pieces(self, name: str) -> Iterator[Array]:
        return self._shard_of[name].pieces(name)

    def runs(self, name: str) -> Iterator[Run]:
        return self._shard_of[name].runs(name)


def hdf5_files(store: Store) -> list[H5Store]:
    """The open files behind a store of Keras weights; none for another."""
    if isinstance(store, ShardedStore):
        return store.shards
    return [store] if isinstance(store, H5Store) else []


def group_names(store: Store) -> dict[str, str]:
    """The user's name of each group, or "". Of a group that is in several
    shards, only the first has it."""
    names: dict[str, str] = {}
    for part in hdf5_files(store):
        for group, name in part.group_names.items():
            names[group] = names.get(group) or name
    return names
