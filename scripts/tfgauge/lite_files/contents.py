"""What a TFLite file holds. Tensors and subgraphs go by their numbers."""

import dataclasses
import functools
import math
from dataclasses import field
from typing import NamedTuple

from tfgauge.base.shapes import FREE
from tfgauge.lite_files.flatbuffer import NOTHING, Span
from tfgauge.lite_files.schema import Options

ABSENT = -1  # in the place of an optional input
FLEX = "Flex"  # starts the type of an op that TensorFlow itself runs


class Quantization(NamedTuple):
    """A real value is scale x (stored value - zero point)."""

    scales: Span
    zero_points: Span
    axis: int = 0  # along which they vary, if there are several
    block_size: int = 0  # or else how many elements share each
    scale_dtype: str = "float32"
    zero_point_dtype: str = "int64"
    is_known: bool = True  # or else it is of a scheme that is not read


class SparseLevel(NamedTuple):
    """One dimension as it is stored: dense, or in compressed rows."""

    dense_size: int
    segments: Span
    segment_dtype: str
    indices: Span
    index_dtype: str  # empty if it is dense


class Sparsity(NamedTuple):
    order: tuple[int, ...]  # the dimension of each level; then those of blocks
    blocked: tuple[int, ...]  # the dimensions that are cut into blocks
    levels: list[SparseLevel]


@dataclasses.dataclass(eq=False)
class LiteTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]  # with 1 for each size that is free
    signature: tuple[int, ...]  # with FREE for those
    has_rank: bool  # older files never say
    is_variable: bool  # the state of a fused recurrent op
    data: Span = NOTHING
    external: tuple[int, ...] | None = None  # its data's place in another file
    quantization: Quantization | None = None
    sparsity: Sparsity | None = None
    is_constant: bool = False  # even if the file has been stripped of its data

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_static(self) -> bool:
        return FREE not in self.signature


@dataclasses.dataclass(eq=False)
class Operator:
    type: str  # a builtin op's name, or a custom op's own
    is_custom: bool
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Options
    custom_options: Span

    def option(self, name: str) -> int:
        return self.options[name][0]

    @property
    def is_flex(self) -> bool:
        return self.is_custom and self.type.startswith(FLEX)

    @property
    def builtin(self) -> str:
        """Its type, unless it is custom: such an op may have any name."""
        return "" if self.is_custom else self.type

    @property
    def subgraphs(self) -> list[int]:
        """Those that it calls."""
        return [
            number
            for name, numbers in self.options.items()
            if "subgraph" in name
            for number in numbers
        ]


@dataclasses.dataclass(eq=False)
class Subgraph:
    tensors: list[LiteTensor]
    operators: list[Operator]  # in the order in which they run
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @functools.cached_property
    def variable_names(self) -> dict[int, object]:
        """For each handle that it makes: what all subgraphs know it by."""
        return {
            index: tuple(operator.options.values())
            for operator in self.operators
            if operator.builtin == "VAR_HANDLE"
            for index in operator.outputs
        }


class LiteSignature(NamedTuple):
    key: str  # empty in a file that has no signatures
    subgraph: int
    inputs: dict[str, int]  # the tensor of each name
    outputs: dict[str, int]


@dataclasses.dataclass(eq=False)
class LiteFile:
    path: str  # empty if it is only in memory
    data: memoryview
    subgraphs: list[Subgraph]
    signatures: dict[str, LiteSignature]
    # What it has besides its constants and its graph, by kind.
    other_parts: dict[str, set[Span]] = field(default_factory=dict)

    def view(self, span: Span) -> memoryview:
        return self.data[span.start : span.start + span.size]

    def reachable(self, first: int) -> list[int]:
        """This subgraph, and all that it calls."""
        found = [first]
        seen = {first}
        for number in found:
            for operator in self.subgraphs[number].operators:
                found += sorted(set(operator.subgraphs) - seen)
                seen.update(operator.subgraphs)
        return found
