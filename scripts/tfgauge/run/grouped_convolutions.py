"""Split a grouped convolution into one convolution for each group.

On a CPU, TensorFlow has no kernel for grouped 3D convolutions, and only oneDNN
has one for the gradients of grouped 2D convolutions.
"""

from typing import Any, NamedTuple

from tfgauge.base import data_types, tf_private
from tfgauge.graphdef import inline
from tfgauge.graphdef.names import tensor_name
from tfgauge.graphdef.nodes import (
    GraphDef,
    Node,
    Nodes,
    attr,
    copy_node,
    graph_of,
    make_constant,
    make_node,
)

_IMAGE = "image"
_FILTER = "filter"
_SIZES = "sizes"  # the shape of the op's result


class _Operands(NamedTuple):
    """What an op takes, and what it gives."""

    inputs: tuple[str, ...]
    result: str


_FORWARD = _Operands((_IMAGE, _FILTER), _IMAGE)
_INPUT_GRADIENTS = _Operands((_SIZES, _FILTER, _IMAGE), _IMAGE)
_FILTER_GRADIENTS = _Operands((_IMAGE, _SIZES, _IMAGE), _FILTER)
_ROLES = {
    "Conv3D": _FORWARD,
    "Conv2DBackpropInput": _INPUT_GRADIENTS,
    "Conv3DBackpropInputV2": _INPUT_GRADIENTS,
    "Conv2DBackpropFilter": _FILTER_GRADIENTS,
    "Conv3DBackpropFilterV2": _FILTER_GRADIENTS,
}


def _rank(node: Node) -> int:
    return 4 if node.op.startswith("Conv2D") else 5


def _split_axis(node: Node, role: str) -> int:
    """An image's channels, or a filter's output channels."""
    if role == _IMAGE and attr(node, "data_format") in ("NCHW", "NCDHW"):
        return 1
    return _rank(node) - 1


def _cannot_do_groups(node: Node) -> bool:

    if node.op not in _ROLES:
        return False
    suits_onednn = _rank(node) == 4 and attr(node, "T") == data_types.FLOAT
    return not (suits_onednn and tf_private.is_onednn_on())


def _group_count(node: Node, op: Any) -> int:
    """The channels of the forward op's input, over those that its filter
    takes. `op` is the node in a tf.Graph. Unknown shapes give 1."""
    roles = _ROLES[node.op]
    shapes: dict[str, Any] = {}  # by role; of two images, the first
    for role, tensor in zip(roles.inputs, op.inputs, strict=True):
        shapes.setdefault(role, tensor.shape)
    if _SIZES in roles.inputs:
        shapes[roles.result] = op.outputs[0].shape
    channels = shapes[_IMAGE][_split_axis(node, _IMAGE)]
    in_a_group = shapes[_FILTER][_rank(node) - 2]
    return int(channels // in_a_group) if channels and in_a_group else 1


def refused_by_cpu(nodes: Nodes, model_graph: GraphDef) -> dict[str, int]:
    """The grouped convolutions that have no kernel here, with their groups."""
    import tensorflow as tf

    suspects = [node for node in nodes.values() if _cannot_do_groups(node)]
    if not suspects:
        return {}
    graph = tf.Graph()
    try:
        with graph.as_default():
            tf.import_graph_def(graph_of(nodes.values(), model_graph), name="")
    except (tf.errors.OpError, ValueError, TypeError):
        return {}  # a session meets the same error, and reports it
    refused = {}
    for node in suspects:
        groups = _group_count(node, graph.get_operation_by_name(node.name))
        if groups > 1:
            refused[node.name] = groups
    return refused


def split_by_group(node: Node, groups: int) -> list[Node]:
    """The nodes that replace it. The last has its name and its value."""
    roles = _ROLES[node.op]
    dtype = {"type": attr(node, "T")}
    int32 = {"type": data_types.INT32}
    image = node.input[roles.inputs.index(_IMAGE)]
    pivot = make_node(f"{node.name}/grouped", "Identity", [image], T=dtype)
    nodes = [pivot]

    def add_constant(label: str, value: object) -> str:
        constant = make_constant(f"{node.name}/{label}", value)
        constant.input.append("^" + pivot.name)  # keeps it inside any loop
        nodes.append(constant)
        return str(constant.name)

    parts = []
    for group in range(groups):
        part = copy_node(node)
        part.name = f"{node.name}/group_{group}"
        part.attr.pop(inline.FROM_XLA, None)
        parts.append(part)

    for position, role in enumerate(roles.inputs):
        name = f"{node.name}/split_{position}"
        whole = node.input[position]
        if role == _SIZES:
            divisors = [1] * _rank(node)
            divisors[_split_axis(node, roles.result)] = groups
            taken = [whole, add_constant("divisors", divisors)]
            nodes.append(make_node(name, "FloorDiv", taken, T=int32))
            pieces = [name] * groups
        else:
            axis = add_constant(f"axis_{position}", _split_axis(node, role))
            count = {"i": groups}
            nodes.append(
                make_node(
                    name, "Split", [axis, whole], T=dtype, num_split=count
                )
            )
            pieces = [tensor_name(name, group) for group in range(groups)]
        for part, piece in zip(parts, pieces, strict=True):
            part.input[position] = piece

    axis = add_constant("axis", _split_axis(node, roles.result))
    joined = make_node(
        node.name,
        "ConcatV2",
        [*(part.name for part in parts), axis],
        T=dtype,
        Tidx=int32,
        N={"i": groups},
    )
    return [*nodes, *parts, joined]
