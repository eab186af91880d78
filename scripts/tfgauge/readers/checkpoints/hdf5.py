"""HDF5 files of weights, alone, in a .keras file or in shards."""

import contextlib
import dataclasses
import functools
import json
import math
import os
import re
import weakref
from collections.abc import Iterator
from dataclasses import field
from typing import Any, NamedTuple

import h5py
import numpy as np

from tfgauge.base import files, processes, tensor_types
from tfgauge.base.errors import Damaged, NotRead, UserError
from tfgauge.base.tensor_types import Array, numpy_dtype
from tfgauge.readers import locate
from tfgauge.readers.checkpoints import archives
from tfgauge.readers.checkpoints.archives import errors_as_damage
from tfgauge.readers.checkpoints.store import (
    Run,
    Store,
    check_can_be_spelled_out,
    piece_elements,
)
from tfgauge.readers.file_kinds import FileKind, kind_of

# What an HDF5 file lists: its arrays, and the attributes that Keras writes.
#
# One wrong byte can make the HDF5 library crash or spin, so the file is gone
# through in a child process. That reads every attribute, and hands back plain
# data.

Attributes = dict[str, Any]  # texts, numbers and lists of them

_PATIENCE_SECONDS = 3  # for one call of the library; a usual one takes 0.1 ms
_DEEPEST_GROUP = 256
_KERAS_ATTRIBUTE = re.compile(
    r"""name | backend | keras_version | (model|training)_config
    | (layer|weight)_names\d* | nb_(layers|params)
    """,
    re.VERBOSE,
)


