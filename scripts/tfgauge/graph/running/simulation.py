"""Simulate which tensors are alive as a graph runs.

Ops run one at a time. A loop is one iteration long, but its lists hold all
iterations.
"""

import dataclasses
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from tfgauge.base.tables import show_size
from tfgauge.base.tensor_types import byte_size, is_float
from tfgauge.core import lifetimes
from tfgauge.core.formulas import rules
from tfgauge.core.lifetimes import Buffer, Buffers
from tfgauge.core.result_keys import PeakMemory
from tfgauge.core.table import Record, Table
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import buffer_rules
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    attr,
    canonical,
    data_inputs,
    declared_dtype,
    declared_shape,
    node_of,
    output_dtypes,
    output_tensors,
    tensor_name,
)
from tfgauge.readers.protos.op_types import any_of
from tfgauge.readers.protos.walk import reach

_TOLERANCE = 0.2
# Limits on the search for an op whose delay raises the peak.
_LEAST_HELD = 0.03  # of the peak
_SIMULATED_NODES = 40_000  # in all
_FEWEST_SLOW_OPS = 8

_UPDATES_VARIABLE = any_of(
    r"(Ref|Resource)?(Sparse)?Apply\w* Scatter(Add|Sub|Update)\w*"
)


@dataclasses.dataclass(eq=False)
class _Output(Buffer):
    op: str  # that allocated it

    @classmethod
    def of(cls, op: str, slot: int, size: int, step: int) -> "_Output":
        return cls(f"{op}:{slot}", size, "activations", step, step, op)


def _execution_order(nodes: Nodes, slow: str = "") -> list[str]:
    """The executor's order: first come first served, but cheap ops at once. All
    that need not wait for the op `slow` comes before it."""
    waiting_for = {}
    followers = defaultdict(list)
    for name, node in nodes.items():
        sources = set(control_flow.waits_for(nodes, node))
        waiting_for[name] = len(sources)
        for source in sources:
            followers[source].append(name)
    ready = deque(name for name in nodes if not waiting_for[name])
    order = []
    held_up: deque[str] = deque()
    while ready or held_up:
        name = (ready or held_up).popleft()
        if name == slow and ready:
            held_up.append(name)
            continue
        order.append(name)
        for follower in followers[name]:
            waiting_for[follower] -= 1
            if waiting_for[follower]:
                continue
            op = nodes[follower].op
            if op in op_types.VIEWS or op == "Shape":
                ready.appendleft(follower)
            else:
                ready.append(follower)
    return order


def _needing_loop_state(nodes: Nodes, order: list[str]) -> set[str]:
    """The ops of loops that must wait for the previous iteration's results."""
    found = set()
    for name in order:
        node = nodes[name]
        if control_flow.back_edge(nodes, node):
            is_invariant = control_flow.is_loop_invariant(nodes, node)
            if is_float(attr(node, "T")) and not is_invariant:
                found.add(name)
        elif node.op not in op_types.EXITS:
            sources = map(node_of, data_inputs(node))
            if not found.isdisjoint(sources):
                found.add(name)
    return found


def _largest_outputs(record: Record, node: Node) -> list[int]:
    """The bytes of each output, in the execution that makes the most."""
    dtypes = output_dtypes(node)
    every = [shapes.outputs for shapes in record.executions]
    sizes = [list(map(byte_size, dtypes, outputs)) for outputs in every]
    return max(sizes, key=sum, default=[0] * len(record.output_shapes))


def _output_sizes(record: Record, table: Table, nodes: Nodes) -> list[int]:
    """The bytes that an op which is not a view allocates for each output."""
    node = nodes[record.name]
    if node.op in op_types.VARIABLES:
        return [byte_size(declared_dtype(node), declared_shape(node))]
    if buffer_rules.writes_list(node.op):
        return [buffer_rules.added_bytes(record, table, nodes)]
    if _UPDATES_VARIABLE.fullmatch(node.op):  # its output is the variable
        return [0] * len(record.output_shapes)
    return _largest_outputs(record, node)


