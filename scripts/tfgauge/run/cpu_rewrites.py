"""Rewrite the ops that this machine's kernels would refuse."""

from collections.abc import Callable

from tfgauge.base import data_types, devices
from tfgauge.base.shapes import FREE
from tfgauge.graph.job import Job
from tfgauge.graphdef import inline
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    attr,
    copy_node,
    make_constant,
    make_node,
)

# Ops that a CPU runs only with channels last, and which input is their image.
_IMAGE_INPUT = {
    "Conv2D": 0,
    "Conv3D": 0,
    "DepthwiseConv2dNative": 0,
    "MaxPool": 0,
    "AvgPool": 0,
    "MaxPool3D": 0,
    "AvgPool3D": 0,
    "DepthToSpace": 0,
    "SpaceToDepth": 0,
    "Conv2DBackpropInput": 2,
    "Conv3DBackpropInputV2": 2,
}
_PER_DIMENSION_ATTRS = ("strides", "dilations", "ksize", "explicit_paddings")


def _permute_attrs(node: Node, order: list[int]) -> None:
    """Put the layout, and each list that follows it, in this order of axes."""
    layout = attr(node, "data_format")
    node.attr["data_format"].s = "".join(layout[i] for i in order).encode()
    for key in _PER_DIMENSION_ATTRS:
        if key in node.attr:
            old = list(node.attr[key].list.i)
            each = len(old) // len(order)  # paddings have two for each axis
            new = []
            for axis in order:
                new += old[axis * each : (axis + 1) * each]
            node.attr[key].list.i[:] = new


def _with_channels_last(node: Node) -> list[Node]:
    """An NCHW op as an NHWC one between transposes; any other as it is."""
    if node.op not in _IMAGE_INPUT:
        return [node]
    layout = attr(node, "data_format")
    if layout not in ("NCHW", "NCDHW"):
        return [node]
    name = node.name
    rank = len(layout)
    dtype = {"type": attr(node, "T")}
    position = _IMAGE_INPUT[node.op]
    to_last = [0, *range(2, rank), 1]
    to_first = [0, rank - 1, *range(1, rank - 1)]

    image = make_node(
        f"{name}/nchw", "Identity", [node.input[position]], T=dtype
    )
    there = make_constant(f"{name}/there", to_last)
    back = make_constant(f"{name}/back", to_first)
    for constant in there, back:
        constant.input.append("^" + image.name)  # keeps it inside any loop
    before = make_node(
        f"{name}/to_nhwc", "Transpose", [image.name, there.name], T=dtype
    )
    inner = copy_node(node)
    inner.name = f"{name}/nhwc"
    inner.input[position] = before.name
    _permute_attrs(inner, to_last)
    after = make_node(name, "Transpose", [inner.name, back.name], T=dtype)
    nodes = [image, there, back, inner, before, after]

    if "BackpropInput" in node.op:  # it is also told its output's shape
        sizes = make_node(
            f"{name}/sizes",
            "Gather",
            [node.input[0], there.name],
            Tparams={"type": data_types.INT32},
            Tindices={"type": data_types.INT32},
        )
        inner.input[0] = sizes.name
        nodes.append(sizes)
    return nodes


def _kept_from_fusing(node: Node) -> list[Node]:
    """Keras hands grouped convolutions to XLA because Grappler would fuse
    them into an op that can't do groups. An idle op after one prevents that."""
    if node.op not in ("Conv2D", "Conv3D") or inline.FROM_XLA not in node.attr:
        return [node]
    inner = copy_node(node)
    inner.name += "/unfused"
    del inner.attr[inline.FROM_XLA]
    rank = 4 if node.op == "Conv2D" else 5
    idle = make_node(
        node.name,
        "EnsureShape",
        [inner.name],
        T={"type": attr(node, "T")},
        shape={"shape": {"dim": [{"size": FREE}] * rank}},
    )
    return [inner, idle]


def _rewrite_each(nodes: Nodes, rewrite: Callable[[Node], list[Node]]) -> Nodes:
    return {new.name: new for old in nodes.values() for new in rewrite(old)}


def runnable_nodes(job: Job) -> Nodes:
    """The job's nodes, fit to run here. Each keeps its name and its value."""
    nodes = _rewrite_each(job.nodes, _kept_from_fusing)
    transposed = _rewrite_each(nodes, _with_channels_last)
    if len(transposed) == len(nodes) or devices.is_gpu(job.device):
        return nodes
    job.warnings.append(
        "This CPU runs the graph's NCHW ops as NHWC between transposes, "
        "which adds to their time and memory but not to their counts."
    )
    return transposed
