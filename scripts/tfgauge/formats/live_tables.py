"""Copy the lookup tables that a function has captured into its graph."""

from typing import Any

from tfgauge.graphdef import inline, walk
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import (
    GraphDef,
    Node,
    attr,
    by_name,
    make_constant,
    make_node,
)


def _table_nodes(name: str, handle: Any, lookup: Node) -> list[Node]:
    """The table, and what fills it. Only a lookup tells its dtypes."""
    import tensorflow as tf

    key_type = attr(lookup, "Tin")
    value_type = attr(lookup, "Tout")
    try:
        contents = tf.raw_ops.LookupTableExportV2(
            table_handle=handle, Tkeys=key_type, Tvalues=value_type
        )
    except tf.errors.OpError:  # it was never filled
        contents = None
    is_empty = contents is None or not len(contents.keys)
    table = make_node(
        name,
        "MutableHashTableV2" if is_empty else "HashTableV2",
        key_dtype={"type": key_type},
        value_dtype={"type": value_type},
        shared_name={"s": name.encode()},
    )
    if is_empty:
        return [table]
    keys = make_constant(f"{name}/keys", contents.keys.numpy(), key_type)
    values = make_constant(
        f"{name}/values", contents.values.numpy(), value_type
    )
    filler = make_node(
        f"{name}/fill",
        "LookupTableImportV2",
        [name, keys.name, values.name],
        Tin={"type": key_type},
        Tout={"type": value_type},
    )
    return [table, keys, values, filler]


def copy_into(graph: GraphDef, resources: dict[str, Any]) -> None:
    """`resources` has the handle behind each of the graph's placeholders."""
    nodes = by_name(graph)
    flat = inline.flatten(graph, nodes).nodes
    lookups = {
        node_of(walk.origin(flat, node.input[0])): node
        for node in flat.values()
        if node.op == "LookupTableFindV2"
    }
    for name, handle in resources.items():
        if name in lookups:
            table, *filling = _table_nodes(name, handle, lookups[name])
            nodes[name].CopyFrom(table)
            graph.node.extend(filling)