class Dataset(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    bytes: int


@dataclasses.dataclass
class Contents:
    """Arrays and groups go by their paths. The root's is empty."""

    arrays: dict[str, Dataset] = field(default_factory=dict)
    groups: dict[str, Attributes] = field(default_factory=dict)
    damage: list[str] = field(default_factory=list)

    @property
    def is_of_keras(self) -> bool:
        marks = {"vars", "layers", "layer_names", "model_weights", "nb_layers"}
        return not marks.isdisjoint([*self.groups, *self.groups.get("", {})])


def listed(attributes: Attributes, key: str) -> list[str]:
    """A long list of names is cut into attributes that are numbered from 0."""
    if key in attributes:
        return [str(name) for name in attributes[key] or ()]
    names: list[str] = []
    number = 0
    while f"{key}{number}" in attributes:
        names += listed(attributes, f"{key}{number}")
        number += 1
    return names


@contextlib.contextmanager
def opened(path: str, member: str | None) -> Iterator[Any]:
    """An h5py.File, of the file itself or of this member of an archive. Given a
    Python file in place of a path, HDF5 takes no lock."""
    source: Any
    if member:
        source = archives.open_in_place(path, member)
    else:
        source = files.open_binary(path)
    with source, h5py.File(source, "r") as file:
        yield file


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return value if isinstance(value, str | int | float) else None


def _length(element: Any) -> int:
    """The bytes of a string, or of an array whose length varies."""
    if isinstance(element, bytes | str):
        return len(element)
    return int(getattr(element, "nbytes", 0))


class _Survey:
    def __init__(
        self, path: str, file_size: int, reads_attributes: bool
    ) -> None:
        self.contents = Contents()
        self._path = path
        self._file_size = file_size
        self._reads_attributes = reads_attributes
        self._seen: set[int] = set()  # an object may have several names

    def _attributes(self, item: Any) -> Attributes:
        if not self._reads_attributes:
            return {}
        found = {}
        for key in item.attrs:
            with contextlib.suppress(TypeError):  # a type that numpy lacks
                found[key] = _plain(item.attrs[key])
        return found

    def _dtype(self, dataset: Any) -> str:
        dtype = dataset.dtype
        stated = self._attributes(dataset).get("dtype")
        if dtype.hasobject or dtype.kind in "SU":
            return "string"
        if dtype.kind != "V" or dtype.names:
            return str(dtype.name)
        # Keras stores the types that HDF5 lacks as opaque bytes, not always
        # with a dtype attribute. Only one of those types has two bytes.
        return str(
            stated or ("bfloat16" if dtype.itemsize == 2 else dtype.name)
        )

    def _stored_bytes(self, name: str, dataset: Any) -> int:
        size: int = dataset.id.get_storage_size()
        width = dataset.id.get_type().get_size()
        whole: int = width * dataset.size
        is_plain = not dataset.chunks and not dataset.dtype.hasobject
        if size > self._file_size or (is_plain and size not in (0, whole)):
            self.contents.damage.append(
                f"{name} is damaged: it claims {size:,} bytes"
            )
            return min(whole, self._file_size)
        if dataset.chunks and size:
            chunk = width * math.prod(dataset.chunks)
            stored = size // max(1, dataset.id.get_num_chunks())
            what = f"A chunk of {name} in {self._path}"
            archives.check_inflation(what, stored, chunk)
        if dataset.dtype.hasobject and size >= dataset.size > 0:
            # The storage size counts only the pointers to the elements.
            size += sum(map(_length, np.asarray(dataset[()], object).flat))
        return size

    def _elsewhere(self, name: str) -> NotRead:
        return NotRead(f"{name} in {self._path} points into another file.")

    def _add_dataset(self, name: str, dataset: Any) -> None:
        if dataset.external or dataset.is_virtual:
            raise self._elsewhere(name)
        size = self._stored_bytes(name, dataset)
        found = Dataset(self._dtype(dataset), dataset.shape, size)
        self.contents.arrays[name] = found

    def _check_link(self, name: str, group: Any, key: str, link: Any) -> None:
        """What a link leads to is listed under its own name, or not at all."""
        if isinstance(link, h5py.SoftLink):
            is_there = group.get(key) is not None
        else:
            folder = os.path.dirname(self._path)
            is_there = os.path.exists(os.path.join(folder, link.filename))
            if is_there:
                raise self._elsewhere(name)
        if not is_there:
            self.contents.damage.append(
                f"{name} is damaged: it is a link to something that is missing"
            )

    def _check_attributes(self, path: str, group: Any) -> None:
        """Keras could not load a file that lacks what these list."""
        attributes = self.contents.groups[path]
        names = listed(attributes, "layer_names")
        for name in names + listed(attributes, "weight_names"):
            if name not in group:
                self.contents.damage.append(
                    f"{path or 'It'} is damaged: its {name} is missing"
                )
        try:
            json.loads(attributes.get("model_config", "{}"))
        except json.JSONDecodeError:
            self.contents.damage.append(
                "model_config is damaged: it is no JSON"
            )
        except RecursionError:  # that is for the model's reader to refuse
            pass

    def add_group(self, path: str, group: Any) -> None:
        if path.count("/") >= _DEEPEST_GROUP:
            raise NotRead(
                f"{self._path} has groups that are nested more than "
                f"{_DEEPEST_GROUP} deep, which is the limit."
            )
        self.contents.groups[path] = {
            key: value
            for key, value in self._attributes(group).items()
            if _KERAS_ATTRIBUTE.fullmatch(key)
        }
        self._seen.add(hash(group.id))
        for key in sorted(group):
            name = f"{path}/{key}".lstrip("/")
            link = group.get(key, getlink=True)
            if not isinstance(link, h5py.HardLink):
                self._check_link(name, group, key, link)
                continue
            item = group[key]
            if hash(item.id) in self._seen:
                continue
            if isinstance(item, h5py.Group):
                self.add_group(name, item)
            elif getattr(item, "shape", None) is not None:
                self._seen.add(hash(item.id))
                self._add_dataset(name, item)
        self._check_attributes(path, group)


def _survey(path: str, member: str | None, reads_attributes: bool) -> Contents:
    with archives.errors_as_damage(), opened(path, member) as file:
        survey = _Survey(path, file.id.get_filesize(), reads_attributes)
        survey.add_group("", file)
    return survey.contents


def read_contents(path: str, member: str | None = None) -> Contents:
    """Raises Damaged if not even its arrays can be listed."""
    survey = functools.partial(_survey, path, member)
    whole = processes.run_isolated(lambda: survey(True), _PATIENCE_SECONDS)
    if isinstance(whole, Contents):
        return whole
    if whole.was_killed:
        raise NotRead(f"The reader of {path} {whole.verb}.")
    arrays = processes.run_isolated(lambda: survey(False), _PATIENCE_SECONDS)
    if isinstance(arrays, processes.Crash):
        raise Damaged(f"the HDF5 library {arrays.verb} on it")
    arrays.damage.append(
        f"An attribute is damaged: the HDF5 library {whole.verb} on it"
    )
    return arrays


# The arrays of a Keras file: .h5, .weights.h5 or .keras. No model is built.

Window = tuple[int | slice, ...]


class H5Store(Store):
    def __init__(self, path: str, zipped: bool) -> None:
        super().__init__(path, "Keras archive" if zipped else "HDF5", [path])
        self._member = archives.WEIGHTS if zipped else None
        contents = read_contents(path, self._member)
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
            return stack.enter_context(opened(self.path, self._member))

    def find_damage(self) -> list[str]:
        if self._member:
            return self.damage + archives.damaged_members(self.path)
        return self.damage

    def _typed(self, name: str, value: Array) -> Array:
        dtype = self.tensors[name].dtype
        if value.dtype.kind == "V" and dtype in tensor_types.WIDTHS:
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


# Keras weights in several HDF5 files, which a .weights.json lists.


def open_shards(index_path: str) -> Iterator[H5Store]:
    for path in locate.shards_in_index(index_path):
        if not files.is_file(path):
            raise UserError(f"{path}, a shard of {index_path}, is missing.")
        if kind_of(path) is not FileKind.HDF5:
            raise UserError(f"{path}, a shard of {index_path}, is not HDF5.")
        yield H5Store(path, zipped=False)


class ShardedStore(Store):
    def __init__(self, index_path: str) -> None:
        super().__init__(index_path, "sharded HDF5", [index_path])
        self.add_shards(locate.shards_in_index(index_path))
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
