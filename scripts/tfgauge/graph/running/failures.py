"""Why a run failed, and what to try."""

import re

from tfgauge.base.errors import UserError, first_line, option, worded
from tfgauge.base.tensor_types import FREE
from tfgauge.core import feed_plans
from tfgauge.graph.job import GraphJob
from tfgauge.readers.protos import walk
from tfgauge.readers.protos.nodes import Node, Nodes

_WAITING_OP = re.compile("Dequeue|Enqueue|GetNext|Barrier")
_MEANING_TO_XLA = {
    "_Arg": "the dtype of an input",
    "Enter": "a loop of TensorFlow 1",
    "Switch": "a branch of TensorFlow 1",
}


def _built_in_batch_size(nodes: Nodes, node: Node | None) -> int | None:
    """A transposed convolution is told the shape of its output, and people
    often write their batch size into that."""
    if node is None or "BackpropInput" not in node.op:
        return None
    sizes = walk.origin_node(nodes, node.input[0])
    if sizes is None:
        return None
    first = sizes.input[0] if sizes.op in ("Pack", "ConcatV2") else sizes.name
    value = walk.const_value(nodes, first)
    if value is None or value.dtype.kind != "i" or not value.size:
        return None
    return int(value.flat[0])


def input_advice(job: GraphJob, failed: Node | None) -> str:
    """What to pass, given the node that could not take its inputs."""
    built_in = _built_in_batch_size(job.nodes, failed)
    if built_in in (None, FREE, job.batch_size):
        return feed_plans.advice_on(job.feeds)
    return worded(
        "A batch size may be built in. Try {batch}, or {-i NAME=SHAPE}.",
        batch=option(f"--batch_size {built_in}"),
    )


def timed_out(job: GraphJob) -> UserError:
    cause = "The model may be slow, or a loop may never end"
    for node in job.nodes.values():
        if _WAITING_OP.search(node.op):
            cause = f"It probably waits on the queue or iterator at {node.name}"
            break
    return UserError(
        f"One run took over {job.asked.timeout:g} s and was stopped. {cause}.",
        worded("Raise {--timeout}, or feed a later tensor with {-i}."),
    )


def out_of_memory(error: Exception) -> UserError:
    return UserError(
        f"Out of memory: {first_line(error)}.",
        worded("Pass a smaller {--batch_size} or {-i} shape."),
    )


def cannot_run(error: Exception) -> UserError:
    """For an op with no kernel here, or whose kernel refuses its settings."""
    return UserError(
        f"This machine cannot run the graph: {first_line(error)}.",
        worded("{--static} counts it without running."),
    )


def failed(
    job: GraphJob, error: Exception, init_failures: list[str]
) -> UserError:
    """For any other failure, which is most likely down to the inputs."""
    if init_failures:
        return UserError(
            f"The run failed: {first_line(error)}.", init_failures[0]
        )
    if lacking := re.search(r"on XLA_\w+: (\w+) \(No registered", str(error)):
        what = _MEANING_TO_XLA.get(lacking[1], lacking[1])
        return UserError(f"XLA cannot compile {what}.")
    node = getattr(error, "node_def", None)
    where = f" at {node.name}" if node else ""
    advice = input_advice(job, node)
    return UserError(f"The run failed{where}: {first_line(error)}.", advice)