class _Simulation:
    """The ops in order, and every buffer with its lifetime."""

    def __init__(self, job: GraphJob, table: Table, slow: str = "") -> None:
        self.nodes = job.nodes
        self.table = table
        self.records = table.records
        self.order = [
            name
            for name in _execution_order(self.nodes, slow)
            if self.records[name].runs != 0
        ]
        self.buffers: list[_Output] = []

        self._last_step = len(self.order) - 1
        self._needs_state = _needing_loop_state(self.nodes, self.order)
        # The buffers that each tensor, and each loop, keeps alive.
        self._held: dict[str, list[_Output]] = defaultdict(list)
        self._held_by_loop: dict[str, list[_Output]] = defaultdict(list)
        # The result of each in-place op, with the buffers of its inputs.
        self._in_place: dict[_Output, list[_Output]] = {}
        self._computed_ahead: set[_Output] = set()
        # A training step's ops run side by side; inference is mostly a chain.
        is_serial = buffer_rules.has_one_thread(job)
        self._overlaps = bool(job.step) and not is_serial
        self._readers: dict[_Output, set[str]] = defaultdict(set)
        self._steps = {name: step for step, name in enumerate(self.order)}

        for step, name in enumerate(self.order):
            self._run(self.nodes[name], step)
        self._fetched: set[_Output] = set()
        for tensor in job.fetches:
            self._fetched.update(self._held[tensor])
        _keep_until(self._last_step, self._fetched)
        self._reuse_inputs()
        self._let_loops_run_ahead()

    def _run(self, node: Node, step: int) -> None:
        inputs = [self._held[canonical(t)] for t in data_inputs(node)]
        if node.op in op_types.ENTERS:
            self._held_by_loop[attr(node, "frame_name")] += inputs[0]
        elif node.op in op_types.EXITS:
            merge = control_flow.loop_merge(self.nodes, node)
            loop = control_flow.loop_name(self.nodes, merge)
            _keep_until(step, self._held_by_loop[loop])
            if back_edge := control_flow.back_edge(self.nodes, merge):
                inputs = [self._held[back_edge.name]]
        taken = list(itertools.chain(*inputs))
        _keep_until(step, taken)

        record = self.records[node.name]
        if node.op in op_types.STORED or not buffer_rules.is_view(
            record, self.nodes
        ):
            self._allocate(record, step, taken)
            return
        for slot, tensor in enumerate(output_tensors(node)):
            if node.op in op_types.MERGES:
                self._held[tensor] = list(dict.fromkeys(taken))
            else:
                self._held[tensor] = inputs[
                    buffer_rules.viewed_input(node.op, slot)
                ]
        if control_flow.back_edge(self.nodes, node):
            self._let_variable_grow(node, step)

    def _let_variable_grow(self, merge: Node, step: int) -> None:
        """In its last iteration, a loop variable that grows holds what the
        iteration before made, and not what it started with."""
        record = self.records[merge.name]
        dtype = attr(merge, "T")
        sizes = [byte_size(dtype, run.outputs[0]) for run in record.executions]
        if len(set(sizes)) > 1:
            grown = _Output.of(merge.name, 0, max(sizes), step)
            self.buffers.append(grown)
            self._held[merge.name] = [grown]

    def _allocate(
        self, record: Record, step: int, taken: list[_Output]
    ) -> None:
        if record.type not in op_types.SHAPE_ONLY:
            for buffer in taken:
                self._readers[buffer].add(record.name)
        if record.name in self._needs_state:
            self._computed_ahead.update(filter(self._can_be_ahead, taken))
        sizes = _output_sizes(record, self.table, self.nodes)
        for slot, size in enumerate(sizes):
            if buffer_rules.copies_list(self.nodes[record.name]):
                size = sum(buffer.bytes for buffer in set(taken))
            buffer = _Output.of(record.name, slot, size, step)
            if record.type in op_types.STORED:
                is_fed = record.type == "Placeholder"
                buffer.kind = "feeds" if is_fed else "weights"
                buffer.first_step = 0
                buffer.last_step = self._last_step
            self.buffers.append(buffer)
            held = [buffer]
            if buffer_rules.APPENDS.fullmatch(record.type):  # with what it had
                held += taken
            self._held[tensor_name(record.name, slot)] = held
            if record.type in buffer_rules.IN_PLACE and slot == 0:
                self._in_place[buffer] = taken

    def _can_be_ahead(self, buffer: _Output) -> bool:
        """Can a loop compute this without waiting for its state?"""
        return (
            buffer.kind == "activations"
            and buffer.op not in self._needs_state
            and not buffer_rules.APPENDS.fullmatch(self.nodes[buffer.op].op)
        )

    def _is_shared(self, buffer: _Output, result: _Output) -> bool:
        """May another op still be reading the buffer as this one starts?"""
        readers = self._readers[buffer]
        first = min(self._steps[name] for name in readers)

        def before(name: str) -> list[str]:
            sources = control_flow.waits_for(self.nodes, self.nodes[name])
            return [s for s in sources if self._steps.get(s, -1) >= first]

        return not readers <= reach([result.op], before)

    def _reuse_inputs(self) -> None:
        """An in-place op takes over an input of its size that dies with it."""
        for result, inputs in self._in_place.items():
            for buffer in inputs:
                if (
                    buffer.kind == "activations"
                    and buffer.bytes == result.bytes
                    and buffer.last_step == result.first_step
                    and buffer not in self._fetched
                    and not (self._overlaps and self._is_shared(buffer, result))
                ):
                    buffer.last_step -= 1
                    break

    def _let_loops_run_ahead(self) -> None:
        """What a loop can compute without its state, it computes for several
        iterations in advance. Those buffers queue up for the ops that use
        them."""
        limits = [
            attr(node, "parallel_iterations")
            for node in self.nodes.values()
            if node.op in op_types.ENTERS
        ]
        iterations_ahead = max(limits, default=1)
        for buffer in self._computed_ahead:
            buffer.bytes *= min(
                iterations_ahead, self.records[buffer.op].runs or 1
            )

    def peak(self) -> int:
        return max(lifetimes.bytes_by_step(self.buffers, len(self.order)))

    def bytes_read(self) -> Counter[str]:
        """By op, of the activations that it keeps alive until it has run."""
        read: Counter[str] = Counter()
        for buffer, readers in self._readers.items():
            if buffer.kind == "activations":
                read.update(dict.fromkeys(readers, buffer.bytes))
        return read

    def add_backlogs(self, job: GraphJob) -> None:
        """While gradients pile up, the loop uses up its lists."""
        for backlog in buffer_rules.backlogs(job, self.table):
            listed = sum(
                buffer.bytes
                for buffer in set(self._held_by_loop[backlog.loop])
                if buffer_rules.APPENDS.fullmatch(self.nodes[buffer.op].op)
            )
            size = max(
                0, backlog.bytes - int(backlog.share_of_iterations * listed)
            )
            last = max(backlog.sums, key=self._steps.__getitem__)
            waiting = _Output.of(last, 0, size, self._steps[last])
            waiting.kind = "gradients"
            self.buffers.append(waiting)


