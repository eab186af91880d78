"""What passes between the steps: a request, a loaded model, and a job."""

import dataclasses
from collections.abc import Callable
from dataclasses import field
from typing import Any

from tfgauge.base.data_types import Array
from tfgauge.base.shapes import Shape
from tfgauge.graphdef.nodes import Nodes

Stack = tuple[
    tuple[str, int, str], ...
]  # file, line, function; outermost first


@dataclasses.dataclass
class Request:
    """What to compute, and how. The fields mirror the shared flags."""

    path: str = ""
    weights: str | None = None
    feeds: list[str] = field(default_factory=list)  # NAME=SHAPE or NAME=@FILE
    values: list[str] = field(default_factory=list)  # NAME=VALUE
    outputs: list[str] = field(default_factory=list)
    batch_size: int | None = None
    signature: str | None = None
    tags: list[str] | None = None
    op_libraries: list[str] = field(default_factory=list)
    allow_side_effects: bool = False
    inter_op_threads: int = 0
    intra_op_threads: int = 0
    seed: int = 0
    timeout: float = 120
    ones: bool = False  # made-up floats are 1, not random
    train_op: bool = False  # with no outputs given, prefer the training op
    whole_graph: bool = False  # with no outputs to go by, take every node
    keep_compiled: bool = False  # leave XLA's functions uninlined
    recorded: set[str] | None = None  # the ops of a recorded run


@dataclasses.dataclass
class Signature:
    inputs: dict[str, str]  # key: tensor
    outputs: dict[str, str]
    shapes: dict[str, Shape] = field(default_factory=dict)  # by tensor


@dataclasses.dataclass
class Model:
    """A graph as its file has it, and what the file says about it."""

    path: str
    format: str
    graph: Any  # a GraphDef
    signatures: dict[str, Signature] = field(default_factory=dict)
    trainable: set[str] | None = None  # None where the file does not say
    train_ops: list[str] = field(default_factory=list)
    init_ops: list[str] = field(default_factory=list)
    restore_op: str = ""
    store: Any = None  # the Store with its weights
    store_given: bool = False  # the user named it
    held: dict[str, Callable[[], Array]] = field(default_factory=dict)
    stacks: dict[str, Stack] = field(default_factory=dict)
    devices: dict[str, str] = field(default_factory=dict)  # as the file pins
    files: list[str] = field(default_factory=list)  # never to be overwritten
    warnings: list[str] = field(default_factory=list)


@dataclasses.dataclass
class Feed:
    """One input of a job."""

    name: str  # as the user knows it
    node: str  # its placeholder in the job's graph
    dtype: int
    shape: Shape
    note: str  # where its values come from, for the report
    make: Any = None  # builds them from a numpy Generator
    fixed: bool = False  # they are meant, not made up: counts may rely on them
    batched: bool = False  # its first dimension follows --batch_size


@dataclasses.dataclass
class Job:
    """One computation: a flat graph of only what the outputs need."""

    model: Model
    request: Request
    nodes: Nodes
    feeds: list[Feed]
    outputs: list[str]  # as the user knows them
    fetches: list[str]  # tensors, and '^name' for an op
    setup: Nodes = field(default_factory=dict)  # run once, to fill tables
    setup_ops: list[str] = field(default_factory=list)
    weights: dict[str, Callable[[], Array]] = field(default_factory=dict)
    weights_note: str = ""
    outputs_note: str = ""
    compiled: bool = False  # the model hands some of this work to XLA
    warnings: list[str] = field(default_factory=list)

    @property
    def batch_size(self) -> int:
        """The first dimension of the inputs."""
        feeds = sorted(self.feeds, key=lambda feed: not feed.batched)
        return next((f.shape[0] for f in feeds if f.shape), 1)
