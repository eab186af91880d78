"""Where a computation starts and ends: its signature, names and inputs."""

import re
from collections.abc import Iterable

from tfgauge.base.errors import UserError, did_you_mean, name_a_few
from tfgauge.base.shapes import Shape, shape_of, shapes_fit
from tfgauge.graph.job import Model
from tfgauge.graphdef import control_flow, walk
from tfgauge.graphdef.names import node_of, split_tensor, tensor_name
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    attr,
    data_inputs,
    dtype_of,
    make_placeholder,
    output_dtypes,
    rewired,
)
from tfgauge.graphdef.op_types import op_def

PLACEHOLDERS = {"Placeholder", "PlaceholderV2"}
# Ops that wait for an input pipeline. Their outputs are fed instead.
PIPELINE = re.compile(
    r"QueueDequeue\w*|IteratorGetNext(Sync)?|ReaderRead\w*|\w*Unstage\w*"
)
LAYER = re.compile(
    r"\w*(MatMul|Conv[23]D|DepthwiseConv|Einsum|LSTM|GRU|RNN)\w*"
)


def choose_signature(model: Model, key: str | None, needed: bool) -> str | None:
    """The signature asked for, or the one sensible choice."""
    keys = list(model.signatures)
    if key is not None and key not in keys:
        offer = f"It has {name_a_few(keys, 20)}." if keys else "It has none."
        raise UserError(f"{model.path} has no signature {key}. {offer}")
    if key is not None:
        return key
    for usual in "serving_default", "predict", "serve", "default":
        if usual in keys:
            return usual
    if len(keys) > 1 and needed:
        raise UserError(
            f"{model.path} has several signatures and no default. Pass "
            f"--signature with one of {name_a_few(keys, 20)}."
        )
    return keys[0] if len(keys) == 1 else None


def resolve(
    name: str, keys: dict[str, str], nodes: Nodes, moved: dict[str, str]
) -> str:
    """The tensor that a user's name means; '^name' for an op with no output."""
    tensor = keys.get(name) or keys.get(name.removesuffix(":0")) or name
    node, slot = split_tensor(tensor)
    tensor = tensor_name(node, slot)
    if tensor in moved:
        return moved[tensor]
    if node not in nodes:
        hint = did_you_mean(node, [*keys, *nodes]) or " Try --list_io."
        raise UserError(f"The graph has no tensor or op named {name}.{hint}")
    count = len(output_dtypes(nodes[node]))
    if slot >= max(count, 1) and op_def(nodes[node].op):
        raise UserError(f"There is no {name}: {node} has {count} output(s).")
    return tensor if count else "^" + node


def _self_filled(nodes: Nodes, dequeue: Node) -> bool:
    """Does the run itself put things into this queue?"""
    queue = dequeue.input and walk.origin(nodes, dequeue.input[0])
    return any(
        "Enqueue" in node.op and walk.origin(nodes, node.input[0]) == queue
        for node in nodes.values()
    )


def find_inputs(
    nodes: Nodes, roots: list[str], named: Iterable[str]
) -> list[str]:
    """The tensors to feed: those named, and whatever else the roots wait on."""
    nodes, named, found = walk.prune(nodes, roots), set(named), {}
    piped = {n.name for n in nodes.values() if PIPELINE.fullmatch(n.op)}
    if piped:
        piped -= control_flow.enclosed(nodes)
        piped = {name for name in piped if not _self_filled(nodes, nodes[name])}

    def is_input(tensor: str) -> bool:
        name = node_of(tensor)
        if tensor in named or name in piped or nodes[name].op in PLACEHOLDERS:
            return True
        if nodes[name].op != "PlaceholderWithDefault":
            return False
        default = walk.prune(nodes, [name]).values()
        return any(n.name in piped or n.op in PLACEHOLDERS for n in default)

    def step(tensor: str) -> list[str]:
        name, slot = split_tensor(tensor)
        if is_input(name if slot < 0 else tensor):
            if slot >= 0 or name not in piped:
                found[tensor_name(name, max(slot, 0))] = True
            return []
        return [tensor_name(*split_tensor(t)) for t in nodes[name].input]

    walk.reach(roots, step)
    place = {name: index for index, name in enumerate(nodes)}
    return sorted(found, key=lambda t: (place[node_of(t)], len(t), t))


def stated_shape(nodes: Nodes, tensor: str) -> Shape:
    """A tensor's shape as its node's attributes have it."""
    name, slot = split_tensor(tensor)
    node = nodes[name]
    hints = [attr(node, "shape")]
    if node.op == "Const":
        hints.append(node.attr["value"].tensor.tensor_shape)
    for key in "output_shapes", "_output_shapes":
        hints += attr(node, key, [])[slot : slot + 1]
    shape = next((s for s in map(shape_of, hints) if s is not None), None)
    if shape is None and node.op.startswith("QueueDequeue"):
        queue = nodes[node_of(walk.origin(nodes, node.input[0]))]
        counts = [walk.const_value(nodes, t) for t in data_inputs(node)[1:]]
        for proto in attr(queue, "shapes", [])[slot : slot + 1]:
            rows = [-1 if count is None else int(count) for count in counts]
            shape = (*rows, *(shape_of(proto) or ()))
    return shape


def cut(
    nodes: Nodes,
    inputs: list[str],
    stated: dict[str, Shape],
    given: dict[str, Shape],
) -> dict[str, str]:
    """Put a placeholder in place of each input. Returns its name by tensor.

    `stated` holds a signature's shapes, and `given` the user's.
    """
    inner = [t for t in inputs if nodes[node_of(t)].op not in PLACEHOLDERS]
    if inside := inner and control_flow.enclosed(nodes) & set(
        map(node_of, inner)
    ):
        raise UserError(
            f"{min(inside)} is inside a loop or branch, and can't be fed."
        )
    made = {}
    for tensor in inputs:
        name, slot = split_tensor(tensor)
        node, dtype = nodes[name], dtype_of(nodes, tensor)
        shape = stated_shape(nodes, tensor)
        shape = stated.get(tensor) if shape is None else shape
        if not node.op.startswith("Placeholder") and not shapes_fit(
            shape, given.get(tensor)
        ):
            shape = None  # only a placeholder's shape is binding
        single = len(output_dtypes(node)) == 1
        made[tensor] = name if single else f"{name}/fed_{slot}"
        nodes[made[tensor]] = make_placeholder(made[tensor], dtype, shape)
    moved = {t: new for t, new in made.items() if t != new}
    gone = {"^" + node_of(t) for t in moved}
    for name, node in nodes.items() if moved else ():
        old = [tensor_name(*split_tensor(t)) for t in node.input]
        if (new := [moved.get(t, t) for t in old if t not in gone]) != old:
            nodes[name] = rewired(node, new)
    return made
