"""The one table of per-op records that every report reads."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import field
from typing import Any

from tfgauge.base.errors import name_a_few
from tfgauge.base.shapes import Shape, byte_size, is_known
from tfgauge.count import params, rules
from tfgauge.count.inference import Static
from tfgauge.formats.model import Stack
from tfgauge.graph.job import Job
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.names import node_of, tensor_name
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    data_inputs,
    declared_shape,
    dtype_of,
    output_dtypes,
    rewired,
)
from tfgauge.run import cpu_rewrites, traces
from tfgauge.run.session import Runner
from tfgauge.run.traces import OpShapes, Usage

_UNKNOWN_RUNS = "how often it runs is known only at run time"


@dataclasses.dataclass(slots=True)
class Record:
    name: str
    type: str
    inputs: list[str]  # tensors, and '^name' for control inputs
    needed: bool = True
    runs: int | None = 0  # None is unknown
    macs: int = 0  # these two are over all its runs
    flops: int = 0
    uncounted: str = ""  # why the counts leave this op out
    params: int = 0
    trainable: bool = False
    shape: Shape = None  # of a weight
    input_shapes: tuple[Shape, ...] = ()  # of its most common execution
    output_shapes: tuple[Shape, ...] = ()
    output_bytes: int = 0  # over all its runs
    device: str = ""
    usage: Usage | None = None  # when timed
    more_types: list[str] = field(default_factory=list)  # from an op log
    stack: Stack = ()


@dataclasses.dataclass
class Table:
    records: dict[str, Record]  # inputs come before their users
    method: str = "shapes"

    @property
    def needed(self) -> list[Record]:
        return [record for record in self.records.values() if record.needed]

    @property
    def uncounted(self) -> list[Record]:
        return [record for record in self.needed if record.uncounted]

    def totals(self) -> dict[str, int]:
        needed = self.needed
        return {
            "macs": sum(r.macs for r in needed),
            "flops": sum(r.flops for r in needed),
            "params": sum(r.params for r in needed),
            "trainable_params": sum(r.params for r in needed if r.trainable),
        }

    def partial_note(self) -> list[str]:
        """A warning if the counts are partial."""
        names = [f"{r.name} ({r.uncounted})" for r in self.uncounted]
        return (
            [f"The counts are partial. Left out: {name_a_few(names, 3)}."]
            if names
            else []
        )


def _price(
    record: Record,
    nodes: Nodes,
    seen: Counter[OpShapes],
    lookup: Callable[[str], Any],
) -> bool:
    """Fill in a record from its executions. False if a trace could say more."""
    node = nodes[record.name]
    made = output_dtypes(node)
    record.macs = record.flops = record.output_bytes = 0
    record.uncounted = ""
    if seen:
        record.input_shapes, record.output_shapes = seen.most_common(1)[0][0]
    for (_, outputs), times in seen.items():
        record.output_bytes += times * sum(map(byte_size, made, outputs))
    if record.runs == 0:
        return True
    formula = None
    try:
        taken = [dtype_of(nodes, t) for t in data_inputs(node)]
        if not (formula := rules.formula_for(node, taken + made)):
            return True
        if record.runs is None:
            raise rules.Unknown(_UNKNOWN_RUNS)
        costs = [
            (formula(rules.Op(node, *s, lookup)), n) for s, n in seen.items()
        ]
        record.macs = sum(int(cost.macs) * times for cost, times in costs)
        record.flops = sum(int(cost.flops) * times for cost, times in costs)
    except rules.Unknown as reason:
        record.uncounted = str(reason)
        return formula is None and record.runs is not None
    except Exception as error:  # a user's rule, or a malformed op
        record.uncounted = f"its rule failed: {error!r}"
    return True


def _from_shapes(static: Static, node: Node) -> OpShapes:
    slots = range(len(output_dtypes(node)))
    return (
        tuple(map(static.shape, data_inputs(node))),
        tuple(static.shape(tensor_name(node.name, slot)) for slot in slots),
    )


def _counting_trace(job: Job, config: Any) -> tuple[Any, dict[str, Any]]:
    """Run the graph as it stands, with loops one turn at a time. Returns the
    trace, and the values that rules read."""
    nodes = cpu_rewrites.runnable_nodes(job)
    for name, node in nodes.items():
        if node.op in op_types.ENTERS:
            nodes[name] = rewired(node, node.input)
            nodes[name].attr["parallel_iterations"].i = 1
    readers = [node for node in nodes.values() if node.op in rules.VALUE_INPUTS]
    inside = control_flow.enclosed(nodes) if readers else set()
    wanted = [
        n.input[rules.VALUE_INPUTS[n.op]]
        for n in readers
        if n.name not in inside
    ]
    with Runner(job, config, nodes) as runner:
        return runner.trace(tuple(wanted))


def _fill_from_trace(
    table: Table, static: Static, run_meta: Any, values: dict[str, Any]
) -> None:
    """Count again whatever has an unknown run count, shape or value."""
    nodes, cut_off = static.nodes, traces.is_cut_off(run_meta)
    replayed, users = traces.replay(run_meta, nodes), walk.find_users(nodes)

    def lookup(tensor: str) -> Any:
        return values[tensor] if tensor in values else static.value(tensor)

    for record in reversed(table.needed):
        name, guess = record.name, record.runs is None
        inputs, outputs = _from_shapes(static, nodes[name])
        if not (guess or record.uncounted or None in outputs):
            continue
        seen: Counter[OpShapes] = Counter()
        for (ins, outs), times in replayed.get(name, {}).items():
            seen[_either(ins, inputs), _either(outs, outputs)] += times
        if guess and not seen and record.type not in op_types.ALIASES:
            # It was not reached, or else it ran fused into an op after it.
            after = [u for u, _ in users[name] if u.op not in op_types.MERGES]
            runs = (table.records[user.name].runs or 0 for user in after)
            record.runs = min(runs, default=0)
        seen = seen or +Counter({(inputs, outputs): record.runs or 0})
        record.runs = seen.total()
        _price(record, nodes, seen, lookup)
        if cut_off and (guess or None in outputs) and record.flops:
            record.uncounted = "TensorFlow cut the trace off; it ran more often"


def _either(
    traced: tuple[Shape, ...], known: tuple[Shape, ...]
) -> tuple[Shape, ...]:
    return tuple(
        b if a is None else a for a, b in zip(traced, known, strict=True)
    )


def _undo_dilation_padding(table: Table, nodes: Nodes) -> None:
    """TensorFlow dilates a convolution by moving space into the batch, which
    pads it. Count the positions that the layer has, not those cropped away."""
    users = walk.find_users(nodes)
    reshapes = {"Squeeze", "ExpandDims", "Reshape"}
    for record in table.records.values():
        if not record.macs or "Conv" not in record.type:
            continue
        if "Backprop" in record.type:
            source = walk.origin(nodes, record.inputs[2], reshapes)
            mover = table.records[node_of(source)]
            padded, true = mover.output_shapes[:1], mover.input_shapes[:1]
        else:
            after = walk.final_uses(users, record.name, reshapes)
            mover = table.records[after[0][0].name] if after else record
            padded, true = mover.input_shapes[:1], mover.output_shapes[:1]
        wanted = (
            "SpaceToBatchND" if "Backprop" in record.type else "BatchToSpaceND"
        )
        if mover.type == wanted and padded and true and padded[0] and true[0]:
            macs = record.macs * math.prod(true[0]) // math.prod(padded[0])
            record.flops -= 2 * (record.macs - macs)
            record.macs = macs


def _add_what_the_model_says(table: Table, job: Job) -> None:
    """Params, the nodes that are not needed, stacks and devices."""
    for name, trainable in params.find_params(job).items():
        record = table.records[name]
        record.shape, record.trainable = (
            declared_shape(job.nodes[name]),
            trainable,
        )
        if is_known(record.shape):
            record.params = math.prod(record.shape or ())
        else:
            record.uncounted = "the shape of this variable is unknown"
    for node in job.model.graph.node:
        if node.name not in table.records:
            table.records[node.name] = Record(
                node.name, node.op, list(node.input), needed=False
            )
    for name, record in table.records.items():
        record.stack = job.model.stacks.get(name, ())
        record.device = job.model.devices.get(name, "")


def count(
    job: Job,
    config: Any = None,
    run_meta: Any = None,
    complete: bool = False,
    trace_all: bool = False,
) -> Table:
    """Count from shapes; what they leave open, from a traced run.

    The run is `run_meta`, or else one made under `config`; with neither,
    nothing runs. `complete` asks for every shape, also of free ops.
    `trace_all` takes all it can from the trace, to check one way by the other.
    """
    static, table, settled = Static(job), Table({}), not trace_all
    for node in control_flow.in_order(job.nodes):
        runs = None if trace_all else static.runs(node.name)
        record = Record(node.name, node.op, list(node.input), runs=runs)
        table.records[node.name], shapes = record, _from_shapes(static, node)
        settled &= _price(
            record, job.nodes, Counter({shapes: runs or 0}), static.value
        )
        if complete and runs != 0:
            settled &= runs is not None and None not in shapes[1]
    if run_meta is not None and not settled:
        table.method = "the recorded run"
        _fill_from_trace(table, static, run_meta, {})
    elif config is not None and not settled:
        table.method = "a traced run"
        guessed = [feed.name for feed in job.feeds if not feed.fixed]
        if guessed and table.uncounted:
            job.warnings.append(
                "The counts may depend on the made-up values of "
                f"{name_a_few(guessed, 3)}. --set or -i NAME=@FILE gives real ones."
            )
        _fill_from_trace(table, static, *_counting_trace(job, config))
    _undo_dilation_padding(table, job.nodes)
    _add_what_the_model_says(table, job)
    return table
