"""Why a run failed, and what to try."""

import re

from tfgauge.base.errors import first_line
from tfgauge.graph import description
from tfgauge.graph.job import Job

_WAITING_OP = re.compile("Dequeue|Enqueue|GetNext|Barrier")


def timed_out(job: Job) -> str:
    cause = "The model may be slow, or a loop may never end"
    for node in job.nodes.values():
        if _WAITING_OP.search(node.op):
            cause = f"It probably waits on the queue or iterator at {node.name}"
            break
    return (
        f"One run took over {job.request.timeout:g} s and was stopped. "
        f"{cause}.\nRaise --timeout, or feed a later tensor with -i."
    )


def out_of_memory(error: Exception) -> str:
    return (
        f"Out of memory: {first_line(error)}.\nPass a smaller --batch_size or "
        "-i shape."
    )


def cannot_run(error: Exception) -> str:
    """For an op with no kernel here, or whose kernel refuses its settings."""
    return (
        f"This machine cannot run the graph: {first_line(error)}.\n--static "
        "counts it without running."
    )


def failed(job: Job, error: Exception, init_failures: list[str]) -> str:
    """For any other failure, which is most likely down to the inputs."""
    if init_failures:
        return f"The run failed: {first_line(error)}.\n{init_failures[0]}"
    node = getattr(error, "node_def", None)
    where = f" at {node.name}" if node else ""
    advice = description.input_advice(job, node)
    return f"The run failed{where}: {first_line(error)}.\n{advice}"
