"""A Request says what to compute, and a Job is all that it takes to do so."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import field
from typing import TYPE_CHECKING, Any

from tfgauge.base import devices
from tfgauge.base.data_types import Array, array_dtype
from tfgauge.base.shapes import Shape
from tfgauge.formats.model import Layer, Model, ReadWeight, Signature
from tfgauge.graphdef.inline import CallPath
from tfgauge.graphdef.names import canonical, node_of
from tfgauge.graphdef.nodes import Nodes

if TYPE_CHECKING:
    from numpy.random import Generator

# Gives an input's values, or one value to fill it with.
Draw = Callable[["Generator"], object]

FORWARD = "forward"
BACKWARD = "backward"
UPDATE = "update"
PHASES = (FORWARD, BACKWARD, UPDATE)


@dataclasses.dataclass
class Example:
    """An input as Python gives it: a shape, a TensorSpec or an array."""

    name: str
    is_named: bool  # by the caller; or else it is positional
    shape: Shape
    dtype: str | None = None
    value: Array | None = None


@dataclasses.dataclass
class Request:
    """What to compute, and how. The first fields mirror the shared flags."""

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
    cpu_only: bool = False

    ones: bool = False  # made-up floats are 1, not random
    train_op: bool = False  # with no outputs given, prefer the training op
    whole_graph: bool = False  # with no outputs to go by, take every node
    keep_compiled: bool = False  # leave XLA's functions uninlined
    recorded: set[str] | None = None  # the ops of a recorded run

    # The flags for Keras models.
    imports: list[str] = field(default_factory=list)
    allow_code: bool = False
    layer_outputs: list[str] = field(default_factory=list)  # NAME=SHAPE

    examples: list[Example] = field(default_factory=list)  # as feeds, in Python

    train: bool = False  # a training step, and not only the outputs
    optimizer: Any = None  # a name, or from Python a Keras optimizer
    keeps_batch: bool = False  # the model is loaded for this batch size only

    @property
    def must_be_runnable(self) -> bool:
        """A whole graph or a recorded run is only looked at, so it may have
        unknown ops, and inputs that can't be made up."""
        return not self.whole_graph and self.recorded is None


@dataclasses.dataclass
class Feed:
    """One input of a job."""

    name: str  # as the user knows it
    node: str  # its placeholder in the job's graph
    dtype: int
    shape: Shape = None
    note: str = ""  # where its values come from, for the report
    draw: Draw | None = None
    fixed: bool = False  # they are meant, not made up: counts may rely on them
    batched: bool = False  # its first dimension follows --batch_size
    is_one_sample: bool = False  # the graph adds the batch axis to it
    is_training_switch: bool = False  # and it is set for training

    def make(self, rng: Generator | None = None) -> Array:
        """Its values. Those that are made up are drawn from `rng`."""
        import numpy as np

        array = np.zeros(self.shape or (), array_dtype(self.dtype))
        if self.draw:
            drawn = self.draw(rng or np.random.default_rng(0))
            array[...] = np.asarray(drawn, array.dtype)
        return array


@dataclasses.dataclass
class Step:
    """What a job that is a training step is made of."""

    loss: str  # these three are for the report
    optimizer: str
    mode: str  # of dropout and batch norm, if that is not training mode
    forward: Job | None = None  # the job that it was built on, if it was
    loss_nodes: set[str] = field(default_factory=set)
    state: set[str] = field(default_factory=set)  # the optimizer's variables
    forward_nodes: set[str] = field(default_factory=set)  # before any rewrite
    # By node, for those that are not in the forward pass.
    phases: dict[str, str] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # the op it works for

    def phase_of(self, name: str) -> str:
        return self.phases.get(name, FORWARD)


@dataclasses.dataclass
class Job:
    """One computation: a flat graph of only what the outputs need."""

    model: Model
    request: Request
    nodes: Nodes
    feeds: list[Feed]
    outputs: list[str]  # as the user knows them
    fetches: list[str]  # tensors, and '^name' for an op
    call_paths: dict[str, CallPath] = field(default_factory=dict)  # by node
    setup: Nodes = field(default_factory=dict)  # run once, to fill tables
    setup_ops: list[str] = field(default_factory=list)
    weights: dict[str, ReadWeight] = field(default_factory=dict)  # by variable
    weights_note: str = ""  # where they come from, for the report
    made_up_weights: list[str] = field(default_factory=list)
    outputs_note: str = ""  # how they were chosen
    device: str = devices.CPU  # that runs it
    runtime: str = ""  # the interpreter that has run a TFLite model
    compiled: bool = False  # the model hands some of this work to XLA
    warnings: list[str] = field(default_factory=list)
    moved: dict[str, str] = field(default_factory=dict)  # see inline.FlatGraph
    is_whole: bool = False  # from all the model's inputs to all its outputs
    signature: Signature = field(default_factory=lambda: Signature({}, {}))
    step: Step | None = None

    def computed(self, tensors: list[str]) -> list[str]:
        """Those of the model's tensors that the job has, under its names."""
        tensors = [canonical(tensor) for tensor in tensors]
        tensors = [self.moved.get(tensor, tensor) for tensor in tensors]
        return [tensor for tensor in tensors if node_of(tensor) in self.nodes]

    @property
    def layers(self) -> list[Layer]:
        """Those of a Keras model's layers that the outputs need."""
        if self.is_whole:
            return self.model.layers
        fed = {feed.node for feed in self.feeds}
        return [layer for layer in self.model.layers if self._needs(layer, fed)]

    def _needs(self, layer: Layer, fed: set[str]) -> bool:
        """Does the job do any of this layer's work? `fed` has its inputs."""
        if layer.is_model:
            return True
        for name in layer.nodes:
            if name not in self.nodes or name in fed:
                continue
            if self.nodes[name].op not in ("ReadVariableOp", "Const"):
                return True
        # A layer such as dropout at inference may add no op at all.
        return not layer.weights and bool(self.computed(layer.outputs))

    @property
    def stand_ins(self) -> list[Layer]:
        """The layers that do not run as the model has them."""
        return [layer for layer in self.layers if layer.left_out]

    @property
    def batch_size(self) -> int:
        """The first dimension of the inputs, of a batched one if there is."""
        batched = [feed for feed in self.feeds if feed.batched]
        for feed in batched + self.feeds:
            if feed.is_one_sample:
                return 1
            if feed.shape:
                return feed.shape[0]
        return 1
