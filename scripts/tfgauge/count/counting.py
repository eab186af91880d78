"""Make a job's table: from shapes, and what those leave open from a trace."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from fractions import Fraction

from tfgauge.base.data_types import Array
from tfgauge.base.errors import name_a_few
from tfgauge.base.shapes import Shape, byte_size, element_count, is_known

# Importing the rules registers them.
from tfgauge.count import inference, other_rules, params, product_rules, rules  # noqa: F401
from tfgauge.count.inference import Inference
from tfgauge.count.records import Record, Table
from tfgauge.count.rules import Op, Unknown
from tfgauge.count.trip_counts import ValueOf
from tfgauge.formats.model import Model
from tfgauge.graph.job import Job
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    declared_shape,
    input_dtypes,
    output_dtypes,
)
from tfgauge.graphdef.walk import Users
from tfgauge.run import traces
from tfgauge.run.traces import OpShapes, RunMetadata, TracedRun

# Runs the job once with a trace, and also fetches these tensors.
Tracer = Callable[[list[str]], TracedRun]
# How often an op ran with which shapes.
Executions = Counter[OpShapes]


def _set_shapes(record: Record, node: Node, executions: Executions) -> None:
    if executions:
        usual = max(executions, key=lambda shapes: executions[shapes])
        record.input_shapes = usual.inputs
        record.output_shapes = usual.outputs
    dtypes = output_dtypes(node)
    record.output_bytes = 0
    for shapes, times in executions.items():
        record.output_bytes += times * sum(
            map(byte_size, dtypes, shapes.outputs)
        )


def _price(
    record: Record, nodes: Nodes, executions: Executions, value_of: ValueOf
) -> bool:
    """Fill in a record from its executions. True if a trace could say more."""
    node = nodes[record.name]
    _set_shapes(record, node, executions)
    record.macs = 0
    record.flops = 0
    record.uncounted = ""
    if record.runs == 0:
        return False
    try:
        dtypes = input_dtypes(nodes, node) + output_dtypes(node)
        formula = rules.formula_for(node.op, dtypes)
    except Unknown as reason:
        record.uncounted = str(reason)
        return record.runs is None  # it may turn out never to run
    if formula is None:
        return False
    if record.runs is None:
        record.uncounted = "how often it runs is known only at run time"
        return True

    macs = 0
    flops = 0
    try:
        for shapes, times in executions.items():
            cost = formula(Op(node, shapes.inputs, shapes.outputs, value_of))
            macs += times * int(cost.macs)
            flops += times * int(cost.flops)
    except Unknown as reason:
        record.uncounted = str(reason)
        return True
    except Exception as error:  # a user's rule, or a malformed op
        record.uncounted = f"its rule failed: {error!r}"
        return False
    record.macs = macs
    record.flops = flops
    return False


# Counting from a trace.


def _tensors_that_rules_read(nodes: Nodes) -> list[str]:
    """Those of them that can be fetched, being in no loop or branch."""
    read_by = {}
    for name, node in nodes.items():
        found = rules.RULES.get(node.op)
        if found and found.reads is not None:
            read_by[name] = node.input[found.reads]
    enclosed = control_flow.enclosed(nodes) if read_by else set()
    return [tensor for name, tensor in read_by.items() if name not in enclosed]


def _completed(
    traced: tuple[Shape, ...], inferred: tuple[Shape, ...]
) -> tuple[Shape, ...]:
    """The traced shapes, with inferred ones where the trace has none."""
    return tuple(
        known if seen is None else seen
        for seen, known in zip(traced, inferred, strict=True)
    )


def _runs_of_untraced(record: Record, table: Table, users: Users) -> int:
    """It was not reached, or else it ran fused into an op after it."""
    if record.type in op_types.ALIASES:
        return 0
    runs_after = [
        table.records[user.name].runs or 0
        for user, _ in users.get(record.name, [])
        if user.op not in op_types.MERGES
    ]
    return min(runs_after, default=0)


def _recount(table: Table, inference: Inference, traced: TracedRun) -> None:
    """Count again whatever has an unknown run count, shape or value."""
    nodes = inference.nodes
    users = walk.find_users(nodes)
    replayed = traces.replay(traced.run_meta, nodes)
    is_cut_off = traces.is_cut_off(traced.run_meta)

    def value_of(tensor: str) -> Array | None:
        if tensor in traced.values:
            return traced.values[tensor]
        return inference.value(tensor)

    for record in reversed(table.needed):  # each after the ops that use it
        inferred = inference.op_shapes(nodes[record.name])
        rests_on_trace = record.runs is None or None in inferred.outputs
        if not rests_on_trace and not record.uncounted:
            continue
        executions = Executions()
        for seen, times in replayed.get(record.name, {}).items():
            inputs = _completed(seen.inputs, inferred.inputs)
            outputs = _completed(seen.outputs, inferred.outputs)
            executions[OpShapes(inputs, outputs)] += times
        if not executions:
            runs = record.runs
            if runs is None:
                runs = _runs_of_untraced(record, table, users)
            if runs:
                executions[inferred] = runs
        record.runs = executions.total()
        _price(record, nodes, executions, value_of)
        if is_cut_off and rests_on_trace and record.flops:
            record.uncounted = "TensorFlow cut the trace off; it ran more often"


def _warn_of_made_up_values(job: Job) -> None:
    made_up = [feed.name for feed in job.feeds if not feed.fixed]
    if made_up:
        job.warnings.append(
            "The counts may depend on the made-up values of "
            f"{name_a_few(made_up, 3)}. --set or -i NAME=@FILE gives real ones."
        )


# TensorFlow dilates some convolutions by moving space into the batch, which
# pads it. The count is of the layer's own positions, not those cropped away.

_RESHAPES = {"Squeeze", "ExpandDims", "Reshape"}


def _unpadded_share(
    record: Record, table: Table, nodes: Nodes, users: Users
) -> Fraction:
    """The share of a convolution's positions that are the layer's own."""
    own: Shape = None
    padded: Shape = None
    if "Backprop" in record.type:
        source = walk.origin(nodes, record.inputs[2], _RESHAPES)
        mover = table.records[node_of(source)]
        if mover.type == "SpaceToBatchND" and mover.input_shapes:
            own = mover.input_shapes[0]
            padded = mover.output_shapes[0]
    elif uses := walk.final_uses(users, record.name, _RESHAPES):
        mover = table.records[uses[0].node.name]
        if mover.type == "BatchToSpaceND" and mover.input_shapes:
            own = mover.output_shapes[0]
            padded = mover.input_shapes[0]
    if not own or not padded:
        return Fraction(1)
    return Fraction(math.prod(own), math.prod(padded))


def _undo_dilation_padding(table: Table, nodes: Nodes) -> None:
    users = walk.find_users(nodes)
    for record in table.records.values():
        if record.macs and "Conv" in record.type:
            macs = int(
                record.macs * _unpadded_share(record, table, nodes, users)
            )
            record.flops -= 2 * (record.macs - macs)
            record.macs = macs


# What the model's file says.


def _add_params(table: Table, job: Job) -> None:
    for name, trainable in params.find_params(job).items():
        record = table.records[name]
        record.shape = declared_shape(job.nodes[name])
        record.trainable = trainable
        if is_known(record.shape):
            record.params = element_count(record.shape)
        else:
            record.uncounted = "the shape of this variable is unknown"


def _add_what_views_show(table: Table, model: Model) -> None:
    """The nodes that are not needed, and each node's stack and device."""
    for node in model.graph.node:
        if node.name not in table.records:
            table.records[node.name] = Record(
                node.name, node.op, list(node.input), needed=False
            )
    for name, record in table.records.items():
        record.stack = model.stacks.get(name, ())
        record.device = model.devices.get(name, "")


