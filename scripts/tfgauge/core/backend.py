"""The seam between the tools and the formats.

    Backend (a loaded model) -> plan() -> Job -+- count()   -> Table
                                               +- start()   -> Runnable
                                               +- buffers() -> Buffers

graph/backend.py and lite/backend.py are its two implementations.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from typing import Any, ClassVar, NamedTuple, TypedDict

from tfgauge.base import machine
from tfgauge.base.errors import UserError, name_a_few, option, worded
from tfgauge.base.tensor_types import Shape
from tfgauge.core import feed_plans
from tfgauge.core.feed_plans import Feed
from tfgauge.core.layers import ByLayer
from tfgauge.core.lifetimes import Buffers
from tfgauge.core.request import ParsedRequest, Request
from tfgauge.core.table import Table
from tfgauge.core.timing import Runnable
from tfgauge.readers.protos.nodes import node_of

USUAL_SIGNATURES = ("serving_default", "predict", "serve", "default")
# These are refused as a flag is, though no one flag stands for them.
DEVICE_FILE = "A device file for --device"
VIEW_OF_A_RUN = "A view of time, memory or occurrence"


@dataclasses.dataclass
class Signature:
    inputs: dict[str, str]  # the tensor of each key
    outputs: dict[str, str]
    shapes: dict[str, Shape] = field(default_factory=dict)  # by tensor
    aliases: dict[str, str] = field(default_factory=dict)  # more keys, for -o
    # A saved signature's inputs have no order. This gives the args and kwargs
    # of the model's functions, from which input_order.find() may recover it.
    functions: Callable[[], Iterable[Any]] | None = None


class TensorEntry(TypedDict):
    """An input or an output, as --list_io shows it."""

    name: str
    tensor: str
    dtype: str
    shape: Shape


TensorGroups = dict[str, list[TensorEntry]]  # such as the inputs and outputs


class LeftOutLayer(NamedTuple):
    """A layer, or a part of a training step, whose work is not seen."""

    name: str
    type: str
    reason: str
    assumption: str = ""  # about its output
    shape_is_guessed: bool = False  # so later counts may be too high or low


class Allocations(NamedTuple):
    peaks: list[int]  # the most bytes in each run, without weights and feeds
    seconds: float  # that a run takes


class Traffic(NamedTuple):
    """What a bound on the time needs beside the counts."""

    op_bytes: dict[str, int]  # that each op reads and writes, over all its runs
    product_dtypes: dict[str, list[str]]  # of each product's operands
    output_bytes: int  # less a cache, which can be updated in place


class TrainingSetup(NamedTuple):
    """What a training step is made of, in words."""

    loss: str
    optimizer: str
    mode: str  # of dropout and batch norm, if that is not training mode
    accumulation_steps: int = 1  # one step in so many updates the weights


@dataclasses.dataclass
class Backend(ABC):
    """A loaded model, from which jobs can be planned."""

    path: str
    format: str  # as the reports name it
    signatures: dict[str, Signature]
    warnings: list[str]

    # Why a flag means nothing for this kind of model, by the flag.
    cannot_honour: ClassVar[Mapping[str, str]] = {}
    kind: ClassVar[str]  # as it stands in such a sentence
    # Its runtime plans one block for all tensors but the weights. Whether that
    # fits is worth knowing even for a fixed batch, or as a bound.
    has_arena: ClassVar[bool] = False

    @classmethod
    def refuse(cls, flags: Iterable[str]) -> None:
        """Raise an error if any of these cannot be honoured."""
        for flag in flags:
            if why := cls.cannot_honour.get(flag):
                raise UserError(
                    worded(
                        "{flag} means nothing for {kind}: {why}.",
                        flag=option(flag) if flag[0] == "-" else flag,
                        kind=cls.kind,
                        why=worded(why),
                    )
                )

    @classmethod
    def needs_tensorflow(cls) -> bool:
        """To run a job."""
        return True

    def choose_signature(self, asked: ParsedRequest) -> str | None:
        """The key of the one asked for, or of the one sensible choice."""
        keys = list(self.signatures)
        if asked.signature in keys:
            return asked.signature
        if asked.signature is not None:
            offer = (
                f"It has {name_a_few(keys, 20)}." if keys else "It has none."
            )
            raise UserError(
                f"{self.path} has no signature {asked.signature}. {offer}"
            )
        for key in USUAL_SIGNATURES:
            if key in keys:
                return key
        if len(keys) > 1 and not asked.outputs:
            raise UserError(
                worded(
                    "{path} has several signatures and no default. Pass "
                    "{--signature} with one of {names}.",
                    path=self.path,
                    names=name_a_few(keys, 20),
                )
            )
        return keys[0] if len(keys) == 1 else None

    def input_names(self, asked: ParsedRequest) -> list[str]:
        key = self.choose_signature(asked)
        return [] if key is None else list(self.signatures[key].inputs)

    def can_be_fed(self, name: str, asked: ParsedRequest) -> bool:
        return node_of(name) in self.input_names(asked)

    def own_part_of(self, asked: ParsedRequest) -> ParsedRequest:
        """Of a request for several models, which name their inputs differently.

        Each takes the -i that it has an input for; if it has only one, a lone
        -i is for that. The flags for Keras are for those that can honour them.
        """
        shapes = {
            name: text
            for name, text in asked.shapes.items()
            if self.can_be_fed(name, asked)
        }
        names = self.input_names(asked)
        if not shapes and len(asked.shapes) == len(names) == 1:
            shapes = dict(zip(names, asked.shapes.values(), strict=True))
        asked = dataclasses.replace(asked, shapes=shapes or asked.shapes)
        if "--import" not in self.cannot_honour:
            return asked
        return dataclasses.replace(
            asked, imports=(), allow_code=False, layer_outputs={}
        )

    @abstractmethod
    def file_bytes(self) -> int | None:
        """Of its files, with the weights; None if it is not in a file."""

    @abstractmethod
    def list_io(self) -> dict[str, TensorGroups]:
        """By signature. A model that has none gives one entry, under ""."""

    @abstractmethod
    def plan(self, asked: ParsedRequest) -> Job:
        """Choose the outputs, inputs and weights. Nothing runs."""


@dataclasses.dataclass(kw_only=True)
class Job(ABC):
    """One computation of a model, at one size of its inputs."""

    backend: Backend
    asked: ParsedRequest
    feeds: list[Feed]
    outputs: list[str]  # as the user knows them
    outputs_note: str  # how they were chosen, for the report
    weights_note: str  # where they come from
    warnings: list[str]
    device: str = machine.CPU  # that runs it
    runtime: str = ""  # the interpreter, once one has run it

    @property
    def request(self) -> Request:
        return self.asked.request

    @property
    def batch_size(self) -> int:
        return feed_plans.batch_size_of(self.feeds)

    @property
    def stand_ins(self) -> list[LeftOutLayer]:
        return []

    @property
    def why_not_real(self) -> str:
        """Why its outputs are not those of the user's model, if they aren't."""
        return ""

    @property
    def cache_feeds(self) -> list[Feed]:
        """Those that hold the keys and values of a decode step."""
        return []

    @property
    def training(self) -> TrainingSetup | None:
        """None unless it is a training step."""
        return None

    @abstractmethod
    def where_it_runs(self, with_threads: bool) -> list[str]:
        """For the heading of a report that has times."""

    @abstractmethod
    def count(self, static: bool, sparsity: bool = False) -> Table:
        """From shapes; what they leave open from one run, unless `static`."""

    @abstractmethod
    def by_layer(self, table: Table, depth: int | None) -> ByLayer:
        """With a `depth`, a layer is so many parts of its name."""

    @abstractmethod
    def start(self) -> Runnable:
        """Load it, with its inputs, ready to run."""

    @abstractmethod
    def buffers(self, static: bool) -> Buffers:
        """The tensors of one run, each with its lifetime."""

    @abstractmethod
    def traffic(self, table: Table) -> Traffic:
        """From its own count."""

    @abstractmethod
    def at_batch(self, batch_size: int) -> Job:
        """The same computation, for another number of samples."""

    def allocations(self) -> Allocations:
        """Run it a few times, and read its runtime's allocator."""
        raise UserError(f"The runtime of {self.backend.kind} does not tell.")

    def overlap_bytes(self) -> int | None:
        """What a run may hold beyond its buffers' peak because its ops overlap;
        None if they cannot. Nothing is run."""
        return None

    def check_can_run(self) -> None:
        """Raise CannotRunError where start() would end the whole process."""
        return None

    def as_it_runs(self) -> Job:
        """After any rewriting that its runtime would do first."""
        return self

    def compiled(self) -> Job | None:
        """The same with what the model hands to XLA compiled, if it hands over
        anything."""
        return None
