"""Make a job's table: from shapes, and what those leave open from a trace."""

from __future__ import annotations

from collections.abc import Callable

from tfgauge.base.reach import reach
from tfgauge.base.shapes import byte_size, element_count, is_known
from tfgauge.core import dilation
from tfgauge.core.table import Executions, Record, Table
from tfgauge.count import (
    lookups,
    node_costs,
    packing,
    params,
    recount,
    xla_modules,
)
from tfgauge.formats.model import GraphModel
from tfgauge.graph.job import GraphJob
from tfgauge.graphdef import op_types
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import all_inputs
from tfgauge.run.traces import TracedRun
from tfgauge.shapes import inference
from tfgauge.shapes.inference import Inference

# Runs the job once with a trace, and also fetches these tensors.
Tracer = Callable[[list[str]], TracedRun]


def _drop_shape_only_work(table: Table, inferred: Inference) -> None:
    """An op whose result is used only for a shape that is known is not needed.

    Keras calls a masked RNN's cell once more, just to learn its output's shape.
    """
    nodes = inferred.nodes
    if not any(record.type in op_types.SHAPE_ONLY for record in table.needed):
        return

    def needed_by(name: str) -> list[str]:
        tensors = nodes[name].input
        if nodes[name].op in op_types.SHAPE_ONLY:
            tensors = [t for t in tensors if inferred.shape(t) is None]
        return [node_of(tensor) for tensor in tensors]

    needed = reach(map(node_of, inferred.job.fetches), needed_by)
    for record in table.needed:
        if record.name not in needed:
            record.macs = 0
            record.flops = 0
            record.uncounted = ""


# What the model's file says.


def _add_params(table: Table, inferred: Inference) -> None:
    unpacking = packing.Unpacking(inferred)
    for name, param in params.find_params(inferred.job).items():
        if name not in table.records:  # the graph has only its values
            table.records[name] = Record(name, "VarHandleOp", [])
        record = table.records[name]
        record.shape = param.shape
        record.trainable = param.trainable
        if is_known(param.shape):
            record.params = element_count(param.shape)
            record.param_bytes = byte_size(param.dtype, param.shape)
        else:
            record.uncounted = "the shape of this variable is unknown"
        if packing.could_be_packed(param.dtype):
            unpacked = unpacking.weights_in(name, record.params)
            record.params = unpacked or record.params
            table.lacks_params |= unpacked is None


def _add_stand_ins(table: Table, job: GraphJob) -> None:
    """A record under the layer's own name, for the work that is not seen."""
    for layer in job.left_out_layers:
        name = layer.name
        while name in table.records:
            name += "_layer"
        table.records[name] = Record(
            name, layer.type, [], runs=layer.calls, uncounted=layer.left_out
        )
        table.stand_ins[name] = layer.name
        table.lacks_params |= layer.lacks_weights


def _add_what_views_show(table: Table, model: GraphModel) -> None:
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
    job: GraphJob,
    tracer: Tracer | None = None,
    as_it_runs: bool = False,
    trace_all: bool = False,
) -> Table:
    """Count from shapes; what they leave open, from a traced run.

    That run is the job's recorded one, or else one from `tracer`; with neither,
    nothing runs.
    `as_it_runs` is for time and memory: it asks for the shapes of free ops
    too, and keeps work whose result is not used. `trace_all` takes every run
    count from the trace, to check the one way by the other.
    """
    inferred = inference.infer(job)
    job.warnings += lookups._lookups_that_fail(inferred)
    table = Table({})
    needs_trace = trace_all
    for node in inferred.order:
        name = node.name
        runs = None if trace_all else inferred.runs(name)
        shapes = inferred.op_shapes(node)
        executions = Executions()
        executions[shapes] = runs or 0
        record = Record(
            name, node.op, all_inputs(node), runs=runs, executions=executions
        )
        table.records[name] = record
        needs_trace |= node_costs._price(
            record, job.nodes, executions, inferred.value
        )
        if xla_modules.is_module(node) and runs != 0:
            needs_trace |= None in shapes.inputs
        if as_it_runs and runs != 0:
            needs_trace |= runs is None or None in shapes.outputs

    run_meta = job.asked.run_meta
    if needs_trace and run_meta is not None:
        table.counted_from = "the recorded run"
        recount.recount(table, inferred, TracedRun(run_meta, values={}))
    elif needs_trace and tracer is not None:
        table.counted_from = "a traced run"
        if table.uncounted:
            job.warnings += recount._what_a_run_depends_on(inferred)
        traced = tracer(recount.tensors_that_rules_read(job.nodes))
        recount.recount(table, inferred, traced)

    if not as_it_runs:
        _drop_shape_only_work(table, inferred)
    dilation.undo_padding(table)
    xla_modules.open_all(table, inferred, as_one_op=as_it_runs)
    _add_params(table, inferred)
    _add_stand_ins(table, job)
    if job.step:
        for record in table.needed:
            record.phase = job.step.phase_of(record.name)
    _add_what_views_show(table, job.model)
    return table
