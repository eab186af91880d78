"""A GraphDef's nodes: their names, inputs, attributes and dtypes."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from tfgauge.base import tensor_types
from tfgauge.base.errors import UserError
from tfgauge.base.tensor_types import Array, Shape, shape_of
from tfgauge.readers.protos import op_types
from tfgauge.readers.protos.op_types import op_def

# How a GraphDef names a node's inputs.
#
# 'a:1' is output 1 of node a, and 'a' is the same as 'a:0'. '^a' is a control
# input: it waits for a, and takes no data from it.

CONTROL = -1  # the slot of a control input


def is_control(tensor: str) -> bool:
    return tensor.startswith("^")


def split_tensor(tensor: str) -> tuple[str, int]:
    """'a:10' as ('a', 10), 'a' as ('a', 0), and '^a' as ('a', CONTROL)."""
    if tensor.startswith("^"):
        return tensor[1:], CONTROL
    name, _, slot = tensor.rpartition(":")
    if name and slot.isdecimal():
        return name, int(slot)
    return tensor, 0


def tensor_name(node: str, slot: int) -> str:
    """The reverse of split_tensor()."""
    if slot == CONTROL:
        return "^" + node
    return f"{node}:{slot}" if slot else node


def canonical(tensor: str) -> str:
    """The one spelling under which a tensor is looked up: 'a', not 'a:0'."""
    if ":" not in tensor:
        return tensor
    return tensor_name(*split_tensor(tensor))


def node_of(tensor: str) -> str:
    if ":" not in tensor:
        return tensor.removeprefix("^")
    return split_tensor(tensor)[0]


class UniqueNames:
    """Gives out names that differ, and that do not look like a tensor's."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        wanted = wanted.replace(":", "_").lstrip("^") or "unnamed"
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


# Keras and TensorFlow both number a name that is used again: dense, dense_1.


