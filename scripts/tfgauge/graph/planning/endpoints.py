"""The two ends of a job: the tensors that are fed, and those computed."""

import re
from collections.abc import Iterable

from tfgauge.base import tensor_types
from tfgauge.base.errors import (
    Message,
    UserError,
    assignments,
    did_you_mean,
    how_many,
    name_a_few,
    worded,
)
from tfgauge.base.tensor_types import FREE, Shape, shape_of, shapes_fit
from tfgauge.core.backend import Signature
from tfgauge.core.feed_plans import Feed
from tfgauge.core.request import ParsedRequest, Purpose
from tfgauge.graph import graph_files
from tfgauge.graph.job import GraphModel
from tfgauge.graph.planning import inline, table_init
from tfgauge.graph.planning.inline import FlatGraph
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    CONTROL,
    Node,
    Nodes,
    all_inputs,
    arg_dtypes,
    attr,
    by_name,
    canonical,
    data_inputs,
    declared_shape,
    dtype_of,
    is_control,
    make_placeholder,
    node_of,
    output_dtypes,
    rewired,
    split_tensor,
)
from tfgauge.readers.protos.op_types import op_def
from tfgauge.readers.protos.walk import reach

# Find the tensors that must be fed, and cut the graph at them.

# Ops that wait for an input pipeline. Their outputs are fed instead.
PIPELINE = re.compile(
    r"QueueDequeue\w*|IteratorGetNext(Sync)?|ReaderRead\w*|\w*Unstage\w*"
)


def is_source_op(op: str) -> bool:
    """Does an op of this type bring data in from outside the graph?"""
    return op in op_types.PLACEHOLDERS or PIPELINE.fullmatch(op) is not None


def _fills_its_own_queue(nodes: Nodes, dequeue: Node) -> bool:
    if not dequeue.input:
        return False
    queue = walk.origin(nodes, dequeue.input[0])
    return any(
        "Enqueue" in node.op and walk.origin(nodes, node.input[0]) == queue
        for node in nodes.values()
    )


def _pipeline_ends(nodes: Nodes) -> set[str]:
    """The pipeline ops that can be fed, and that the run would wait at."""
    ends = {name for name, node in nodes.items() if PIPELINE.fullmatch(node.op)}
    if ends:
        ends -= control_flow.enclosed(nodes)
    return {
        name for name in ends if not _fills_its_own_queue(nodes, nodes[name])
    }


def find_inputs(
    nodes: Nodes, roots: list[str], named: Iterable[str]
) -> list[str]:
    """The tensors to feed: those named, and whatever else the roots wait on."""
    nodes = walk.prune(nodes, roots)
    named = set(named)
    pipeline_ends = _pipeline_ends(nodes)
    inputs = set()

    def needs_feeding(name: str) -> bool:
        return name in pipeline_ends or nodes[name].op in op_types.PLACEHOLDERS

    def is_input(tensor: str) -> bool:
        name = node_of(tensor)
        if tensor in named or needs_feeding(name):
            return True
        if nodes[name].op == "PlaceholderWithDefault":
            default = walk.prune(nodes, [name])
            return any(needs_feeding(source) for source in default)
        return False

    def visit(tensor: str) -> list[str]:
        name = node_of(tensor)
        data_tensor = name if is_control(tensor) else tensor
        if not is_input(data_tensor):
            return [canonical(source) for source in all_inputs(nodes[name])]
        only_waits = is_control(tensor) and name in pipeline_ends
        if not only_waits:
            inputs.add(canonical(data_tensor))
        return []

    reach(roots, visit)
    places = {name: place for place, name in enumerate(nodes)}

    def graph_order(tensor: str) -> tuple[int, int]:
        name, slot = split_tensor(tensor)
        return places[name], slot

    return sorted(inputs, key=graph_order)


def _dequeued_shape(nodes: Nodes, dequeue: Node, slot: int) -> Shape:
    """A queue states the shape of one element, and a dequeue how many."""
    queue = walk.origin_node(nodes, dequeue.input[0])
    element_shapes = attr(queue, "shapes", [])
    if slot >= len(element_shapes):
        return None
    rows = []
    for tensor in data_inputs(dequeue)[1:]:
        count = walk.const_value(nodes, tensor)
        rows.append(FREE if count is None else int(count))
    return (*rows, *(shape_of(element_shapes[slot]) or ()))


