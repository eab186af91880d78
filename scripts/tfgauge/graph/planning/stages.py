"""Tell a graph's forward pass from its losses, gradients and bookkeeping."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from tfgauge.base.tensor_types import element_count, is_float
from tfgauge.graph.planning import endpoints
from tfgauge.readers.checkpoints.graph_constants import weight_constants
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    canonical,
    constant_array,
    data_inputs,
    declared_dtype,
    declared_shape,
    node_of,
    output_tensors,
)
from tfgauge.readers.protos.walk import reach

# Which inputs, layers and weights each node of a graph depends on.


def _bits() -> Iterator[int]:
    return (1 << place for place in itertools.count())


def _union(first: int, second: int) -> int:
    """first | second, without copying a long integer if the other is 0."""
    if not first:
        return second
    if not second:
        return first
    return first | second


class Flow:
    """Each input, layer and weight has one bit of an integer. Such sets stay
    small, and quick to join, where a graph has thousands of layers."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = {node.name: node for node in control_flow.in_order(nodes)}
        # By node: what its value depends on.
        self.inputs: dict[str, int] = {}
        self.layers: dict[str, int] = {}
        self.weights: dict[str, int] = {}

        self._next_input = _bits()
        self._next_layer = _bits()
        self._next_weight = _bits()
        self._input_bits: dict[str, int] = {}  # by tensor
        self.non_scalar_inputs = 0
        self.users = walk.find_users(nodes)
        self._weight_constants = weight_constants(nodes, self.users)
        self.new_layers: list[str] = []  # those that bring in new weights
        for node in self.nodes.values():
            if endpoints.is_source_op(node.op):
                self._visit_input(node)
            else:
                self._visit(node)

        # The nodes that are part of the model for certain.
        self.model = reach(self.new_layers, self.sources)

    def tensors_taken(self, node: Node) -> list[str]:
        """Its data inputs. A loop's result also depends on the loop's body."""
        tensors = [canonical(tensor) for tensor in data_inputs(node)]
        if node.op in op_types.EXITS:
            merge = control_flow.loop_merge(self.nodes, node)
            if back_edge := control_flow.back_edge(self.nodes, merge):
                tensors.append(back_edge.name)
        return tensors

    def sources(self, name: str) -> list[str]:
        sources = map(node_of, self.tensors_taken(self.nodes[name]))
        return [source for source in sources if source in self.nodes]

    def _visit_input(self, node: Node) -> None:
        for tensor in output_tensors(node):
            self._input_bits[tensor] = next(self._next_input)
            if endpoints.stated_shape(self.nodes, tensor):
                self.non_scalar_inputs |= self._input_bits[tensor]
        self.inputs[node.name] = self._input_bits.get(node.name, 0)
        self.layers[node.name] = 0
        self.weights[node.name] = 0

    def _visit(self, node: Node) -> None:
        name = node.name
        input_bits = 0
        layer_bits = 0
        weight_bits = 0
        weights_in_data = 0  # those that have met an input already
        if node.op in op_types.VARIABLES or name in self._weight_constants:
            weight_bits = next(self._next_weight)
        elif node.op not in op_types.SHAPE_ONLY:
            for tensor in self.tensors_taken(node):
                source = node_of(tensor)
                if tensor in self._input_bits:
                    source_inputs = self._input_bits[tensor]
                else:
                    source_inputs = self.inputs.get(source, 0)
                input_bits |= source_inputs
                layer_bits = _union(layer_bits, self.layers.get(source, 0))
                weights = self.weights.get(source, 0)
                weight_bits = _union(weight_bits, weights)
                if source_inputs:
                    weights_in_data = _union(weights_in_data, weights)

        is_embedding = "Gather" in node.op and weight_bits and not layer_bits
        if is_embedding or op_types.LAYER.fullmatch(node.op):
            layer_bits |= next(self._next_layer)
            # A gradient's products only use weights that were used before.
            if input_bits and weight_bits != weights_in_data:
                self.new_layers.append(name)
        self.inputs[name] = input_bits
        self.layers[name] = layer_bits
        self.weights[name] = weight_bits


# Which nodes of a graph are its model, which its losses, and which bookkeeping.
#
# Bookkeeping is any other work: gradients, optimizer updates, summaries, input
# pipelines, initializers, savers and assertions.

_BOOKKEEPING_OP = re.compile(
    r"\w*(Summary|Apply|Queue|Iterator|Dataset|Assign|Initiali[sz]e|Save|Restore"
    r"|TableImport|Sharded|Grad$|BackpropFilter)\w*|Assert|NoOp|\w*ScatterAdd"
)


def _is_one(nodes: Nodes, tensor: str) -> bool:
    source = walk.origin_node(nodes, tensor, op_types.IDENTITIES | {"Reshape"})
    if source is None or source.op != "Const":
        return False
    if element_count(declared_shape(source)) != 1:
        return False
    if not is_float(declared_dtype(source)):
        return False
    return bool(constant_array(source) == 1)


