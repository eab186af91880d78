"""Which inputs, layers and weights each node of a graph depends on."""

import itertools
from collections.abc import Iterator

from tfgauge.base.reach import reach
from tfgauge.checkpoints.graph_constants import weight_constants
from tfgauge.graph import inputs
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.names import canonical, node_of
from tfgauge.graphdef.nodes import Node, Nodes, data_inputs, output_tensors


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
            if inputs.is_source_op(node.op):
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
            if inputs.stated_shape(self.nodes, tensor):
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
