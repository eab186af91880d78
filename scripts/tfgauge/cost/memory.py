"""Which tensors are alive as a graph runs, and what the allocator saw."""

import bisect
import dataclasses
import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from tfgauge.base.data_types import dtype_name
from tfgauge.base.errors import UserError
from tfgauge.base.shapes import byte_size
from tfgauge.count import op_lists
from tfgauge.count.records import Record, Table
from tfgauge.graph.job import Job
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.names import node_of, split_tensor, tensor_name
from tfgauge.graphdef.nodes import (
    Nodes,
    attr,
    data_inputs,
    declared_shape,
    dtype_of,
    output_dtypes,
)

MAX_BATCH = 2**31 - 1
_STORED = {"Const", "Placeholder", *op_types.VARIABLES}
_VIEWS = op_types.ALIASES | op_types.MERGES | {
    "Reshape", "Squeeze", "ExpandDims", "Bitcast", "EnsureShape", "IdentityN",
    "ReadVariableOp", "CheckNumerics", "NoOp", "TensorListGetItem",
    "TensorArrayReadV3", "Assign", "AssignAdd", "AssignSub",
}  # fmt: skip
_SAME_SIZE_VIEWS = {
    "StridedSlice",
    "Slice",
    "Pad",
    "Tile",
    "Pack",
    "Unpack",
    "Split",
    "BroadcastTo",
}
_APPENDS = re.compile(
    r"TensorList(SetItem|PushBack)|TensorArrayWrite\w*|StackPush\w*"
)
_COPIES_IN = re.compile(
    r"TensorList(FromTensor|Scatter\w*)|TensorArray(Scatter|Split)\w*"
)
_IN_PLACE = {
    *op_lists.ELEMENTWISE,
    "AddN",
    "Select",
    "SelectV2",
    "ZerosLike",
    "Snapshot",
}
_IN_PLACE |= {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}


@dataclasses.dataclass(eq=False)
class Buffer:
    name: str  # the tensor that allocated it
    bytes: int
    kind: str  # weights, feeds or activations
    first: int  # the steps during which it is alive
    last: int


def is_view(record: Record, nodes: Nodes) -> bool:
    """Does this op hand on a buffer, and touch none of its bytes?"""
    if record.type in _VIEWS or record.type in _STORED:
        return True
    if record.type != "Transpose" and record.type not in _SAME_SIZE_VIEWS:
        return False
    taken = record.input_shapes[record.type == "Split"]  # its axis comes first
    made = record.output_shapes[0]
    if taken is None or made is None:
        return False
    if record.type != "Transpose":
        return math.prod(taken) == math.prod(made)
    if (order := walk.const_value(nodes, record.inputs[1])) is None:
        return False
    moved = [axis for axis in order if taken[axis] != 1]
    return moved == sorted(moved)


def _schedule(nodes: Nodes) -> list[str]:
    """The executor's order: first come first served, but cheap ops at once."""
    waits, users = {}, defaultdict(list)
    for name, node in nodes.items():
        waits[name] = len(before := set(control_flow.waits_for(nodes, node)))
        for source in before:
            users[source].append(name)
    ready, order = deque(name for name in nodes if not waits[name]), []
    while ready:
        order.append(name := ready.popleft())
        for user in users[name]:
            waits[user] -= 1
            if not waits[user]:
                cheap = nodes[user].op in _VIEWS or nodes[user].op == "Shape"
                (ready.appendleft if cheap else ready.append)(user)
    return order