def _keep_until(step: int, buffers: Iterable[_Output]) -> None:
    for buffer in buffers:
        buffer.last_step = max(buffer.last_step, step)


def _is_unsized(record: Record, nodes: Nodes) -> bool:
    if (
        record.name not in nodes
        or record.runs == 0
        or buffer_rules.is_view(record, nodes)
    ):
        return False
    if rules.hides_work(nodes[record.name]):  # and so tensors too
        return True
    return record.runs is None or None in record.output_shapes[:1]


def _is_chain(job: GraphJob) -> bool:
    """Must each op on the inputs' values wait for the one before it?"""
    users = walk.find_users(job.nodes)

    def after(name: str) -> list[str]:
        taking = [use.node for use in users.get(name, [])]
        return [n.name for n in taking if n.op not in op_types.SHAPE_ONLY]

    fed = {feed.node for feed in job.feeds}
    on_data = reach(fed, after) - fed
    order = [name for name in _execution_order(job.nodes) if name in on_data]
    pairs = itertools.pairwise(order)
    has_loop = any(job.nodes[name].op in op_types.ENTERS for name in order)
    return not has_loop and all(b in after(a) for a, b in pairs)


def overlap_bytes(job: GraphJob, table: Table) -> int | None:
    """How much the peak grows if one op is slow, and other threads go on: a
    weight's gradient, say, holds its inputs while the backward pass continues.
    None if no ops can overlap. Those that hold the most are tried."""
    if _is_chain(job):
        return None
    usual = _Simulation(job, table)
    count = max(_FEWEST_SLOW_OPS, _SIMULATED_NODES // len(job.nodes))
    least = _LEAST_HELD * usual.peak()
    peaks = [
        _Simulation(job, table, slow=name).peak()
        for name, size in usual.bytes_read().most_common(count)
        if size > least
    ]
    return max([usual.peak(), *peaks]) - usual.peak()


def disagreement(peak: PeakMemory, allocated: int) -> str:
    """A sentence if the allocator held much less than was simulated."""
    simulated = lifetimes.allocated_bytes(peak)
    if peak["unsized"] or simulated - allocated <= _TOLERANCE * allocated:
        return ""
    return (
        f"The simulated activations ({show_size(simulated)}) are not within "
        f"{_TOLERANCE:.0%} of the allocator's peak ({show_size(allocated)}). "
        "This run reused or freed its buffers sooner."
    )


def backlog_warning(job: GraphJob, table: Table, peak: PeakMemory) -> str:
    """A sentence if a loop's gradients may make the peak much higher."""
    if buffer_rules.has_one_thread(job):  # the peak then has the backlog
        return ""
    if not buffer_rules.backlogs(job, table):
        return ""
    simulation = _Simulation(job, table)
    simulation.add_backlogs(job)
    extra = simulation.peak() - peak["peak_bytes"]
    if extra <= _TOLERANCE * lifetimes.allocated_bytes(peak):
        return ""
    return (
        f"At a batch of {job.batch_size}, a CPU with few cores may need up to "
        f"{show_size(extra)} more than the peak: a loop's gradients can pile "
        "up before they are summed."
    )


def buffers(job: GraphJob, table: Table, at_worst: bool = False) -> Buffers:
    """The table must have been counted as the job runs. `at_worst` adds the
    backlog of gradients that only some runs have."""
    simulation = _Simulation(job, table)
    if at_worst or buffer_rules.has_one_thread(job):
        simulation.add_backlogs(job)
    unsized = [op.name for op in table.needed if _is_unsized(op, job.nodes)]
    found = Buffers(
        simulation.order, simulation.buffers, lifetimes.KINDS, unsized
    )
    caches = {feed.node for feed in job.cache_feeds}
    for buffer in simulation.buffers:
        if buffer.op in caches:
            buffer.kind = lifetimes.KV_CACHE
    if job.step:
        found.kinds = buffer_rules.KINDS
        kinds = buffer_rules.kinds_by_op(job.step, job.nodes, found.order)
        for buffer in simulation.buffers:
            buffer.kind = kinds.get(buffer.op, buffer.kind)
    if job.model.layers:  # Keras also holds the weights that it does not read
        last = max(0, len(found.order) - 1)
        found.buffers = simulation.buffers + [
            Buffer(f"{op.name}:0", op.param_bytes, "weights", 0, last)
            for op in table.needed
            if op.param_bytes and op.name not in job.nodes
        ]
    return found
