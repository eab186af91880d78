"""A Store is a file of named tensors, whatever its format."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfgauge.base import files
from tfgauge.base.errors import Damaged, UserError
from tfgauge.base.files import Watch
from tfgauge.base.tensor_types import Array
from tfgauge.readers.file_kinds import is_lfs_pointer

PIECE_BYTES = 2**20  # how much of a tensor is read at a time
LARGE_BYTES = 2**17  # a graph's constant of this size is worth naming
OTHER_SLOT = "slot_"  # starts the kind of a slot whose purpose is not known
_MOST_IMPLIED_ELEMENTS = 2**26


@dataclasses.dataclass(slots=True)
class Tensor:
    name: str  # its key in the file
    dtype: str
    shape: tuple[int, ...]
    bytes: int  # as stored
    label: str = ""  # the variable's own name, where the key is not
    role: str = "weights"  # one of roles.ROLES, or of roles.FOR_INFERENCE
    # In a Keras file, for an optimizer's variable:
    optimizer: str = ""  # the optimizer's HDF5 group
    slot_kind: str = ""  # such as optimizer/momentum

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Attachment(NamedTuple):
    """What a model needs besides its tensors, such as a vocabulary."""

    name: str
    role: str  # assets or graph_constants
    bytes: int


class Run(NamedTuple):
    """Elements that a tensor holds, a number of times over."""

    values: Array
    times: int = 1


def check_can_be_spelled_out(implied: int) -> None:
    """A small file can declare terabytes of one repeated value."""
    if implied > _MOST_IMPLIED_ELEMENTS:
        raise Damaged(f"it repeats one value {implied:,} times")


def shard_paths(stem: str, count: int) -> list[str]:
    return [f"{stem}-{i:05}-of-{count:05}" for i in range(count)]


def piece_elements() -> int:
    """How many elements a piece has where it is not cut by bytes."""
    return PIECE_BYTES // 4


class Store:
    """What every format offers. Reading damaged data raises Damaged."""

    def __init__(self, path: str, form: str, own_files: list[str]) -> None:
        # That of a SavedModel or an unzipped .keras file, if it was asked for.
        self.model_folder: str | None = None
        self.path = path
        self.format = form
        self.tensors: dict[str, Tensor] = {}
        self.own_files = list(own_files)
        self.watch = Watch(own_files)
        self.disk_bytes = sum(files.size(own) for own in own_files)
        self.why_absent = ""  # set if the tensors are listed, but have no data
        self.is_lfs_pointer = False  # the data is absent for that reason
        self.cut_off: set[str] = set()  # tensors whose data ends too soon
        self.damage: list[str] = []  # what else was seen on opening it
        self.not_decoded: set[str] = set()  # whose values we cannot get at
        self.roles_from = "structure"  # or "names", if it has nothing else
        self.warnings: list[str] = []
        self.attachments: list[Attachment] = []
        # The bytes of neither tensors nor attachments, by kind, where known.
        self.other_parts: dict[str, int] = {}

    def add(
        self, name: str, dtype: str, shape: Iterable[int], size: int
    ) -> Tensor:
        self.tensors[name] = Tensor(name, dtype, tuple(shape), size)
        return self.tensors[name]

    def add_shards(self, paths: list[str]) -> None:
        """Add the files that hold its data to its own."""
        self.watch.add(paths)
        for path in paths:
            if not files.is_file(path):
                self.why_absent = f"the data shard {path} is missing"
            elif is_lfs_pointer(path):
                self.is_lfs_pointer = True
                self.why_absent = (
                    f"{path} is a Git LFS pointer (run `git lfs pull`)"
                )
            else:
                self.own_files.append(path)
                self.disk_bytes += files.size(path)

    def find_damage(self) -> list[str]:
        """What is damaged that reading each tensor would not show. This may
        read the whole file."""
        return self.damage

    def refuse_damage(self) -> None:
        if self.damage:
            raise UserError(f"In {self.path}: {self.damage[0]}.")

    def load(self, name: str) -> Array:
        """A tensor for a model to compute with, maybe long after opening."""
        with self.watch:
            try:
                return self.array(name)
            except Damaged as error:
                raise UserError(
                    f"{name} in {self.path} is damaged: {error}."
                ) from None

    def array(self, name: str) -> Array:
        """The whole of a tensor."""
        raise NotImplementedError

    def pieces(self, name: str) -> Iterator[Array]:
        """A tensor's elements in order, a flat piece at a time."""
        flat = self.array(name).reshape(-1)
        step = piece_elements()
        for start in range(0, flat.size, step):
            yield flat[start : start + step]

    def runs(self, name: str) -> Iterator[Run]:
        """A tensor's elements in any order, with no repeat spelled out."""
        return map(Run, self.pieces(name))

    def text(self, name: str) -> bytes:
        """The value of a scalar string."""
        return bytes(self.array(name).item())


class JoinedStore(Store):
    """Several files as one. Each one's keys get its prefix."""

    def __init__(self, form: str, parts: dict[str, Store]) -> None:
        stores = list(parts.values())
        own_files = [path for part in stores for path in part.own_files]
        super().__init__(stores[0].path, form, own_files)
        self._parts = stores
        self._sources: dict[str, tuple[Store, str]] = {}
        for prefix, part in parts.items():
            for key, tensor in part.tensors.items():
                name = prefix + key
                self.tensors[name] = dataclasses.replace(tensor, name=name)
                self._sources[name] = part, key
            self.cut_off |= {prefix + key for key in part.cut_off}
            self.not_decoded |= {prefix + key for key in part.not_decoded}
            self.damage += part.damage
            self.warnings += part.warnings
            self.why_absent = self.why_absent or part.why_absent

    def find_damage(self) -> list[str]:
        return [each for part in self._parts for each in part.find_damage()]

    def array(self, name: str) -> Array:
        part, key = self._sources[name]
        return part.array(key)

    def pieces(self, name: str) -> Iterator[Array]:
        part, key = self._sources[name]
        return part.pieces(key)

    def runs(self, name: str) -> Iterator[Run]:
        part, key = self._sources[name]
        return part.runs(key)
