"""The weights in a file, listed by layer. No value is read until asked for."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import field

from tfgauge.base.data_types import Array
from tfgauge.checkpoints.store import Store


@dataclasses.dataclass(eq=False)
class StoredArray:
    name: str
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], Array]


def array_in(store: Store, key: str, name: str) -> StoredArray:
    tensor = store.tensors[key]
    read = functools.partial(store.load, key)
    return StoredArray(name, tensor.shape, tensor.dtype, read)


@dataclasses.dataclass(eq=False)
class Group:
    """What the .keras format stores of one object, with its attributes."""

    arrays: list[StoredArray] = field(default_factory=list)
    children: dict[str, Group] = field(default_factory=dict)
    layer_name: str = ""  # the user's, which newer versions store
    vocabulary: Callable[[], bytes] | None = None

    def at(self, path: list[str]) -> Group:
        """The group at this path, which is made if it is not there."""
        group = self
        for name in path:
            group = group.children.setdefault(name, Group())
        return group

    def walk(self) -> Iterator[Group]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def all_arrays(self) -> list[StoredArray]:
        return [array for group in self.walk() for array in group.arrays]


@dataclasses.dataclass
class StoredWeights:
    """One of `tree`, `by_layer` and `named` is set, as the format has it."""

    path: str
    tree: Group | None = None  # .keras and .weights.h5
    by_layer: dict[str, list[StoredArray]] | None = None  # the older .h5
    named: list[StoredArray] | None = None  # TF.js
    backend: str = ""
    why_absent: str = ""  # set if the arrays are listed, but have no data
