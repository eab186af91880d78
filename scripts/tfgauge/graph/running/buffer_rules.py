"""What a graph's ops allocate: views, a loop's lists, and gradients."""

import math
from collections import defaultdict
from typing import NamedTuple

from tfgauge.base import machine, tensor_types
from tfgauge.base.tensor_types import byte_size
from tfgauge.core.formulas import op_lists
from tfgauge.core.table import BACKWARD, Record, Table
from tfgauge.graph.job import GraphJob, Step
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    attr,
    data_inputs,
    input_dtypes,
    node_of,
)
from tfgauge.readers.protos.op_types import any_of

# Which ops need no buffer of their own for their result.

# Ops that are views when their output has as many elements.
_VIEWS_IF_SAME_SIZE = set(
    "StridedSlice Slice Pad Tile Pack Unpack Split BroadcastTo Sum".split()
)
# Ops that write their result over an input that nothing else needs.
IN_PLACE = {
    *op_lists.ELEMENTWISE,
    *"AddN Select SelectV2 ZerosLike Snapshot".split(),
    *"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3".split(),
}


def viewed_input(op: str, slot: int) -> int:
    """Which input a view's output shares its buffer with."""
    if op == "IdentityN":
        return slot
    if op == "Split":  # its axis comes first
        return 1
    if op == "TensorArrayReadV3":  # its flow tensor stands for the array
        return -1
    return 0


def _reverses(record: Record, nodes: Nodes) -> bool:
    """A slice such as x[::-1] keeps every element, and is still a copy."""
    if record.type != "StridedSlice":
        return False
    strides = walk.const_value(nodes, record.inputs[3])
    return strides is not None and bool((strides < 0).any())


def is_view(record: Record, nodes: Nodes) -> bool:
    """Does this op hand on a buffer, and touch none of its bytes?"""
    if record.type in op_types.VIEWS or record.type in op_types.STORED:
        return True
    if record.type != "Transpose" and record.type not in _VIEWS_IF_SAME_SIZE:
        return False
    taken = record.input_shapes[viewed_input(record.type, 0)]
    made = record.output_shapes[0]
    if taken is None or made is None:
        return False
    if record.type in _VIEWS_IF_SAME_SIZE:
        is_same_size = math.prod(taken) == math.prod(made)
        return is_same_size and not _reverses(record, nodes)
    axes = walk.const_value(nodes, record.inputs[1])
    if axes is None:
        return False
    # A transpose moves no bytes if only axes of size 1 change places.
    moved = [axis for axis in axes if taken[axis] != 1]
    return moved == sorted(moved)


# The bytes that a loop's lists hold: its results, and what gradients need.

APPENDS = any_of(
    r"TensorList(SetItem|PushBack) TensorArrayWrite\w* StackPush\w*"
)
_FILLS = any_of(
    r"TensorList(FromTensor|Scatter\w*) TensorArray(Scatter|Split)\w*"
)
_READS = op_types.IDENTITIES | {"ReadVariableOp"}


def writes_list(op: str) -> bool:
    return bool(APPENDS.fullmatch(op) or _FILLS.fullmatch(op))


def copies_list(node: Node) -> bool:
    """The gradient of a list starts as one of zeros, as large as that."""
    is_of_list = attr(node, "T") == tensor_types.VARIANT
    return bool(node.op == "ZerosLike" and is_of_list)


def _item_of(write: Node) -> str:
    """The tensor that an op appends."""
    return str(write.input[1 if "Push" in write.op else 2])


def _is_same_each_iteration(nodes: Nodes, tensor: str) -> bool:
    """A list holds such a tensor many times, but its bytes once."""
    source = control_flow.source_in_iteration(
        nodes, walk.origin(nodes, tensor, _READS)
    )
    if source.op in op_types.ENTERS or source.op == "Const":
        return True
    return control_flow.is_loop_invariant(nodes, source)


def _is_in_another_list(nodes: Nodes, tensor: str) -> bool:
    """A gradient keeps each iteration's state and each iteration's result.
    These are the same tensors, one iteration apart."""
    merge = control_flow.source_in_iteration(nodes, tensor)
    back_edge = control_flow.back_edge(nodes, merge)
    if back_edge is None:
        return False
    result = walk.origin(nodes, back_edge.input[0], op_types.IDENTITIES)
    return any(
        walk.origin(nodes, _item_of(node), op_types.IDENTITIES) == result
        for node in nodes.values()
        if APPENDS.fullmatch(node.op)
    )


def _lists_made(write: Node, table: Table, nodes: Nodes) -> int:
    """An inner loop starts a new list in each iteration of the outer one."""
    source = control_flow.source_in_iteration(nodes, write.input[0])
    if control_flow.back_edge(nodes, source):
        source = control_flow.loop_entry(nodes, source)
    maker = walk.origin_node(nodes, source.name)
    is_handed_on = maker.op in op_types.MERGES  # by the outer loop
    return 1 if is_handed_on else table.records[maker.name].runs or 1


def added_bytes(record: Record, table: Table, nodes: Nodes) -> int:
    """What an op that writes to a list adds to it over all iterations."""
    node = nodes[record.name]
    dtypes = input_dtypes(nodes, node)
    items = {
        shapes: max(map(byte_size, dtypes, shapes.inputs))
        for shapes in record.executions
    }
    largest = max(items.values(), default=0)
    if _FILLS.fullmatch(node.op):
        return largest
    if node.op == "TensorListSetItem":
        always_same_place = walk.const_value(nodes, node.input[1]) is not None
        if always_same_place:
            return 0
    item = _item_of(node)
    if _is_same_each_iteration(nodes, item) or _is_in_another_list(nodes, item):
        return 0
    total = sum(items[run] * times for run, times in record.executions.items())
    # The item of the last iteration is still an activation of its own.
    return max(0, total // _lists_made(node, table, nodes) - largest)


# What the memory of a training step has that inference lacks.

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
