"""Load a graph or a concrete function that is in memory."""

import dataclasses
import functools
from typing import Any

from tfgauge.base.errors import UserError
from tfgauge.core.backend import Signature
from tfgauge.core.table import Frame, Stack
from tfgauge.graph import graph_files
from tfgauge.graph.job import GraphModel, ReadWeight
from tfgauge.graph.planning import inline
from tfgauge.readers.protos import walk
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    UniqueNames,
    attr,
    by_name,
    make_constant,
    make_node,
    node_of,
)

# Copy the lookup tables that a function has captured into its graph.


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


# Graphs and functions that exist as Python objects.


@dataclasses.dataclass
class KnownWeight:
    """A variable of a function's model, which the function may not use."""

    name: str  # from_function() makes it one that no other node has
    shape: Any  # a tf.TensorShape
    dtype: Any
    trainable: bool
    read: ReadWeight | None = None  # None if it has no values
    handle: Any = None

    def node(self) -> Node:
        return make_node(
            self.name,
            "VarHandleOp",
            dtype={"type": self.dtype.as_datatype_enum},
            shape={"shape": self.shape.as_proto()},
            shared_name={"s": self.name.encode()},
        )


def known_weight(variable: Any) -> KnownWeight:
    return KnownWeight(
        variable.name,
        variable.shape,
        variable.dtype,
        variable.trainable,
        variable.numpy,
        variable.handle,
    )


def _stack_of(graph: Any, name: str) -> Stack:
    """The Python stack on which an op of a tf.Graph was made. Reading one takes
    tens of kilobytes, so only the code view does."""
    try:
        frames = graph.get_operation_by_name(name).traceback or ()
    except (KeyError, ValueError):  # it is from a function, or is one of ours
        return ()
    return tuple(
        Frame(each.filename, each.lineno, each.name) for each in frames
    )


def from_graph(graph: Any) -> GraphModel:
    """A tf.Graph. It is copied, and never changed."""
    model = GraphModel("tf.Graph", "tf.Graph", graph.as_graph_def())
    trainable = graph.get_collection("trainable_variables")
    if trainable or graph.get_collection("variables"):
        model.trainable = {node_of(variable.name) for variable in trainable}
    model.stack_of = functools.partial(_stack_of, graph)
    graph_files.repair(model)
    return model


# Functions.


def _name_weights(model: GraphModel, weights: list[KnownWeight]) -> None:
    names = UniqueNames(node.name for node in model.graph.node)
    model.trainable = set()
    for weight in weights:
        # A node's name may have no spaces.
        name = names.take("_".join(node_of(weight.name).split()))
        weight.name = name
        model.handles[name] = weight.handle
        if weight.read:
            model.live_weights[name] = weight.read
        if weight.trainable:
            model.trainable.add(name)


def _bind_captures(
    model: GraphModel,
    function_graph: Any,
    captured: list[Any],
    weights: list[KnownWeight],
) -> None:
    """Turn the placeholders of what a function captured, which are its last
    inputs, into variables, constants and lookup tables."""
    import tensorflow as tf

    nodes = by_name(model.graph)
    by_handle = {id(weight.handle): weight for weight in weights}
    first_captured = len(function_graph.inputs) - len(captured)
    placeholders = function_graph.inputs[first_captured:]
    renamed = {}
    resources = {}
    for tensor, placeholder in zip(captured, placeholders, strict=True):
        node = nodes[placeholder.op.name]
        if weight := by_handle.get(id(tensor)):
            renamed[node.name] = weight.name
            node.CopyFrom(weight.node())
        elif tensor.dtype == tf.resource:
            resources[node.name] = tensor
        elif hasattr(tensor, "numpy"):
            value = tensor.numpy()
            node.CopyFrom(make_constant(node.name, value, tensor.dtype))
    for node in model.graph.node:
        node.input[:] = [renamed.get(tensor, tensor) for tensor in node.input]
    if resources:
        copy_into(model.graph, resources)


def _function_signature(function_graph: Any, captured_count: int) -> Signature:
    own_count = len(function_graph.inputs) - captured_count
    inputs = {
        tensor.op.name: tensor.name
        for tensor in function_graph.inputs[:own_count]
    }
    tensors = [tensor.name for tensor in function_graph.outputs]
    if not tensors:  # it is called for its side effects
        effects = function_graph.control_outputs
        return Signature(inputs, {op.name: "^" + op.name for op in effects})
    returned = function_graph.structured_outputs
    if isinstance(returned, dict) and len(returned) == len(tensors):
        keys = [str(key) for key in sorted(returned)]  # as tf.nest orders them
    else:
        keys = [f"output_{i}" for i in range(len(tensors))]
    return Signature(inputs, dict(zip(keys, tensors, strict=True)))


def from_function(
    function_graph: Any,
    captured: list[Any],
    weights: list[KnownWeight] | None = None,
) -> GraphModel:
    """A function's graph, and the tensors that it captured. Without `weights`,
    the graph's own variables are used."""
    if weights is None:
        weights = [known_weight(each) for each in function_graph.variables]
    graph = function_graph.as_graph_def(add_shapes=True)
    model = GraphModel(function_graph.name, "tf.function", graph)
    _name_weights(model, weights)
    _bind_captures(model, function_graph, captured, weights)
    model.signatures["call"] = _function_signature(
        function_graph, len(captured)
    )
    model.stack_of = functools.partial(_stack_of, function_graph)
    graph_files.repair(model)
    return model


def from_object(thing: Any) -> GraphModel:
    """A tf.Graph or a function; None is the default graph."""
    import tensorflow as tf

    if thing is None:
        thing = tf.compat.v1.get_default_graph()
    if isinstance(thing, tf.Graph):
        if getattr(thing, "outputs", None):  # the graph of a function
            return from_function(thing, thing.external_captures)
        return from_graph(thing)
    if getattr(thing, "input_signature", None) is not None:
        thing = thing.get_concrete_function()
    if hasattr(thing, "captured_inputs"):
        return from_function(thing.graph, thing.captured_inputs)
    raise UserError(
        f"Cannot analyse a {type(thing).__name__}. Pass a tf.Graph, a concrete "
        "function, a built Keras model or a path."
    )


def is_module(thing: Any) -> bool:
    import tensorflow as tf

    return isinstance(thing, tf.Module)
