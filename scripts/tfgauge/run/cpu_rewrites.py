"""Rewrite the ops that this machine's kernels would refuse."""

from tfgauge.base import data_types
from tfgauge.graph.job import Job
from tfgauge.graphdef import inline
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    attr,
    make_constant,
    make_node,
    rewired,
)

_CHANNELS_FIRST = {
    "Conv2D": 0, "Conv3D": 0, "DepthwiseConv2dNative": 0, "MaxPool": 0,
    "AvgPool": 0, "MaxPool3D": 0, "AvgPool3D": 0, "DepthToSpace": 0,
    "SpaceToDepth": 0, "Conv2DBackpropInput": 2, "Conv3DBackpropInputV2": 2,
}  # fmt: skip


def _channels_last(node: Node) -> list[Node]:
    """An NCHW op as an NHWC one between transposes, which a CPU can run."""
    layout = attr(node, "data_format")
    if node.op not in _CHANNELS_FIRST or layout not in ("NCHW", "NCDHW"):
        return [node]
    rank, at, dtype = len(layout), node.name, {"type": attr(node, "T")}
    there, back = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]
    index = _CHANNELS_FIRST[node.op]
    inner = rewired(node, node.input)
    inner.name, inner.input[index] = f"{at}/nhwc", f"{at}/to_nhwc"
    inner.attr["data_format"].s = "".join(layout[i] for i in there).encode()
    for key in {"strides", "dilations", "ksize", "explicit_paddings"} & set(
        node.attr
    ):
        old = list(node.attr[key].list.i)
        step = len(old) // rank
        inner.attr[key].list.i[:] = [
            n for i in there for n in old[i * step : (i + 1) * step]
        ]
    first = make_node(f"{at}/nchw", "Identity", [node.input[index]], T=dtype)
    orders = [
        make_constant(f"{at}/{n}", p)
        for n, p in (("there", there), ("back", back))
    ]
    for order in orders:
        order.input.append("^" + first.name)  # keeps it inside any loop
    made = [
        make_node(
            inner.input[index],
            "Transpose",
            [first.name, orders[0].name],
            T=dtype,
        ),
        make_node(at, "Transpose", [inner.name, orders[1].name], T=dtype),
    ]
    if index:  # a transposed convolution is also told its output's shape
        inner.input[0] = f"{at}/sizes"
        ints = {"type": data_types.INT32}
        inputs = [node.input[0], orders[0].name]
        made.append(
            make_node(
                inner.input[0], "Gather", inputs, Tparams=ints, Tindices=ints
            )
        )
    return [first, *orders, inner, *made]


def _unfusable(node: Node) -> list[Node]:
    """Keras hands grouped convolutions to XLA because Grappler would fuse
    them into an op that can't do groups. An idle op after one prevents that."""
    if node.op not in ("Conv2D", "Conv3D") or inline.FROM_XLA not in node.attr:
        return [node]
    inner = rewired(node, node.input)
    inner.name += "/unfused"
    del inner.attr[inline.FROM_XLA]
    attrs = {
        "T": {"type": attr(node, "T")},
        "shape": {
            "shape": {"dim": [{"size": -1}] * (4 if node.op == "Conv2D" else 5)}
        },
    }
    return [
        inner,
        make_node(node.name, "EnsureShape", [inner.name], **attrs),
    ]


def runnable(job: Job) -> Nodes:
    """The job's nodes in a form that runs here. Each keeps its name and
    value."""
    import tensorflow as tf

    nodes = [node for old in job.nodes.values() for node in _unfusable(old)]
    turned = [node for old in nodes for node in _channels_last(old)]
    if len(turned) > len(nodes) and not tf.config.list_physical_devices("GPU"):
        nodes = turned
        job.warnings.append(
            "This CPU runs the graph's NCHW ops as NHWC between transposes, "
            "which adds to their time and memory but not to their counts."
        )
    return {node.name: node for node in nodes}
