"""Rewrite the ops that this machine's kernels would refuse."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfgauge.base import machine, tensor_types, tf_private
from tfgauge.base.tensor_types import FREE
from tfgauge.graph.job import GraphJob
from tfgauge.graph.planning import inline
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    Nodes,
    attr,
    copy_node,
    graph_of,
    make_constant,
    make_node,
    tensor_name,
)

# Split a grouped convolution into one convolution for each group.
#
# On a CPU, TensorFlow has no kernel for grouped 3D convolutions, and only
# oneDNN has one for the gradients of grouped 2D convolutions.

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
    suits_onednn = _rank(node) == 4 and attr(node, "T") == tensor_types.FLOAT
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
    int32 = {"type": tensor_types.INT32}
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


# Ops that a CPU runs only with channels last.
_LAYOUTS = {
    **_ROLES,
    "Conv2D": _FORWARD,
    "DepthwiseConv2dNative": _FORWARD,
    "DepthwiseConv2dNativeBackpropInput": _INPUT_GRADIENTS,
    "DepthwiseConv2dNativeBackpropFilter": _FILTER_GRADIENTS,
    **dict.fromkeys(
        "MaxPool AvgPool MaxPool3D AvgPool3D DepthToSpace SpaceToDepth".split(),
        _Operands((_IMAGE,), _IMAGE),
    ),
    "MaxPoolGrad": _Operands((_IMAGE, _IMAGE, _IMAGE), _IMAGE),
    "MaxPool3DGrad": _Operands((_IMAGE, _IMAGE, _IMAGE), _IMAGE),
    "AvgPoolGrad": _Operands((_SIZES, _IMAGE), _IMAGE),
    "AvgPool3DGrad": _Operands((_SIZES, _IMAGE), _IMAGE),
}
_PER_DIMENSION_ATTRS = ("strides", "dilations", "ksize", "explicit_paddings")


def _permute_attrs(node: Node, order: list[int]) -> None:
    """Put data_format, and each per-axis attribute, in this order of axes."""
    layout = attr(node, "data_format")
    node.attr["data_format"].s = "".join(layout[i] for i in order).encode()
    for key in _PER_DIMENSION_ATTRS:
        if key in node.attr:
            old = list(node.attr[key].list.i)
            per_axis = len(old) // len(order)  # paddings have two
            new = []
            for axis in order:
                new += old[axis * per_axis : (axis + 1) * per_axis]
            node.attr[key].list.i[:] = new


def _with_channels_last(node: Node) -> list[Node]:
    """An NCHW op as an NHWC one between transposes; any other as it is."""
    layout = _LAYOUTS.get(node.op)
    if not layout or attr(node, "data_format") not in ("NCHW", "NCDHW"):
        return [node]
    name = node.name
    rank = len(attr(node, "data_format"))
    dtype = {"type": attr(node, "T")}
    to_last = [0, *range(2, rank), 1]
    to_first = [0, rank - 1, *range(1, rank - 1)]

    images = [i for i, role in enumerate(layout.inputs) if role == _IMAGE]
    inner = copy_node(node)
    _permute_attrs(inner, to_last)
    pivot = make_node(
        f"{name}/nchw", "Identity", [node.input[images[0]]], T=dtype
    )

    def axes(label: str, order: list[int]) -> Node:
        constant = make_constant(f"{name}/{label}", order)
        constant.input.append("^" + pivot.name)  # keeps it inside any loop
        return constant

    to_last_node = axes("there", to_last)
    nodes = [pivot, to_last_node, inner]
    for position in images:
        inner.input[position] = f"{name}/to_nhwc_{position}"
        taken = [node.input[position], to_last_node.name]
        nodes.append(
            make_node(inner.input[position], "Transpose", taken, T=dtype)
        )
    if layout.inputs[0] == _SIZES:
        sizes = make_node(
            f"{name}/sizes",
            "Gather",
            [node.input[0], to_last_node.name],
            Tparams={"type": tensor_types.INT32},
            Tindices={"type": tensor_types.INT32},
        )
        inner.input[0] = sizes.name
        nodes.append(sizes)
    if layout.result == _IMAGE:
        inner.name = f"{name}/nhwc"
        to_first_node = axes("back", to_first)
        after = make_node(
            name, "Transpose", [inner.name, to_first_node.name], T=dtype
        )
        nodes += [to_first_node, after]
    return nodes


def _kept_from_fusing(node: Node) -> list[Node]:
    """Keras hands grouped convolutions to XLA because Grappler would fuse
    them into an op that can't do groups. A no-op after one prevents that."""
    if node.op not in ("Conv2D", "Conv3D") or inline.FROM_XLA not in node.attr:
        return [node]
    inner = copy_node(node)
    inner.name += "/unfused"
    del inner.attr[inline.FROM_XLA]
    rank = 4 if node.op == "Conv2D" else 5
    no_op = make_node(
        node.name,
        "EnsureShape",
        [inner.name],
        T={"type": attr(node, "T")},
        shape={"shape": {"dim": [{"size": FREE}] * rank}},
    )
    return [inner, no_op]


def _rewrite_each(nodes: Nodes, rewrite: Callable[[Node], list[Node]]) -> Nodes:
    return {new.name: new for old in nodes.values() for new in rewrite(old)}


def _with_groups_split(job: GraphJob) -> Nodes:
    refused = refused_by_cpu(job.nodes, job.model.graph)
    if not refused:
        return job.nodes
    job.warnings.append(
        "This CPU runs some of the graph's grouped convolutions one group at "
        "a time, which adds to their time and memory but not to their counts."
    )

    def split(node: Node) -> list[Node]:
        if node.name not in refused:
            return [node]
        return split_by_group(node, refused[node.name])

    return _rewrite_each(job.nodes, split)


def runnable_nodes(job: GraphJob) -> Nodes:
    """The job's nodes, fit to run here. Each keeps its name and its value."""
    if machine.is_gpu(job.device):
        return _rewrite_each(job.nodes, _kept_from_fusing)
    nodes = _rewrite_each(_with_groups_split(job), _kept_from_fusing)
    transposed = _rewrite_each(nodes, _with_channels_last)
    if len(transposed) > len(nodes):
        job.warnings.append(
            "This CPU runs the graph's NCHW ops as NHWC between transposes, "
            "which adds to their time and memory but not to their counts."
        )
    return transposed
