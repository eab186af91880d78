"""One computation of a graph, with all that it takes to run it."""

from __future__ import annotations

import dataclasses
from dataclasses import field

from tfgauge.core.backend import Job, LeftOutLayer, Signature, TrainingSetup
from tfgauge.core.table import FORWARD
from tfgauge.formats.model import GraphModel, Layer, ReadWeight
from tfgauge.graphdef.inline import CallPath
from tfgauge.graphdef.names import canonical, node_of
from tfgauge.graphdef.nodes import Nodes


@dataclasses.dataclass
class Step:
    """What a job that is a training step is made of."""

    setup: TrainingSetup
    forward: GraphJob | None = None  # the job that it was built on, if it was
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
        return [
            LeftOutLayer(
                layer.name,
                layer.type,
                layer.left_out,
                layer.assumption,
                layer.shape_is_guessed,
            )
            for layer in self.left_out_layers
        ]

    @property
    def training(self) -> TrainingSetup | None:
        return self.step.setup if self.step else None