def count(
    job: Job,
    tracer: Tracer | None = None,
    run_meta: RunMetadata | None = None,
    all_shapes: bool = False,
    trace_all: bool = False,
) -> Table:
    """Count from shapes; what they leave open, from a traced run.

    That run is `run_meta`, or else one from `tracer`; with neither, nothing
    runs. `all_shapes` asks for the shapes of free ops too. `trace_all` takes
    every run count from the trace, to check the one way by the other.
    """
    inferred = inference.infer(job)
    table = Table({})
    needs_trace = trace_all
    for node in control_flow.in_order(job.nodes):
        runs = None if trace_all else inferred.runs(node.name)
        shapes = inferred.op_shapes(node)
        record = Record(node.name, node.op, list(node.input), runs=runs)
        table.records[node.name] = record
        executions = Executions({shapes: runs or 0})
        needs_trace |= _price(record, job.nodes, executions, inferred.value)
        if all_shapes and runs != 0:
            needs_trace |= runs is None or None in shapes.outputs

    if needs_trace and run_meta is not None:
        table.counted_from = "the recorded run"
        _recount(table, inferred, TracedRun(run_meta, values={}))
    elif needs_trace and tracer is not None:
        table.counted_from = "a traced run"
        if table.uncounted:
            _warn_of_made_up_values(job)
        _recount(table, inferred, tracer(_tensors_that_rules_read(job.nodes)))

    _undo_dilation_padding(table, job.nodes)
    _add_params(table, job)
    _add_what_views_show(table, job.model)
    return table