def without_number(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def without_numbers(path: str) -> str:
    """In all of its scopes."""
    return re.sub(r"_\d+", "", path)


# Make NodeDefs, and read their inputs, attributes and dtypes.

GraphDef = Any
FunctionDef = Any
Node = Any  # a NodeDef
Nodes = dict[str, Node]  # by name

_MOST_TENSORS = 100_000  # in one argument of an op


def by_name(graph: GraphDef) -> Nodes:
    return {node.name: node for node in graph.node}


def all_inputs(node: Node) -> list[str]:
    """Slicing a protobuf list is several times faster than looping over it."""
    inputs: list[str] = node.input[:]
    return inputs


def data_inputs(node: Node) -> list[str]:
    return [tensor for tensor in all_inputs(node) if not is_control(tensor)]


def has_variables(nodes: Iterable[Node]) -> bool:
    return any(node.op in op_types.VARIABLES for node in nodes)


def output_tensors(node: Node) -> list[str]:
    if op_def(node.op) and _only_type_attr(node.op):
        return [node.name]
    count = len(output_dtypes(node))
    return [tensor_name(node.name, slot) for slot in range(count)]


# Making nodes and graphs.


def make_node(
    name: str,
    op: str,
    inputs: Iterable[str] = (),
    **attrs: Mapping[str, object],
) -> Node:
    """A NodeDef. Each attribute is a dict of AttrValue's fields."""
    from tensorflow.core.framework.attr_value_pb2 import AttrValue
    from tensorflow.core.framework.node_def_pb2 import NodeDef

    values = {key: AttrValue(**fields) for key, fields in attrs.items()}
    return NodeDef(name=name, op=op, input=inputs, attr=values)


def make_constant(name: str, value: object, dtype: int | None = None) -> Node:
    import tensorflow as tf

    proto = tf.make_tensor_proto(value, dtype)
    return make_node(
        name, "Const", dtype={"type": proto.dtype}, value={"tensor": proto}
    )


def make_placeholder(name: str, dtype: int, shape: Shape) -> Node:
    proto: dict[str, object] = {"unknown_rank": True}
    if shape is not None:
        proto = {"dim": [{"size": size} for size in shape]}
    return make_node(
        name, "Placeholder", dtype={"type": dtype}, shape={"shape": proto}
    )


def copy_node(node: Node) -> Node:
    duplicate = type(node)()
    duplicate.CopyFrom(node)
    return duplicate


def rewired(node: Node, inputs: Iterable[str]) -> Node:
    """A copy of the node with other inputs."""
    duplicate = copy_node(node)
    duplicate.input[:] = list(inputs)
    return duplicate


def graph_of(nodes: Iterable[Node], source: GraphDef) -> GraphDef:
    """A GraphDef of these nodes, with the source's functions that they use.

    Their recorded output shapes are left out, since those are often stale.
    """
    graph = type(source)(node=nodes, versions=source.versions)
    for node in graph.node:
        node.attr.pop("_output_shapes", None)
    graph.library.function.extend(functions_of(graph.node, source))
    return graph


def functions_of(nodes: Iterable[Node], graph: GraphDef) -> list[FunctionDef]:
    """The library's functions that these nodes reach."""
    unreached = {
        function.signature.name: function for function in graph.library.function
    }
    reached = []
    todo = list(nodes)
    while todo and unreached:
        node = todo.pop()
        names = [node.op]
        for value in node.attr.values():
            names.append(value.func.name)
            names += [function.name for function in value.list.func]
        for name in names:
            if name in unreached:
                function = unreached.pop(name)
                reached.append(function)
                todo += function.node_def
    return reached


# Attributes.


@functools.cache
def _default_attrs(op: str) -> dict[str, Any]:
    return {known.name: known.default_value for known in op_def(op).attr}


def attr(node: Node, name: str, default: object = None) -> Any:
    """An attribute as a Python value; the op's default where it is left out."""
    if name in node.attr:
        value = node.attr[name]
    elif op_def(node.op) and name in _default_attrs(node.op):
        value = _default_attrs(node.op)[name]
    else:
        return default
    kind = value.WhichOneof("value")
    if kind is None:
        return default
    if kind == "list":
        return [item for _, items in value.list.ListFields() for item in items]
    if kind == "s":
        return value.s.decode(errors="replace")
    return getattr(value, kind)


def declared_shape(node: Node) -> Shape:
    """The shape of a placeholder, a variable or a constant."""
    if node.op == "Const":
        return shape_of(node.attr["value"].tensor.tensor_shape)
    return shape_of(attr(node, "shape"))


def declared_dtype(node: Node) -> int:
    """The dtype of the values of a placeholder, a variable or a constant."""
    return int(node.attr["dtype"].type)


def constant_array(node: Node) -> Array:
    """The value of a Const."""
    import tensorflow as tf

    value: Array = tf.make_ndarray(node.attr["value"].tensor)
    return value


# The dtypes of tensors. A reference counts as the type that it refers to.


def arg_dtypes(node: Node, arg: Any) -> list[int]:
    """The dtype of each tensor in one input or output argument of an op."""
    if arg.type_list_attr:
        dtypes = attr(node, arg.type_list_attr, [])
    else:
        dtype = arg.type or attr(node, arg.type_attr, 0)
        count = attr(node, arg.number_attr, 0) if arg.number_attr else 1
        if count > _MOST_TENSORS:  # TensorFlow would fill the memory with them
            raise UserError(
                f"The graph is broken: {node.name} claims {count:,} tensors."
            )
        dtypes = [dtype] * count
    return [dtype % tensor_types.REFERENCE_OFFSET for dtype in dtypes]


@functools.cache
def _only_type_attr(op: str) -> str:
    """Most ops have one output. This is the attribute that has its dtype."""
    outputs = op_def(op).output_arg
    if len(outputs) != 1 or outputs[0].number_attr:
        return ""
    return str(outputs[0].type_attr)


def output_dtypes(node: Node) -> list[int]:
    """The dtype of each output; none if this TensorFlow lacks the op."""
    op = node.op
    definition = op_def(op)
    if definition is None:
        return []
    type_attr = _only_type_attr(op)
    if type_attr and type_attr in node.attr:
        return [node.attr[type_attr].type % tensor_types.REFERENCE_OFFSET]
    dtypes = []
    for arg in definition.output_arg:
        dtypes += arg_dtypes(node, arg)
    return dtypes


def dtype_of(nodes: Nodes, tensor: str) -> int:
    """A tensor's DataType, or 0 if its op is unknown."""
    name, slot = split_tensor(tensor)
    dtypes = output_dtypes(nodes[name])
    return dtypes[slot] if 0 <= slot < len(dtypes) else 0


def input_dtypes(nodes: Nodes, node: Node) -> list[int]:
    return [dtype_of(nodes, tensor) for tensor in data_inputs(node)]
