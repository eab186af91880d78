"""From the names that a user gives to a signature and to a graph's tensors."""

import re

from tfgauge.base.errors import UserError, did_you_mean, name_a_few
from tfgauge.base.wording import Message, worded
from tfgauge.core.backend import Signature
from tfgauge.core.feed_plans import Feed
from tfgauge.core.request import ParsedRequest, Purpose
from tfgauge.formats import input_order
from tfgauge.formats.model import GraphModel
from tfgauge.graph import table_init
from tfgauge.graphdef import inline, walk
from tfgauge.graphdef.inline import FlatGraph
from tfgauge.graphdef.names import canonical, node_of, split_tensor
from tfgauge.graphdef.nodes import by_name, output_dtypes
from tfgauge.graphdef.op_types import op_def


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
            *model.added_losses,
            *(signature.aliases[n] for n in named if n in signature.aliases),
            *(tensor for tensor in named if node_of(tensor) in nodes),
            *table_init.possible_roots(nodes, model.init_ops),
        ]
        nodes = walk.prune(nodes, roots)
    is_timed_whole = asked.purpose in (Purpose.LATENCY, Purpose.SERVING)
    keep_compiled = is_timed_whole and not asked.train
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
            f"There is no {name}: {node_name} has {count} output(s)."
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
    if order := input_order.find(names, signature.functions()):
        return order
    numbered = sorted(names, key=_in_natural_order)
    stems = {re.sub(r"[\d_]", "", name) for name in names}
    if len(stems) > 1:
        raise UserError(
            "This model's inputs have names and no order. Give them as a "
            f"dictionary: {name_a_few(numbered, 8)}."
        )
    return numbered