def _allocate(record: Record, job: Job, step: int, end: int) -> list[Buffer]:
    """A buffer for each output of an op that is no view."""
    node, kind = job.nodes[record.name], "activations"
    sizes = list(map(byte_size, output_dtypes(node), record.output_shapes))
    if record.type in op_types.VARIABLES:
        sizes = [byte_size(node.attr["dtype"].type, declared_shape(node))]
    if record.type in _STORED:
        kind = "feeds" if record.type == "Placeholder" else "weights"
    elif _APPENDS.fullmatch(record.type) or _COPIES_IN.fullmatch(record.type):
        dtypes = [dtype_of(job.nodes, t) for t in data_inputs(node)]
        item = max(map(byte_size, dtypes, record.input_shapes))
        # The item of the last turn is still an activation of its own.
        turns = (record.runs or 1) - 1 if _APPENDS.fullmatch(record.type) else 1
        overwrites = (
            record.type.endswith("SetItem")
            and walk.const_value(job.nodes, node.input[1]) is not None
        )
        sizes = [item * (0 if overwrites else turns)]
    elif re.match(
        "(Ref|Resource)?(Sparse)?Apply|Scatter(Add|Sub|Update)", record.type
    ):
        sizes = [0] * len(sizes)  # the variable itself
    span = (step, step) if kind == "activations" else (0, end)
    return [
        Buffer(f"{record.name}:{i}", n, kind, *span)
        for i, n in enumerate(sizes)
    ]


def _stateful(nodes: Nodes, order: list[str]) -> set[str]:
    """The ops of loops that must wait for the previous turn's results."""
    found = set()
    through = op_types.IDENTITIES | op_types.SWITCHES
    for node in map(nodes.__getitem__, order):
        if back := control_flow.back_edge(nodes, node):
            changes = walk.origin(nodes, back.input[0], through) != node.name
            if changes and "float" in dtype_name(attr(node, "T")):
                found.add(node.name)
        elif node.op not in op_types.EXITS and found.intersection(
            map(node_of, data_inputs(node))
        ):
            found.add(node.name)
    return found


def _let_run_ahead(job: Job, table: Table, buffers: set[Buffer]) -> None:
    """What a loop can compute without its state, it computes for several
    turns in advance. These buffers then queue up for the ops that use them."""
    enters = [node for node in job.nodes.values() if node.op in op_types.ENTERS]
    ahead = max((attr(n, "parallel_iterations") for n in enters), default=1)
    for buffer in buffers:
        buffer.bytes *= min(
            ahead, table.records[node_of(buffer.name)].runs or 1
        )


def simulate(job: Job, table: Table) -> tuple[list[str], list[Buffer]]:
    """The ops in order, and every buffer with its lifetime. A loop is one turn
    long, but its lists hold all turns. Ops run one at a time."""
    nodes = job.nodes
    order = [name for name in _schedule(nodes) if table.records[name].runs != 0]
    held: dict[str, list[Buffer]] = defaultdict(list)  # by tensor
    entered: dict[str, list[Buffer]] = defaultdict(list)  # by loop
    made: list[Buffer] = []
    heirs, stateful, queued = [], _stateful(nodes, order), set()
    for step, name in enumerate(order):
        record, node = table.records[name], nodes[name]
        data = [tensor_name(*split_tensor(t)) for t in data_inputs(node)]
        inputs, touched = [held[tensor] for tensor in data], []
        if node.op in op_types.ENTERS:
            entered[attr(node, "frame_name")] += inputs[0]
        elif node.op in op_types.EXITS:
            merge = control_flow.loop_merge(nodes, node)
            back = control_flow.back_edge(nodes, merge)
            inputs = [held[back.name]] if back else inputs
            touched = entered[
                attr(control_flow.loop_entry(nodes, merge), "frame_name")
            ]
        for buffer in itertools.chain(touched, *inputs):
            buffer.last = max(buffer.last, step)
        slots = [tensor_name(name, i) for i in range(len(record.output_shapes))]
        if node.op not in _STORED and is_view(record, nodes):
            whole = list(dict.fromkeys(itertools.chain(*inputs)))
            for slot, tensor in enumerate(slots):
                own = {
                    "IdentityN": slot,
                    "Split": 1,
                    "TensorArrayReadV3": -1,
                }.get(node.op, 0)
                held[tensor] = (
                    whole if node.op in op_types.MERGES else inputs[own]
                )
            continue
        for buffer in itertools.chain(*inputs) if name in stateful else ():
            if (
                buffer.kind == "activations"
                and node_of(buffer.name) not in stateful
            ):
                listing = _APPENDS.fullmatch(nodes[node_of(buffer.name)].op)
                queued |= set() if listing else {buffer}
        buffers = _allocate(record, job, step, len(order) - 1)
        made += buffers
        listed = (
            list(itertools.chain(*inputs))
            if _APPENDS.fullmatch(node.op)
            else []
        )
        for tensor, buffer in zip(slots, buffers, strict=False):
            held[tensor] = [buffer, *listed]
        if node.op in _IN_PLACE and buffers:
            heirs.append((buffers[0], [b for tensor in inputs for b in tensor]))
    for tensor in job.fetches:
        for buffer in held[tensor]:
            buffer.last = len(order) - 1
    for heir, sources in heirs:  # an op takes over an input that dies with it
        for source in sources:
            if (source.kind, source.bytes, source.last) == (
                "activations",
                heir.bytes,
                heir.first,
            ):
                source.last -= 1
                break
    _let_run_ahead(job, table, queued)
    return order, [buffer for buffer in made if buffer.bytes]