def _may_seed_gradients(nodes: Nodes, node: Node) -> bool:
    """A backward pass starts from ones, shaped like what is differentiated."""
    if node.op == "Fill":
        return _is_one(nodes, node.input[1])
    if node.op in ("Tile", "BroadcastTo"):
        return _is_one(nodes, node.input[0])
    return bool(node.op == "OnesLike")


def _gradient_seeds(flow: Flow) -> set[str]:
    """The ones that a backward pass starts from. A forward pass makes ones
    too, for masks and labels, but no scalar ones, so those are preferred."""
    nodes = flow.nodes
    seeds = {
        name
        for name, node in nodes.items()
        if name not in flow.model and _may_seed_gradients(nodes, node)
    }
    scalars = set()
    for name in seeds:
        if nodes[name].op == "Fill":
            shape = walk.const_value(nodes, nodes[name].input[0])
            if shape is not None and not shape.size:
                scalars.add(name)
    losses = [name for name in nodes if "CrossEntropy" in nodes[name].op]
    return scalars or seeds - reach(losses, flow.sources)


def _reduces_over_batch(nodes: Nodes, node: Node) -> bool:
    if node.op == "L2Loss":
        return True
    if node.op not in ("Mean", "Sum"):
        return False
    axes = walk.const_value(nodes, node.input[1])
    return axes is None or 0 in axes.flat


def _is_training_op(flow: Flow, node: Node, setup: set[str]) -> bool:
    """Is this op a gradient, or an update of a weight from a gradient?"""
    is_gradient = node.op.endswith(("Grad", "BackpropFilter"))
    if is_gradient or "Apply" in node.op:
        return node.name not in flow.model
    if node.name in setup or node.op in op_types.ASSIGNS:
        return False
    writes = op_types.WRITES_VARIABLE.fullmatch(node.op)
    return bool(writes and flow.layers[node.name])


def is_all_model(nodes: Nodes) -> bool:
    """Can its op types alone tell that a graph has no loss and no bookkeeping?
    With one input, it has no labels."""
    counts = Counter(node.op for node in nodes.values())
    for op in counts:
        may_train = op_types.WRITES_VARIABLE.fullmatch(op)
        if may_train or _BOOKKEEPING_OP.fullmatch(op) or "CrossEntropy" in op:
            return False
    sources = [op for op in counts if endpoints.is_source_op(op)]
    return sources == ["Placeholder"] and counts["Placeholder"] == 1


class Stages:
    """The backward pass is among the bookkeeping. What is neither is the
    model."""

    def __init__(self, flow: Flow, setup: set[str]) -> None:
        self._flow = flow
        self.trains = any(
            _is_training_op(flow, node, setup) for node in flow.nodes.values()
        )
        self.bookkeeping: set[str] = set()
        self.losses: set[str] = set()
        self._find_bookkeeping()
        self._find_losses()
        if self.trains:
            self._add_what_serves_bookkeeping()

    def _find_bookkeeping(self) -> None:
        flow = self._flow
        seeds = _gradient_seeds(flow) if self.trains else set()
        for name, node in flow.nodes.items():
            if name in flow.model or endpoints.is_source_op(node.op):
                continue
            before = [node_of(tensor) for tensor in flow.tensors_taken(node)]
            follows_bookkeeping = not self.bookkeeping.isdisjoint(before)
            if (
                follows_bookkeeping
                or name in seeds
                or _BOOKKEEPING_OP.fullmatch(node.op)
            ):
                self.bookkeeping.add(name)

    def _find_losses(self) -> None:
        """A loss starts past the last product, where the labels come in."""
        flow = self._flow
        products = flow.new_layers + [
            name
            for name, node in flow.nodes.items()
            if op_types.LAYER.fullmatch(node.op)
            and name not in self.bookkeeping
        ]
        model = flow.model
        if not model.issuperset(products):
            model = reach(products, flow.sources)
        features = 0
        for name in products:
            features |= flow.inputs[name]
        labels = 0
        if features:
            labels = flow.non_scalar_inputs & ~features
        rest = [
            node
            for name, node in flow.nodes.items()
            if name not in model
            and name not in self.bookkeeping
            and not endpoints.is_source_op(node.op)
        ]
        if not self.trains and not self._scores_any(rest, labels):
            labels = 0  # they are inputs that come in late
        for node in rest:
            if (
                "CrossEntropy" in node.op
                or not self.losses.isdisjoint(flow.sources(node.name))
                or flow.inputs[node.name] & labels
                or (self.trains and _reduces_over_batch(flow.nodes, node))
            ):
                self.losses.add(node.name)

    def _scores_any(self, nodes: list[Node], labels: int) -> bool:
        flow = self._flow
        for node in nodes:
            takes_labels = flow.inputs[node.name] & labels
            if takes_labels and _reduces_over_batch(flow.nodes, node):
                return True
        return any("CrossEntropy" in node.op for node in nodes)

    def _add_what_serves_bookkeeping(self) -> None:
        """A gradient starts with ops that take only forward values."""
        flow = self._flow
        users = flow.users
        for name in reversed(flow.nodes):
            after = {use.node.name for use in users.get(name, [])}
            is_placed = name in flow.model or name in self.losses
            if after and after <= self.bookkeeping and not is_placed:
                self.bookkeeping.add(name)
