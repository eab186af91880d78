"""Tell a graph's predictions from its losses, gradients and chores."""

import dataclasses
import itertools
import re
from dataclasses import field

from tfgauge.checkpoints.graph_constants import weight_constants
from tfgauge.graph.endpoints import LAYER, PIPELINE, PLACEHOLDERS, stated_shape
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.names import node_of, split_tensor, tensor_name
from tfgauge.graphdef.nodes import Nodes, data_inputs, output_dtypes

_SHAPE_ONLY = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_SAVER = re.compile(r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints")
_CHORE = re.compile(
    r"\w*(Summary|Apply|Queue|Iterator|Dataset|Assign|Initiali[sz]e|Save|Restore"
    r"|TableImport|Sharded|Grad$|BackpropFilter)\w*|Assert|NoOp|\w*ScatterAdd"
)
_BACKWARD = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape|save(_\d+)?)/")
_LOSS = re.compile(
    r"(^|/)(\w*loss(es)?|accuracy|metrics|regularizer|cost)(_\d+)?(/|$)", re.I
)
_LABEL = re.compile(r"label|target|y_?true|ground_?truth|sample_weight", re.I)
_HEAD = re.compile(
    r"Add(V2|N)?|BiasAdd|(Log)?Softmax|Sigmoid|Tanh|Relu6?|FusedBatchNorm\w*"
)


def housekeeping(nodes: Nodes) -> set[str]:
    """The nodes that only initialize, save or restore."""
    users: dict[str, list[str]] = {name: [] for name in nodes}
    for node in nodes.values():
        for name in map(node_of, node.input):
            users.get(name, []).append(node.name)
    seeds = set()
    for name, node in nodes.items():
        first = node_of(node.input[0]) if node.input else ""
        sets_up = node.op in op_types.ASSIGNS and re.fullmatch(
            re.escape(first) + r"/Assign(VariableOp)?(_\d+)?", name
        )
        if (
            sets_up
            or _SAVER.fullmatch(node.op)
            or node.op.endswith("Initialized")
            or node.op == "VarIsInitializedOp"
        ):
            seeds.add(name)
    # What follows a seed, short of a variable that starts from another one.
    found = walk.reach(seeds, users.__getitem__)
    for node in reversed(control_flow.in_order(nodes)):
        following = users[node.name]
        serves = following and found.issuperset(following)
        if serves and node.op not in op_types.VARIABLES:
            found.add(node.name)
    return found


@dataclasses.dataclass
class _Flow:
    """For each node, bit sets of the inputs and the layers behind it."""

    inputs: dict[str, int] = field(default_factory=dict)
    layers: dict[str, int] = field(default_factory=dict)
    chores: set[str] = field(default_factory=set)
    losses: set[str] = field(default_factory=set)


