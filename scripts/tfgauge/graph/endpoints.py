"""From the names that a user gives to a signature and to a graph's tensors."""

from tfgauge.base.errors import UserError, did_you_mean, name_a_few
from tfgauge.formats.model import Model, Signature
from tfgauge.graph import table_init
from tfgauge.graph.job import Job, Request
from tfgauge.graphdef import inline, walk
from tfgauge.graphdef.inline import FlatGraph
from tfgauge.graphdef.names import canonical, node_of, split_tensor
from tfgauge.graphdef.nodes import by_name, output_dtypes
from tfgauge.graphdef.op_types import op_def

_USUAL_SIGNATURES = ("serving_default", "predict", "serve", "default")


def choose_signature(model: Model, request: Request) -> str | None:
    """The key of the signature asked for, or of the one sensible choice."""
    keys = list(model.signatures)
    if request.signature in keys:
        return request.signature
    if model.layers and request.signature in _USUAL_SIGNATURES:
        return keys[0]  # which is what an export of it would have
    if request.signature is not None:
        offer = f"It has {name_a_few(keys, 20)}." if keys else "It has none."
        raise UserError(
            f"{model.path} has no signature {request.signature}. {offer}"
        )
    for key in _USUAL_SIGNATURES:
        if key in keys:
            return key
    if len(keys) > 1 and not request.outputs:
        raise UserError(
            f"{model.path} has several signatures and no default. Pass "
            f"--signature with one of {name_a_few(keys, 20)}."
        )
    return keys[0] if len(keys) == 1 else None


def flatten(
    model: Model,
    request: Request,
    signature: Signature,
    keep_flow: bool = False,
) -> FlatGraph:
    """The model's graph with its calls inlined, less its other signatures."""
    nodes = by_name(model.graph)
    if signature.outputs:
        named = [*request.outputs, *model.train_ops]
        for spec in request.feeds + request.values:
            named.append(spec.partition("=")[0])
        named += [example.name for example in request.examples]
        roots = [
            *signature.outputs.values(),
            *signature.inputs.values(),
            *model.added_losses,
            *(signature.aliases[n] for n in named if n in signature.aliases),
            *(tensor for tensor in named if node_of(tensor) in nodes),
            *table_init.possible_roots(nodes, model.init_ops),
        ]
        nodes = walk.prune(nodes, roots)
    keep_compiled = request.keep_compiled and not request.train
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
            f"The graph has no tensor or op named {name}."
            f"{hint or ' Try --list_io.'}"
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


def are_whole(job: Job, signature: Signature, flat: FlatGraph) -> bool:
    """Does the job compute all the signature's outputs, from its inputs?"""
    outputs = resolve_outputs(list(signature.outputs), signature, flat)
    inputs = {node_of(tensor) for tensor in signature.inputs.values()}
    return set(outputs) <= set(job.fetches) and all(
        feed.node in inputs for feed in job.feeds
    )
