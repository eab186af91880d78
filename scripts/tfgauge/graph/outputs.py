"""Choose a graph's outputs: its predictions, not its losses or chores."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from tfgauge.base.errors import UserError
from tfgauge.checkpoints.graph_constants import weight_constants
from tfgauge.formats.model import Model
from tfgauge.graph import inputs
from tfgauge.graph.job import Request
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.names import canonical, node_of
from tfgauge.graphdef.nodes import Node, Nodes, data_inputs, output_tensors

# Ops that need only the shape of their input, none of its values.
_SHAPE_ONLY = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_STORED = {"Const", "ReadVariableOp", *op_types.VARIABLES}
_SAVER_OP = re.compile(r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints")
_CHORE_OP = re.compile(
    r"\w*(Summary|Apply|Queue|Iterator|Dataset|Assign|Initiali[sz]e|Save|Restore"
    r"|TableImport|Sharded|Grad$|BackpropFilter)\w*|Assert|NoOp|\w*ScatterAdd"
)
# Ops that can be the last of a prediction.
_HEAD_OP = re.compile(
    r"Add(V2|N)?|BiasAdd|(Log)?Softmax|Sigmoid|Tanh|Relu6?|FusedBatchNorm\w*"
)
_CHORE_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape|save(_\d+)?)/")
_LOSS_SCOPE = re.compile(
    r"(^|/)(\w*loss(es)?|accuracy|metrics|regularizer|cost)(_\d+)?(/|$)", re.I
)
_LABEL_NAME = re.compile(
    r"label|target|y_?true|ground_?truth|sample_weight", re.I
)
_FEW_ENDS = 8  # a graph with more ends than this has some that are no output


class Choice(NamedTuple):
    names: list[str]
    note: str  # how they were chosen, for the report


def _sets_up_or_saves(node: Node) -> bool:
    if node.op in op_types.ASSIGNS and node.input:
        initializer = re.escape(node_of(node.input[0])) + "/Assign"
        if re.fullmatch(initializer + r"(VariableOp)?(_\d+)?", node.name):
            return True
    if node.op.endswith("Initialized") or node.op == "VarIsInitializedOp":
        return True
    return _SAVER_OP.fullmatch(node.op) is not None


def housekeeping(nodes: Nodes) -> set[str]:
    """The nodes that only initialize, save or restore."""
    followers: dict[str, list[str]] = defaultdict(list)  # by any kind of edge
    for node in nodes.values():
        for tensor in node.input:
            followers[node_of(tensor)].append(node.name)
    seeds = [name for name, node in nodes.items() if _sets_up_or_saves(node)]
    found = walk.reach(seeds, lambda name: followers[name])
    # And what serves only those, short of a variable that another starts from.
    for node in reversed(control_flow.in_order(nodes)):
        after = followers[node.name]
        serves_only_those = after and found.issuperset(after)
        if serves_only_those and node.op not in op_types.VARIABLES:
            found.add(node.name)
    return found


class _Flow:
    """What lies behind each node, and which nodes are chores or losses.

    Each input and each layer has one bit of an integer. Such sets stay small
    and quick to join where a graph has thousands of layers.
    """

    def __init__(self, nodes: Nodes, trains: bool) -> None:
        self.nodes = nodes
        self.inputs: dict[str, int] = {}
        self.layers: dict[str, int] = {}
        self.chores: set[str] = set()
        self.losses: set[str] = set()

        self._next_bits = (1 << place for place in itertools.count())
        self._input_bits: dict[str, int] = {}  # by tensor
        self._non_scalars = 0  # inputs, which may be labels
        self._features = 0  # inputs that a layer takes
        self._weighted = weight_constants(nodes)  # and all that follows those
        for node in nodes.values():
            if node.op in op_types.VARIABLES:
                self._weighted.add(node.name)
            if inputs.is_source_op(node.op):
                self._visit_input(node)
            else:
                self._visit(node)
        if self._features and (trains or self.losses):
            self._mark_what_takes_labels()

    def _visit_input(self, node: Node) -> None:
        for tensor in output_tensors(node):
            self._input_bits[tensor] = next(self._next_bits)
            if inputs.stated_shape(self.nodes, tensor):
                self._non_scalars |= self._input_bits[tensor]
        self.inputs[node.name] = self._input_bits.get(node.name, 0)
        self.layers[node.name] = 0

    def _tensors_taken(self, node: Node) -> list[str]:
        """Its data inputs. A loop's result also depends on the loop's body."""
        tensors = [canonical(tensor) for tensor in data_inputs(node)]
        if node.op in op_types.EXITS:
            merge = control_flow.loop_merge(self.nodes, node)
            if back := control_flow.back_edge(self.nodes, merge):
                tensors.append(back.name)
        return tensors

    def _classify(self, node: Node, sources: set[str]) -> None:
        if (
            _CHORE_OP.fullmatch(node.op)
            or _CHORE_SCOPE.search(node.name)
            or sources & self.chores
        ):
            self.chores.add(node.name)
        elif (
            _LOSS_SCOPE.search(node.name)
            or "CrossEntropy" in node.op
            or sources & self.losses
        ):
            self.losses.add(node.name)

    def _visit(self, node: Node) -> None:
        name = node.name
        tensors = self._tensors_taken(node)
        sources = {node_of(tensor) for tensor in tensors}
        self._classify(node, sources)
        input_bits = 0
        layer_bits = 0
        if node.op not in _SHAPE_ONLY:
            for tensor in tensors:
                behind = self.inputs.get(node_of(tensor), 0)
                input_bits |= self._input_bits.get(tensor, behind)
                layer_bits |= self.layers.get(node_of(tensor), 0)
            if sources & self._weighted:
                self._weighted.add(name)
        is_embedding = (
            "Gather" in node.op and name in self._weighted and not layer_bits
        )
        is_layer = is_embedding or op_types.LAYER.fullmatch(node.op)
        if is_layer and name not in self.chores:
            layer_bits |= next(self._next_bits)
            if name not in self.losses:
                self._features |= input_bits
        self.inputs[name] = input_bits
        self.layers[name] = layer_bits

    def _mark_what_takes_labels(self) -> None:
        """A label is an input that no layer takes, or that is named as one."""
        labels = self._non_scalars & ~self._features
        named = 0
        for tensor, bit in self._input_bits.items():
            if _LABEL_NAME.search(tensor):
                named |= bit
        if self._features & ~named:  # there are features besides
            labels |= named
        self.losses |= {
            name for name in self.nodes if self.inputs[name] & labels
        }


def _back_to_head(flow: _Flow, start: str, enclosed: set[str]) -> str:
    """From the first steps of a loss back to the prediction that it takes."""
    name = start
    while True:
        node = flow.nodes[name]
        is_head = _HEAD_OP.fullmatch(node.op) or op_types.LAYER.fullmatch(
            node.op
        )
        if is_head and name not in enclosed:
            return name
        with_same_layers = [
            source
            for source in map(node_of, data_inputs(node))
            if flow.nodes[source].op not in op_types.BACK_EDGES
            and flow.layers[source] == flow.layers[name]
        ]
        if not flow.layers[name] or not with_same_layers:
            return start
        name = with_same_layers[0]


def _forward_ends(flow: _Flow, trains: bool) -> list[str]:
    """Where the forward pass ends: at nothing, at a loss, or at a chore."""
    nodes = flow.nodes
    users = walk.find_users(nodes)
    forward = nodes.keys() - flow.chores - flow.losses
    losses = flow.losses - flow.chores
    enclosed = control_flow.enclosed(nodes)
    ends = []
    for name in forward - enclosed - housekeeping(nodes):
        uses = users.get(name, [])
        after = {user.name for user, _ in uses if user.op not in _SHAPE_ONLY}
        if not uses and nodes[name].input:
            ends.append(name)
        elif after and after.isdisjoint(forward):
            is_scored = after & losses
            has_layers = flow.layers[name]
            if is_scored or (has_layers and not trains):
                ends.append(_back_to_head(flow, name, enclosed))
    return ends


def _prefer(names: list[str], wanted: Callable[[str], object]) -> list[str]:
    """Those that are wanted; all of them if none is."""
    return [name for name in names if wanted(name)] or names


def _best_ends(flow: _Flow, ends: list[str], picky: bool) -> list[str]:
    """Of the forward pass's ends, those that carry the model's work."""
    nodes = flow.nodes
    ops = {name: walk.origin_node(nodes, name).op for name in ends}
    ends = _prefer(ends, lambda name: ops[name] not in _STORED)
    if picky:
        ends = _prefer(ends, lambda name: flow.layers[name])
    ends = _prefer(ends, lambda name: flow.inputs[name])
    ends = _prefer(ends, lambda name: not inputs.is_source_op(ops[name]))
    if picky:
        layer_sets = {flow.layers[name] for name in ends}

        def stops_short(own: int) -> bool:
            return any(own | other == other != own for other in layer_sets)

        ends = [name for name in ends if not stops_short(flow.layers[name])]
    sources = [tensor for name in ends for tensor in nodes[name].input]
    behind_an_end = walk.prune(nodes, sources)
    return _prefer(ends, lambda name: name not in behind_an_end)


def likely(nodes: Nodes) -> list[str]:
    """What the model predicts: no loss, gradient, summary or saver."""
    nodes = {node.name: node for node in control_flow.in_order(nodes)}
    trains = any(
        "Apply" in node.op or "gradients/" in node.name
        for node in nodes.values()
    )
    flow = _Flow(nodes, trains)
    ends = _forward_ends(flow, trains)
    best = set(_best_ends(flow, ends, picky=trains or len(ends) > _FEW_ENDS))
    return [name for name in nodes if name in best]


def choose(
    model: Model, request: Request, signature_key: str | None, nodes: Nodes
) -> Choice:
    """The outputs that were asked for, or else the most sensible ones."""
    if request.outputs:
        return Choice(request.outputs, "")
    declared = []
    if signature_key:
        declared = list(model.signatures[signature_key].outputs)
    train_ops = [name for name in model.train_ops if name in nodes]
    if request.train_op and train_ops:
        note = "the train_op collection; --fetch picks others"
        return Choice(train_ops + declared, note)
    if declared:
        is_one_of_several = len(model.signatures) > 1
        note = f"signature {signature_key}" if is_one_of_several else ""
        return Choice(declared, note)
    if request.whole_graph:
        chores = housekeeping(nodes)
        ops = ["^" + name for name in nodes if name not in chores]
        return Choice(ops, "the whole graph")
    if request.recorded is not None:
        ops = ["^" + name for name in nodes if name in request.recorded]
        if not ops:
            raise UserError("The recorded run has no op of this graph.")
        return Choice(ops, "what the recorded run computed")
    if predictions := likely(nodes):
        return Choice(predictions, "picked from the graph; -o picks others")
    raise UserError("No output stands out in this graph. Name one with -o.")
