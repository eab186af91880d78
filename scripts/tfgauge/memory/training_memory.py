"""What the memory of a training step has that inference lacks."""

from collections import defaultdict
from typing import NamedTuple

from tfgauge.base import machine
from tfgauge.core.table import BACKWARD, Table
from tfgauge.graph.job import GraphJob, Step
from tfgauge.graphdef import control_flow, op_types
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Node, Nodes, attr, data_inputs

KINDS = ("weights", "gradients", "optimizer_state", "feeds", "activations")


def kinds_by_op(step: Step, nodes: Nodes, order: list[str]) -> dict[str, str]:
    """Gradients are all that the backward pass and the update make, for weights
    and for activations. An op that Grappler added takes its inputs' kind."""
    kinds = dict.fromkeys(step.state, "optimizer_state")
    for name in order:
        if name in step.forward_nodes:  # it may share a gradient's Shape op
            continue
        node = nodes[name]
        taken = data_inputs(node)
        is_of_gradients = name in step.phases
        if "Push" in node.op:  # a loop keeps an activation for its gradient
            taken = taken[1:]
            is_of_gradients = False
        follows = any(kinds.get(node_of(t)) == "gradients" for t in taken)
        is_stored = node.op in ("Const", *op_types.VARIABLES)
        if not is_stored and (follows or is_of_gradients):
            kinds[name] = "gradients"
    return kinds


# A loop's gradient adds up each weight's gradient one iteration at a time.
# Nothing in the loop waits for those sums, so an executor that is short of
# threads puts them off, for as many iterations as the loop may run ahead.


class Backlog(NamedTuple):
    loop: str
    sums: list[str]  # the ops that are put off
    bytes: int  # of what waits for them
    share_of_iterations: float  # that have run by then


def _total_added_to(nodes: Nodes, node: Node) -> Node | None:
    """The loop variable that this op adds to, if it does."""
    if node.op not in ("Add", "AddV2", "AddN"):
        return None
    for tensor in data_inputs(node):
        merge = control_flow.source_in_iteration(nodes, tensor)
        back_edge = control_flow.back_edge(nodes, merge)
        if (
            back_edge
            and control_flow.source_in_iteration(nodes, back_edge.input[0])
            is node
        ):
            return merge
    return None


def backlogs(job: GraphJob, table: Table) -> list[Backlog]:
    """The most that can pile up in each loop of the backward pass."""
    sums = defaultdict(list)
    limits = {}
    for name, node in job.nodes.items():
        is_backward = job.step and job.step.phase_of(name) == BACKWARD
        if is_backward and (merge := _total_added_to(job.nodes, node)):
            entry = control_flow.loop_entry(job.nodes, merge)
            loop = attr(entry, "frame_name")
            limits[loop] = attr(entry, "parallel_iterations")
            sums[loop].append(table.records[name])
    found = []
    for loop, records in sums.items():
        if iterations := records[0].runs:
            ahead = min(limits[loop], iterations)
            each_iteration = (
                sum(record.output_bytes for record in records) // iterations
            )
            names = [record.name for record in records]
            found.append(
                Backlog(
                    loop,
                    names,
                    (ahead - 1) * each_iteration,
                    ahead / iterations,
                )
            )
    return found


def has_one_thread(job: GraphJob) -> bool:
    """With one inter-op thread a backlog always builds up; with more, it does
    only in some runs."""
    threads = job.asked.inter_op_threads or machine.usable_cores()
    return threads <= 1