def stated_shape(nodes: Nodes, tensor: str) -> Shape:
    """A tensor's shape as its node's attributes have it."""
    name, slot = split_tensor(tensor)
    node = nodes[name]
    if (shape := declared_shape(node)) is not None:
        return shape
    if slot == CONTROL:
        return None
    for key in "output_shapes", "_output_shapes":
        protos = attr(node, key, [])
        if slot < len(protos) and not protos[slot].unknown_rank:
            return shape_of(protos[slot])
    if node.op.startswith("QueueDequeue"):
        return _dequeued_shape(nodes, node, slot)
    return None


def dtype_to_feed(nodes: Nodes, tensor: str) -> int:
    """A tensor's dtype. If its op is unknown, the ops that take it may say."""
    if dtype := dtype_of(nodes, tensor):
        return dtype
    for user, position in walk.find_users(nodes)[node_of(tensor)]:
        definition = op_def(user.op)
        if definition and canonical(user.input[position]) == tensor:
            dtypes = []
            for arg in definition.input_arg:
                dtypes += arg_dtypes(user, arg)
            if position < len(dtypes):
                return dtypes[position]
    return tensor_types.UNKNOWN


def _check_can_be_fed(nodes: Nodes, tensors: list[str]) -> None:
    names = {node_of(tensor) for tensor in tensors}
    inner = {
        name for name in names if nodes[name].op not in op_types.PLACEHOLDERS
    }
    if not inner:
        return
    if enclosed := inner & control_flow.enclosed(nodes):
        raise UserError(
            f"{min(enclosed)} is inside a loop or branch, and can't be fed."
        )


def _redirect(nodes: Nodes, new_names: dict[str, str]) -> None:
    """Make nodes take these tensors from elsewhere, and not wait for the ops
    that made them."""
    dropped = {"^" + node_of(tensor) for tensor in new_names}
    for name, node in nodes.items():
        old = [canonical(tensor) for tensor in all_inputs(node)]
        kept = [tensor for tensor in old if tensor not in dropped]
        new = [new_names.get(tensor, tensor) for tensor in kept]
        if new != old:
            nodes[name] = rewired(node, new)


def cut_at(
    nodes: Nodes,
    tensors: list[str],
    signature_shapes: dict[str, Shape],
    given_shapes: dict[str, Shape],
) -> dict[str, str]:
    """Put a placeholder in place of each tensor. Returns their names."""
    _check_can_be_fed(nodes, tensors)
    placeholders = {}
    for tensor in tensors:
        name, slot = split_tensor(tensor)
        node = nodes[name]
        shape = stated_shape(nodes, tensor)
        if shape is None:
            shape = signature_shapes.get(tensor)
        # A placeholder's shape is a constraint. Another op's may be stale.
        is_binding = node.op.startswith("Placeholder")
        if not is_binding and not shapes_fit(shape, given_shapes.get(tensor)):
            shape = None
        if len(output_dtypes(node)) != 1:  # the node stays, for its others
            name = f"{name}/fed_{slot}"
        nodes[name] = make_placeholder(
            name, dtype_to_feed(nodes, tensor), shape
        )
        placeholders[tensor] = name
    renamed = {old: new for old, new in placeholders.items() if old != new}
    if renamed:
        _redirect(nodes, renamed)
    return placeholders


# From the names that a user gives to a signature and to a graph's tensors.


def flatten(
    model: GraphModel,
    asked: ParsedRequest,
    signature: Signature,
    keep_flow: bool = False,
) -> FlatGraph:
    """The model's graph with its calls inlined, less its other signatures."""
    nodes = by_name(model.graph)
    if signature.outputs:
        named = [*asked.outputs, *model.train_ops, *asked.shapes, *asked.values]
        named += [example.name for example in asked.examples]
        roots = [
            *signature.outputs.values(),
            *signature.inputs.values(),
            *(signature.aliases[n] for n in named if n in signature.aliases),
            *(tensor for tensor in named if node_of(tensor) in nodes),
            *table_init.possible_roots(nodes, model.init_ops),
        ]
        nodes = walk.prune(nodes, roots)
    is_timed_whole = asked.purpose in (Purpose.LATENCY, Purpose.SERVING)
    keep_compiled = is_timed_whole and not asked.train
    keep_flow = keep_flow or asked.purpose is Purpose.CONVERTING
    return inline.flatten(model.graph, nodes, keep_compiled, keep_flow)