def timeline(steps: int, buffers: list[Buffer]) -> list[int]:
    """The bytes alive at each step."""
    changes = [0] * (steps + 1)
    for buffer in buffers:
        changes[buffer.first] += buffer.bytes
        changes[buffer.last + 1] -= buffer.bytes
    return list(itertools.accumulate(changes))[:steps] or [0]


def report(job: Job, table: Table) -> dict[str, Any]:
    """The peak, what it is made of, and the course of the run."""
    order, buffers = simulate(job, table)
    course = timeline(len(order), buffers)
    step = course.index(max(course))
    alive = sorted(
        (b for b in buffers if b.first <= step <= b.last),
        key=lambda b: -b.bytes,
    )
    kinds = "weights", "feeds", "activations"
    unsized = [
        r.name
        for r in table.needed
        if r.name in job.nodes
        and r.runs != 0
        and not is_view(r, job.nodes)
        and (r.runs is None or None in r.output_shapes[:1])
    ]
    return {
        "peak_bytes": course[step],
        "peak_op": order[step] if order else None,
        "peak_by_kind": {
            k: sum(b.bytes for b in alive if b.kind == k) for k in kinds
        },
        "live_at_peak": [
            {"name": b.name, "bytes": b.bytes, "kind": b.kind} for b in alive
        ],
        "memory_timeline": [
            {"op": n, "bytes": b} for n, b in zip(order, course, strict=False)
        ],
        "unsized": unsized,
    }


def largest_batch(
    at: Callable[[int, bool], dict[str, Any]], limit: int
) -> tuple[int, int, int, int]:
    """The largest batch that fits; the fixed and the per-sample bytes at its
    peak; and its weights and feeds. at(batch, may_run) gives a report().

    Each step's bytes are a line in the batch size, which two small batches
    give. Where shapes alone settle a large batch, the answer is then checked,
    since a model can grow faster than a line.
    """
    small, large = at(2, True), at(4, True)
    if small["unsized"]:
        raise UserError(
            f"--memory_limit needs the size of {small['unsized'][0]}, which "
            "only a run can tell. Leave --static out."
        )
    courses = (
        [step["bytes"] for step in r["memory_timeline"]] for r in (small, large)
    )
    lines = [
        (2 * a - b, (b - a) / 2)
        for a, b in zip(*courses, strict=False)
        if b > a
    ]
    if not lines:
        raise UserError(
            "This model's memory does not grow with its batch size."
        )
    fixed, each = min(lines, key=lambda line: (limit - line[0]) / line[1])
    batch = max(0, min(int((limit - fixed) / each), MAX_BATCH))
    if not at(2, False)["unsized"]:

        def fits(size: int) -> bool:
            return bool(at(size, False)["peak_bytes"] <= limit)

        if batch and not fits(batch):
            batch = bisect.bisect(
                range(1, batch), False, key=lambda n: not fits(n)
            )
        elif not batch:
            batch = int(fits(1))
    two, four = (
        r["peak_bytes"] - r["peak_by_kind"]["activations"]
        for r in (small, large)
    )
    return batch, fixed, round(each), two + (four - two) * (batch - 2) // 2
