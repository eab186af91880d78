"""Import a flat graph into a function that is being traced."""

from collections.abc import Callable, Container
from typing import Any

from tfgauge.base import tf_private
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    is_control,
    node_of,
    rewired,
    split_tensor,
)


def _load_functions(graph: GraphDef) -> dict[str, Any]:
    """As tf.saved_model.load does, which gives each its gradient."""
    library = type(graph.library)()
    library.CopyFrom(graph.library)
    loaded: dict[str, Any] = tf_private.load_functions(library)
    return loaded


def _importable(
    node: Node, functions: dict[str, Any], replaced: Container[str]
) -> Node:
    """A copy with the functions' new names, and without control inputs from
    the nodes that are not imported."""
    kept_inputs = [
        tensor
        for tensor in node.input
        if not (is_control(tensor) and node_of(tensor) in replaced)
    ]
    node = rewired(node, kept_inputs)
    for value in node.attr.values():
        for function in [value.func, *value.list.func]:
            if function.name in functions:
                function.name = functions[function.name].name
    return node


def import_into(
    graph: Any, source: GraphDef, replaced: dict[str, Any]
) -> Callable[[str], Any]:
    """Add the nodes to a tf.Graph, under their own names where those are free.
    `replaced` holds the tensors that are to take the place of some, such as the
    variables. Returns what finds a tensor by its name in the source."""
    import tensorflow as tf

    with tf.init_scope():
        functions = _load_functions(source)
    for function in functions.values():
        function.add_to_graph(graph)
    graph_def = type(source)(versions=source.versions)
    for node in source.node:
        if node.name not in replaced:
            graph_def.node.append(_importable(node, functions, replaced))
    used = {node_of(t) for node in graph_def.node for t in node.input}
    input_map = {f"{name}:0": replaced[name] for name in used & replaced.keys()}
    names = [node.name for node in graph_def.node]
    imported = tf.import_graph_def(graph_def, input_map, names, name="")
    ops = dict(zip(names, imported, strict=True))

    def find(tensor: str) -> Any:
        name, slot = split_tensor(tensor)
        return replaced[name] if name in replaced else ops[name].outputs[slot]

    return find
