"""Copy a job's forward pass into a tf.Graph, in a form that has gradients.

A job's own graph has none: its loops are Switch and Merge nodes. So this starts
again from the model's graph, inlines its calls, and leaves While and If whole.
"""

import dataclasses
import re
from typing import Any

from tfgauge.base.errors import UserError, first_line, worded
from tfgauge.base.tensor_types import FREE
from tfgauge.core.feed_plans import Feed
from tfgauge.graph.job import GraphJob
from tfgauge.graph.planning import endpoints
from tfgauge.graph.planning.inline import CALLS, FlatGraph
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    Nodes,
    graph_of,
    is_control,
    make_placeholder,
)
from tfgauge.readers.protos.walk import reach

_CUSTOM_GRADIENT = "_gradient_op_type"


@dataclasses.dataclass
class ForwardPass:
    nodes: Nodes
    outputs: dict[str, str]  # the tensor of each key
    flat: FlatGraph  # that these nodes are from
    graph: GraphDef  # with their functions
    # The ops whose own gradient is replaced by that of their arithmetic.
    lost_gradients: list[str]


def _placeholder(feed: Feed) -> Node:
    """The batch size stays free, so that one step serves for every batch."""
    shape = feed.shape
    if shape and feed.batched:
        shape = (FREE, *shape[1:])
    return make_placeholder(feed.node, feed.dtype, shape)


def _outputs(job: GraphJob, flat: FlatGraph) -> dict[str, str]:
    signature = job.signature
    keys = signature.aliases | signature.inputs | signature.outputs
    tensors = {key: endpoints.resolve(key, keys, flat) for key in job.outputs}
    return {key: t for key, t in tensors.items() if not is_control(t)}


def _refuse_what_has_no_gradient(nodes: Nodes, job: GraphJob) -> None:
    fed = {feed.node for feed in job.feeds}
    for name, node in nodes.items():
        if node.op in op_types.ENTERS | op_types.SWITCHES:
            raise UserError(
                f"No gradient can be built through {name} ({node.op}), a loop "
                "or branch of TensorFlow 1.",
                "Save the graph with its train op.",
            )
        if node.op in op_types.VARIABLES and node.op != "VarHandleOp":
            raise UserError(
                "This TensorFlow 1 graph has no train op, and none can be "
                f"built for {name} ({node.op}).",
                worded(
                    "Save the graph with its train op, or name that with {-o}."
                ),
            )
        is_optional = node.op == "PlaceholderWithDefault"
        if (
            endpoints.is_source_op(node.op)
            and not is_optional
            and name not in fed
        ):
            raise UserError(
                f"A training step cannot be built from {name} ({node.op}). "
                "Feed the model's own inputs, or the only output of an op."
            )


def _drop_custom_gradients(forward: ForwardPass, is_live: bool) -> None:
    """A custom gradient is Python code that works on the tensors of the graph
    that it was traced in. Only a live model's top graph is at hand."""
    top = [
        node
        for node in forward.graph.node
        if not is_live or node.name in forward.flat.call_paths
    ]
    inner = [n for f in forward.graph.library.function for n in f.node_def]
    for node in top + inner:
        if _CUSTOM_GRADIENT in node.attr and node.op not in CALLS:
            del node.attr[_CUSTOM_GRADIENT]
            if node.op == "IdentityN":
                forward.lost_gradients.append(node.name)


def of_job(job: GraphJob) -> ForwardPass:
    model = job.model
    flat = endpoints.flatten(model, job.asked, job.signature, keep_flow=True)
    nodes = dict(flat.nodes)
    for feed in job.feeds:
        nodes[feed.node] = _placeholder(feed)
    outputs = _outputs(job, flat)
    nodes = walk.prune(nodes, outputs.values())
    _refuse_what_has_no_gradient(nodes, job)
    graph = graph_of(nodes.values(), model.graph)
    forward = ForwardPass(nodes, outputs, flat, graph, lost_gradients=[])
    _drop_custom_gradients(forward, is_live=bool(model.handles))
    return forward


# Find the op that keeps a gradient from reaching a weight.

_NOT_REACHED = "no output with a loss depends on the values of those weights"


def named_by(error: Exception) -> str:
    """TensorFlow's own complaint about an op that has no gradient function."""
    text = " ".join(str(error).split())
    if match := re.search(r"operation ?'([^']*)' \(op type: (\w+)\)", text):
        return f"TensorFlow has none for {match[1]} ({match[2]})"
    return first_line(error)


def _ops_between(outputs: list[Any], weights: list[Any]) -> list[Any]:
    """Those by which the weights' values reach the outputs, last first."""

    def users(op: Any) -> list[Any]:
        every = [user for tensor in op.outputs for user in tensor.consumers()]
        return [user for user in every if user.type not in op_types.SHAPE_ONLY]

    def sources(op: Any) -> list[Any]:
        return [tensor.op for tensor in op.inputs]

    after = reach([weight.op for weight in weights], users)
    before = reach([output.op for output in outputs], sources)
    in_order = outputs[0].graph.get_operations()
    return [op for op in reversed(in_order) if op in after and op in before]


def describe(outputs: list[Any], weights: list[Any]) -> str:
    """Why these weights get no gradient. Both are tensors of one tf.Graph."""
    import tensorflow as tf

    ops = _ops_between(outputs, weights) if outputs else []
    on_the_way = set(ops)
    taken = [
        (op, tensor)
        for op in ops
        for tensor in op.inputs
        if tensor.op in on_the_way
        and (tensor.dtype.is_floating or tensor.dtype == tf.resource)
    ]
    floats = [output for output in outputs if output.dtype.is_floating]
    gradients = [None] * len(taken)
    if floats and taken:
        gradients = tf.gradients(floats, [tensor for _, tensor in taken])
    for (op, _), gradient in zip(taken, gradients, strict=True):
        if gradient is None:
            return f"{op.name} ({op.type}) passes none back"
    return _NOT_REACHED
