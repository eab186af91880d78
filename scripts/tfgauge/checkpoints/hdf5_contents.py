"""What an HDF5 file lists: its arrays, and the attributes that Keras writes.

One wrong byte can make the HDF5 library crash or spin, so the file is gone
through in a child process. That reads every attribute, and hands back plain
data.
"""

import contextlib
import dataclasses
import functools
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import field
from typing import Any, NamedTuple

import h5py
import numpy as np

from tfgauge.base import files, isolation
from tfgauge.base.errors import Damaged, NotRead
from tfgauge.checkpoints import archives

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
        found = {}
        for key in item.attrs if self._reads_attributes else ():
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
    whole = isolation.run_isolated(lambda: survey(True), _PATIENCE_SECONDS)
    if isinstance(whole, Contents):
        return whole
    if whole.was_killed:
        raise NotRead(f"The reader of {path} {whole.verb}.")
    arrays = isolation.run_isolated(lambda: survey(False), _PATIENCE_SECONDS)
    if isinstance(arrays, isolation.Crash):
        raise Damaged(f"the HDF5 library {arrays.verb} on it")
    arrays.damage.append(
        f"An attribute is damaged: the HDF5 library {whole.verb} on it"
    )
    return arrays