def resolve(name: str, keys: dict[str, str], flat: FlatGraph) -> str:
    """The tensor that a user's name means; '^name' for an op with no output.

    `keys` holds a signature's tensors.
    """
    tensor = keys.get(name) or keys.get(name.removesuffix(":0")) or name
    tensor = canonical(tensor)
    if tensor in flat.moved:
        return flat.moved[tensor]
    node_name, slot = split_tensor(tensor)
    if node_name not in flat.nodes:
        hint = did_you_mean(node_name, [*keys, *flat.nodes])
        raise UserError(
            worded(
                "The graph has no tensor or op named {name}.{hint}",
                name=name,
                hint=hint or Message(" Try --list_io.", with_arguments=""),
            )
        )
    node = flat.nodes[node_name]
    count = len(output_dtypes(node))
    if slot >= max(count, 1) and op_def(node.op):
        raise UserError(
            f"There is no {name}: {node_name} has {how_many(count, 'output')}."
        )
    return tensor if count or not op_def(node.op) else "^" + node_name


def resolve_outputs(
    names: list[str], signature: Signature, flat: FlatGraph
) -> list[str]:
    """The tensors and ops to fetch. A call's name means all its outputs."""
    keys = signature.aliases | signature.inputs | signature.outputs
    fetches = [resolve(name, keys, flat) for name in names]
    named = set(names)
    for old, new in flat.moved.items():
        if node_of(old) in named:
            fetches.append(new)
    return list(dict.fromkeys(fetches))


def places_of_outputs(
    names: list[str], fetches: list[str], signature: Signature, flat: FlatGraph
) -> dict[str, int]:
    """Where among the fetches each output is that has a value."""
    keys = signature.aliases | signature.inputs | signature.outputs
    place_of = {tensor: place for place, tensor in enumerate(fetches)}
    places = {name: place_of[resolve(name, keys, flat)] for name in names}
    named = set(places.values())
    places |= {t: place for t, place in place_of.items() if place not in named}
    return {n: p for n, p in places.items() if not is_control(fetches[p])}


def are_whole(
    fetches: list[str], feeds: list[Feed], signature: Signature, flat: FlatGraph
) -> bool:
    """Are those all the signature's outputs, and these among its inputs?"""
    outputs = resolve_outputs(list(signature.outputs), signature, flat)
    inputs = {node_of(tensor) for tensor in signature.inputs.values()}
    return set(outputs) <= set(fetches) and all(
        feed.node in inputs for feed in feeds
    )


def _in_natural_order(name: str) -> list[tuple[int, str]]:
    """So that input_2 comes before input_10."""
    parts = re.split(r"(\d+)", name)
    return [
        (int(part), "") if part.isdecimal() else (-1, part) for part in parts
    ]


def in_order_of_a_list(signature: Signature, names: list[str]) -> list[str]:
    if signature.functions is None or len(names) == 1:
        return names
    if order := graph_files.find(names, signature.functions()):
        return order
    numbered = sorted(names, key=_in_natural_order)
    stems = {re.sub(r"[\d_]", "", name) for name in names}
    if len(stems) > 1:
        raise UserError(
            "This model's inputs have names and no order. Give them as a "
            f"dictionary: {name_a_few(numbered, 8)}."
        )
    return numbered


# Refuse a job that needs an op which this TensorFlow does not have.


def _last_outputs(
    nodes: Nodes, fetches: list[str], unknown: set[str]
) -> list[str]:
    """The outputs of unknown ops that the job needs, once they are fed."""
    tensors = []

    def known_sources(name: str) -> list[str]:
        sources = []
        for tensor in nodes[name].input:
            if node_of(tensor) not in unknown:
                sources.append(node_of(tensor))
            elif not is_control(tensor):
                tensors.append(canonical(tensor))
        return sources

    roots = [name for name in map(node_of, fetches) if name not in unknown]
    reach(roots, known_sources)
    return sorted(set(tensors))


def refuse_unknown_ops(nodes: Nodes, fetches: list[str]) -> None:
    unknown = {name for name, node in nodes.items() if not op_def(node.op)}
    if not unknown:
        return
    ops = sorted({nodes[name].op for name in unknown})
    way_around = "choose outputs or inputs that avoid it"
    if tensors := _last_outputs(nodes, fetches, unknown):
        feeds = assignments("-i", dict.fromkeys(tensors[:4], "SHAPE"))
        way_around = worded("feed what it makes: {feeds}", feeds=feeds)
    raise UserError(
        f"The outputs need {name_a_few(ops)}, which this TensorFlow "
        "does not have.",
        worded(
            "Pass the library that defines it as {--op_library FILE.so}, "
            "or {way_around}.",
            way_around=way_around,
        ),
    )