def _follow(nodes: Nodes, trains: bool) -> _Flow:
    flow, bits = _Flow(), itertools.count()
    weighted = weight_constants(nodes)
    weighted |= {n.name for n in nodes.values() if n.op in op_types.VARIABLES}
    fed: dict[str, int] = {}  # each input tensor's bit
    features = labels = 0
    for name, node in nodes.items():
        inputs = layers = 0
        if node.op in PLACEHOLDERS or PIPELINE.fullmatch(node.op):
            for slot in range(len(output_dtypes(node))):
                fed[tensor_name(name, slot)] = bit = 1 << next(bits)
                if stated_shape(nodes, tensor_name(name, slot)):
                    labels |= bit  # unless a layer turns out to take it
            flow.inputs[name], flow.layers[name] = fed.get(name, 0), 0
            continue
        data = [tensor_name(*split_tensor(t)) for t in data_inputs(node)]
        if node.op in op_types.EXITS:
            back = control_flow.back_edge(
                nodes, control_flow.loop_merge(nodes, node)
            )
            data += [back.name] if back else []
        sources = set(map(node_of, data))
        if (
            _CHORE.fullmatch(node.op)
            or _BACKWARD.search(name)
            or flow.chores & sources
        ):
            flow.chores.add(name)
        elif (
            _LOSS.search(name)
            or "CrossEntropy" in node.op
            or flow.losses & sources
        ):
            flow.losses.add(name)
        for tensor in () if node.op in _SHAPE_ONLY else data:
            inputs |= fed.get(tensor) or flow.inputs.get(node_of(tensor), 0)
            layers |= flow.layers.get(node_of(tensor), 0)
        if node.op not in _SHAPE_ONLY and weighted & sources:
            weighted.add(name)
        embeds = "Gather" in node.op and name in weighted and not layers
        if (LAYER.fullmatch(node.op) or embeds) and name not in flow.chores:
            layers |= 1 << next(bits)
            features |= 0 if name in flow.losses else inputs
        flow.inputs[name], flow.layers[name] = inputs, layers
    if features and (trains or flow.losses):
        named = sum(bit for t, bit in fed.items() if _LABEL.search(t))
        labels = labels & ~features | (named if features & ~named else 0)
        flow.losses |= {name for name in nodes if flow.inputs[name] & labels}
    return flow


def likely(nodes: Nodes) -> list[str]:
    """What the model predicts: no loss, gradient, summary or saver."""
    nodes = {node.name: node for node in control_flow.in_order(nodes)}
    trains = any(
        "Apply" in n.op or "gradients/" in n.name for n in nodes.values()
    )
    flow, users = _follow(nodes, trains), walk.find_users(nodes)
    forward = nodes.keys() - flow.chores - flow.losses
    ends, inside = [], control_flow.enclosed(nodes)
    for name in forward - inside - housekeeping(nodes):
        after = {
            u.name for u, _ in users.get(name, ()) if u.op not in _SHAPE_ONLY
        }
        if not users.get(name) and nodes[name].input:
            ends.append(name)
        elif after and not after & forward:
            scored = after & flow.losses - flow.chores
            if scored or (not trains and flow.layers[name]):
                ends.append(_back_to_head(nodes, name, flow.layers, inside))
    picked = set(_best(ends, nodes, flow, picky=trains or len(ends) > 8))
    return [name for name in nodes if name in picked]


def _back_to_head(
    nodes: Nodes, name: str, layers: dict[str, int], inside: set[str]
) -> str:
    """From the first steps of a loss back to the prediction that it takes."""
    start = name
    while name in inside or not (
        _HEAD.fullmatch(nodes[name].op) or LAYER.fullmatch(nodes[name].op)
    ):
        sources = [node_of(t) for t in data_inputs(nodes[name])]
        same = [n for n in sources if layers[n] == layers[name] != 0]
        same = [n for n in same if nodes[n].op not in op_types.BACK_EDGES]
        if not same:
            return start
        name = same[0]
    return name


def _best(ends: list[str], nodes: Nodes, flow: _Flow, picky: bool) -> list[str]:
    """Of the graph's loose ends, those that carry the model's work."""
    stored = {"Const", "ReadVariableOp", *op_types.VARIABLES}
    kinds = {n: nodes[node_of(walk.origin(nodes, n))].op for n in ends}
    ends = [name for name in ends if kinds[name] not in stored] or ends
    if picky:
        ends = [name for name in ends if flow.layers[name]] or ends
    ends = [name for name in ends if flow.inputs[name]] or ends
    ends = [
        name
        for name in ends
        if kinds[name] not in PLACEHOLDERS
        and not PIPELINE.fullmatch(kinds[name])
    ] or ends
    if picky:  # drop what stops short of another's layers
        sets = {flow.layers[name] for name in ends}
        inner = {a for a in sets for b in sets if a != b and a | b == b}
        ends = [name for name in ends if flow.layers[name] not in inner]
    behind = walk.prune(nodes, [t for name in ends for t in nodes[name].input])
    return [name for name in ends if name not in behind] or ends
