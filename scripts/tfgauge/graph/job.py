"""A model as a graph, and one computation of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

from tfgauge.base.tensor_types import Array, Shape
from tfgauge.core.backend import Job, LeftOutLayer, Signature, TrainingSetup
from tfgauge.core.feed_plans import Feed
from tfgauge.core.table import FORWARD, Stack, no_stack
from tfgauge.graph.planning.inline import CallPath
from tfgauge.readers.checkpoints.store import Store
from tfgauge.readers.protos.nodes import GraphDef, Nodes, canonical, node_of

# What every format but TFLite is read as: a graph, and what is known of it.

ReadWeight = Callable[[], Array]


@dataclasses.dataclass
class Layer:
    """One of the user's layers, in a model that lists them: a Keras model."""

    name: str
    type: str
    is_model: bool = False  # then this is what it has outside its layers
    nodes: list[str] = field(default_factory=list)  # that it added to the graph
    weights: Nodes = field(default_factory=dict)  # also those that it lacks
    calls: int = 0
    outputs: list[str] = field(default_factory=list)  # of all its calls
    shape: Shape = None  # of its first output, as far as the model fixes it

    # Where its code cannot be seen.
    left_out: str = ""  # why it is not counted
    assumption: str = ""  # about its output, for the report
    shape_is_guessed: bool = False
    lacks_weights: bool = False  # it may have some, and no file lists them


def _nothing(name: str) -> None:
    return None


@dataclasses.dataclass
class FitSettings:
    """What a Keras model was compiled with: objects, or else stored entries."""

    loss: Any = None
    loss_weights: Any = None
    metrics: Any = None  # only as stored
    optimizer: Any = None
    is_mixed_float16: bool = False  # so compile() would add loss scaling
    scales_loss: bool = False  # though the stored optimizer does not say so
    output_names: list[str] = field(default_factory=list)  # in order
    package: str = "keras"  # or tf_keras
    # Gives a class or a function of the user's by its name, or None.
    find_own: Callable[[str], Any] = _nothing

    def take_stored(self, config: dict[str, Any]) -> None:
        """From a file's compile_config or training_config."""
        self.loss = config.get("loss")
        self.loss_weights = config.get("loss_weights")
        self.metrics = config.get("metrics") or config.get("weighted_metrics")
        self.optimizer = config.get("optimizer")
        if not self.optimizer:
            self.optimizer = config.get("optimizer_config")


@dataclasses.dataclass
class KerasStep:
    """What is known of a graph that is the trace of a Keras train_step()."""

    setup: TrainingSetup
    left_out: list[LeftOutLayer]  # a loss, a metric or an optimizer
    layer_nodes: set[str]  # that calls of layers made
    untrained: str  # a sentence, if some weights get no gradient


@dataclasses.dataclass
class GraphModel:
    """A graph as its file has it, and what the file says about it."""

    path: str
    format: str  # as the reports name it
    graph: GraphDef
    is_saved_model: bool = False
    signatures: dict[str, Signature] = field(default_factory=dict)
    trainable: set[str] | None = None  # None where the file does not say
    train_ops: list[str] = field(default_factory=list)
    init_ops: list[str] = field(default_factory=list)
    restore_op: str = ""
    # Python code may branch on a shape, so its graph holds only for the shapes
    # that it was traced at. Given others, by input, this traces it again.
    at_shapes: Callable[[Mapping[str, Shape]], GraphModel] | None = None

    # Its weights are in a file of tensors, or else in live variables.
    store: Store | None = None
    store_given: bool = False  # the user named that file
    live_weights: dict[str, ReadWeight] = field(default_factory=dict)
    weights_from: str = ""  # the file behind live_weights, if not its own
    why_no_weights: str = ""  # though that file lists them
    # An export of Keras lists its weights, so no constant of its graph is one.
    # Some layers bake theirs into constants; these are their variables.
    lists_its_weights: bool = False
    baked_weights: Nodes = field(default_factory=dict)

    # Why Keras's own loader may not have it: "" if it may, None if it is not a
    # Keras model at all.
    why_not_for_keras: str | None = None

    import_hint: str = ""  # how to load installed code that its file names

    cache_inputs: set[str] = field(default_factory=set)  # of a decode step

    # For a training step.
    fit: FitSettings = field(default_factory=FitSettings)
    in_training_mode: bool = False
    training_signature: Signature | None = None  # the usual one, in that mode
    keras_step: KerasStep | None = None  # then that signature is the step
    handles: dict[str, Any] = field(default_factory=dict)  # of traced variables

    layers: list[Layer] = field(default_factory=list)
    # The same again with the layers inside the user's own, if there are any.
    inner_layers: list[Layer] = field(default_factory=list)
    stack_of: Callable[[str], Stack] = no_stack  # a node
    devices: dict[str, str] = field(default_factory=dict)  # as the file pins
    warnings: list[str] = field(default_factory=list)


# One computation of a graph, with all that it takes to run it.


@dataclasses.dataclass
class Step:
    """What a job that is a training step is made of."""

    setup: TrainingSetup
    forward: GraphJob | None = None  # the job that it was built on, if it was
    left_out: list[LeftOutLayer] = field(default_factory=list)
    loss_nodes: set[str] = field(default_factory=set)
    state: set[str] = field(default_factory=set)  # the optimizer's variables
    forward_nodes: set[str] = field(default_factory=set)  # before any rewrite
    # By node, for those that are not in the forward pass.
    phases: dict[str, str] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # the op it works for

    def phase_of(self, name: str) -> str:
        return self.phases.get(name, FORWARD)


@dataclasses.dataclass(kw_only=True)
class GraphJob(Job):
    """A flat graph of only what the outputs need. graph/backend.py has what can
    be done with one."""

    model: GraphModel
    signature: Signature
    nodes: Nodes
    fetches: list[str]  # tensors, and '^name' for an op
    output_places: dict[str, int]  # among those, by the user's names
    call_paths: dict[str, CallPath]  # by node
    moved: dict[str, str]  # see inline.FlatGraph
    setup: Nodes  # run once, to fill tables
    setup_ops: list[str]
    weights: dict[str, ReadWeight]  # by variable
    made_up_weights: list[str]
    uses_xla: bool  # the model hands some of this work to XLA
    is_whole: bool  # from all the model's inputs to all its outputs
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
    def left_out_layers(self) -> list[Layer]:
        """The layers that do not run as the model has them."""
        return [layer for layer in self.layers if layer.left_out]

    @property
    def stand_ins(self) -> list[LeftOutLayer]:
        layers = [
            LeftOutLayer(
                layer.name,
                layer.type,
                layer.left_out,
                layer.assumption,
                layer.shape_is_guessed,
            )
            for layer in self.left_out_layers
        ]
        return layers + (self.step.left_out if self.step else [])

    @property
    def why_not_real(self) -> str:
        if self.stand_ins:
            return "stand-ins run for some of its layers"
        return "its weights are made up" if self.made_up_weights else ""

    @property
    def cache_feeds(self) -> list[Feed]:
        return [f for f in self.feeds if f.node in self.model.cache_inputs]

    @property
    def training(self) -> TrainingSetup | None:
        return self.step.setup if self.step else None
