"""Tell a graph's predictions from its losses, gradients and chores."""

import re

from tfgauge import graphs, roles
from tfgauge.endpoints import PIPELINE, PLACEHOLDERS
from tfgauge.graphs import Node, Nodes

_LAYER = re.compile(
    r"\w*(MatMul|Conv[23]D|DepthwiseConv|Einsum|LSTM|GRU|RNN)\w*"
)
_SHAPE_ONLY = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_SAVER = re.compile(r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints")
_ASSIGNS = {"Assign", "AssignVariableOp"}
_CHORE = re.compile(
    r"\w*(Summary|Apply|Queue|Iterator|Dataset|Assign|Initiali[sz]e|Save|Restore"
    r"|TableImport|Sharded|Grad$|Backprop)\w*|Assert|NoOp|\w*ScatterAdd"
)
_BACKWARD = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape|save(_\d+)?)/")
_LOSS = re.compile(
    r"(^|/)(\w*loss(es)?|accuracy|metrics|regularizer|cost)(_\d+)?(/|$)", re.I
)
_LABEL = re.compile(r"label|target|y_?true|ground_?truth|sample_weight", re.I)
_HEAD = re.compile(
    r"Add(V2|N)?|BiasAdd|Softmax|Sigmoid|Tanh|Relu6?|Exit|Merge|FusedBatchNorm\w*"
)


def housekeeping(nodes: Nodes) -> set[str]:
    """The nodes that only initialize, save or restore."""
    users: dict[str, list[str]] = {name: [] for name in nodes}
    for node in nodes.values():
        for name in map(graphs.node_of, node.input):
            users.get(name, []).append(node.name)
    seeds = set()
    for name, node in nodes.items():
        first = graphs.node_of(node.input[0]) if node.input else ""
        sets_up = node.op in _ASSIGNS and re.fullmatch(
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
    found = graphs.reach(seeds, users.__getitem__)
    for node in reversed(graphs.ordered(nodes)):
        following = users[node.name]
        if following and node.op not in graphs.VARIABLES:
            if all(name in found for name in following):
                found.add(node.name)
    return found


def likely(nodes: Nodes) -> list[str]:
    """What the model predicts: no loss, gradient, summary or saver.

    Bit sets record, for each node, the inputs and the layers behind it.
    """
    order, hidden = graphs.ordered(nodes), graphs.enclosed(nodes)
    weights = roles.weight_constants(nodes)
    weights |= {n.name for n in order if n.op in graphs.VARIABLES}
    inputs: dict[str, int] = {}
    layers: dict[str, int] = {}
    bits: dict[str, int] = {}
    weighted, chores, losses, features, labels = (
        set(weights),
        set(),
        set(),
        0,
        0,
    )
    for node in order:
        name, data = node.name, graphs.data_inputs(node)
        sources = [graphs.node_of(tensor) for tensor in data]
        if node.op in graphs.EXITS:
            back = graphs.back_edge(nodes, graphs.loop_merge(nodes, node))
            sources += [back.name] if back else []
        inputs[name] = layers[name] = 0
        if node.op in PLACEHOLDERS or PIPELINE.fullmatch(node.op):
            inputs[name] = bits.setdefault(name, 1 << len(bits))
            labels |= inputs[name] if _LABEL.search(name) else 0
            continue
        if (
            _CHORE.fullmatch(node.op)
            or _BACKWARD.search(name)
            or chores & set(sources)
        ):
            chores.add(name)
        elif (
            _LOSS.search(name)
            or "CrossEntropy" in node.op
            or losses & set(sources)
        ):
            losses.add(name)
        for source in () if node.op in _SHAPE_ONLY else sources:
            inputs[name] |= inputs.get(source, 0)
            layers[name] |= layers.get(source, 0)
            if source in weighted:
                weighted.add(name)
        embeds = "Gather" in node.op and name in weighted and not layers[name]
        if (_LAYER.fullmatch(node.op) or embeds) and name not in chores:
            layers[name] |= bits.setdefault(name, 1 << len(bits))
            features |= inputs[name] if name not in losses else 0
    trains = any("Apply" in n.op or "gradients/" in n.name for n in order)
    if trains or losses:  # an input that no layer takes is a label
        others = {n for n in bits if inputs[n] == bits[n] and not layers[n]}
        for name in others if features else ():
            declared = graphs.shape_of(graphs.attr(nodes[name], "shape"))
            labels |= bits[name] & ~features if declared else 0
        losses |= {name for name in nodes if inputs[name] & labels}
    forward = nodes.keys() - chores - losses
    users, setup = graphs.consumers(nodes), housekeeping(nodes)
    ends = []
    for node in order:
        after = {
            u.name
            for u, _ in users.get(node.name, ())
            if u.op not in _SHAPE_ONLY
        }
        if node.name not in forward or node.name in hidden or after & forward:
            continue
        if not users.get(node.name) and node.name not in setup and node.input:
            ends.append(node.name)
        elif after & losses - chores or (
            after
            and not trains
            and node.name not in setup
            and layers[node.name]
        ):
            ends.append(_back_to_head(nodes, node, layers))
    return _best(list(dict.fromkeys(ends)), nodes, inputs, layers, trains)


def _back_to_head(nodes: Nodes, node: Node, layers: dict[str, int]) -> str:
    """From the first steps of a loss back to the prediction that it takes."""
    while not (_HEAD.fullmatch(node.op) or _LAYER.fullmatch(node.op)):
        sources = [graphs.node_of(t) for t in graphs.data_inputs(node)]
        same = [n for n in sources if layers[n] == layers[node.name] != 0]
        if not same:
            break
        node = nodes[same[0]]
    return str(node.name)


def _best(
    ends: list[str],
    nodes: Nodes,
    inputs: dict[str, int],
    layers: dict[str, int],
    trains: bool,
) -> list[str]:
    """Of the graph's loose ends, those that carry the model's work."""
    for wanted in (
        lambda name: inputs[name],
        lambda name: layers[name] or not (trains or len(ends) > 8),
        lambda name: (
            nodes[graphs.node_of(graphs.origin(nodes, name))].op
            not in {"Const", "ReadVariableOp", *graphs.VARIABLES}
        ),
    ):
        ends = [name for name in ends if wanted(name)] or ends  # type: ignore[no-untyped-call]
    if trains or len(ends) > 8:  # drop what stops short of another's layers
        sets = {layers[name] for name in ends}
        inner = {a for a in sets for b in sets if a != b and a | b == b}
        ends = [name for name in ends if layers[name] not in inner]
    before = [t for name in ends for t in nodes[name].input]
    behind = graphs.prune(nodes, before)
    return [name for name in ends if name not in behind] or ends
