"""Rewrite the ops that this machine's kernels would refuse."""

from collections.abc import Callable
from typing import NamedTuple

from tfgauge.base import data_types, devices
from tfgauge.base.shapes import FREE
from tfgauge.graph.job import GraphJob
from tfgauge.graphdef import inline
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    attr,
    copy_node,
    make_constant,
    make_node,
)
from tfgauge.run import grouped_convolutions


class _Layout(NamedTuple):
    """Which of an op's tensors are laid out as its data_format says."""

    images: tuple[int, ...] = (0,)  # positions among its inputs
    takes_sizes: bool = False  # its first input is its result's shape
    gives_image: bool = True  # and not a filter


_OF_INPUT = _Layout((2,), takes_sizes=True)
_OF_FILTER = _Layout((0, 2), gives_image=False)
# Ops that a CPU runs only with channels last.
_LAYOUTS = {
    "Conv2D": _Layout(),
    "Conv3D": _Layout(),
    "DepthwiseConv2dNative": _Layout(),
    "MaxPool": _Layout(),
    "AvgPool": _Layout(),
    "MaxPool3D": _Layout(),
    "AvgPool3D": _Layout(),
    "DepthToSpace": _Layout(),
    "SpaceToDepth": _Layout(),
    "Conv2DBackpropInput": _OF_INPUT,
    "Conv3DBackpropInputV2": _OF_INPUT,
    "DepthwiseConv2dNativeBackpropInput": _OF_INPUT,
    "Conv2DBackpropFilter": _OF_FILTER,
    "Conv3DBackpropFilterV2": _OF_FILTER,
    "DepthwiseConv2dNativeBackpropFilter": _OF_FILTER,
    "MaxPoolGrad": _Layout((0, 1, 2)),
    "MaxPool3DGrad": _Layout((0, 1, 2)),
    "AvgPoolGrad": _Layout((1,), takes_sizes=True),
    "AvgPool3DGrad": _Layout((1,), takes_sizes=True),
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

    inner = copy_node(node)
    _permute_attrs(inner, to_last)
    pivot = make_node(
        f"{name}/nchw", "Identity", [node.input[layout.images[0]]], T=dtype
    )

    def axes(label: str, order: list[int]) -> Node:
        constant = make_constant(f"{name}/{label}", order)
        constant.input.append("^" + pivot.name)  # keeps it inside any loop
        return constant

    to_last_node = axes("there", to_last)
    nodes = [pivot, to_last_node, inner]
    for position in layout.images:
        inner.input[position] = f"{name}/to_nhwc_{position}"
        taken = [node.input[position], to_last_node.name]
        nodes.append(
            make_node(inner.input[position], "Transpose", taken, T=dtype)
        )
    if layout.takes_sizes:
        sizes = make_node(
            f"{name}/sizes",
            "Gather",
            [node.input[0], to_last_node.name],
            Tparams={"type": data_types.INT32},
            Tindices={"type": data_types.INT32},
        )
        inner.input[0] = sizes.name
        nodes.append(sizes)
    if layout.gives_image:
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
    refused = grouped_convolutions.refused_by_cpu(job.nodes, job.model.graph)
    if not refused:
        return job.nodes
    job.warnings.append(
        "This CPU runs some of the graph's grouped convolutions one group at "
        "a time, which adds to their time and memory but not to their counts."
    )

    def split(node: Node) -> list[Node]:
        if node.name not in refused:
            return [node]
        return grouped_convolutions.split_by_group(node, refused[node.name])

    return _rewrite_each(job.nodes, split)


def runnable_nodes(job: GraphJob) -> Nodes:
    """The job's nodes, fit to run here. Each keeps its name and its value."""
    if devices.is_gpu(job.device):
        return _rewrite_each(job.nodes, _kept_from_fusing)
    nodes = _rewrite_each(_with_groups_split(job), _kept_from_fusing)
    transposed = _rewrite_each(nodes, _with_channels_last)
    if len(transposed) > len(nodes):
        job.warnings.append(
            "This CPU runs the graph's NCHW ops as NHWC between transposes, "
            "which adds to their time and memory but not to their counts."
        )
    return transposed
