"""Make a job's table: from shapes, and what those leave open from a trace."""

from __future__ import annotations

import math
from collections.abc import Callable

from tfgauge.base.errors import name_a_few
from tfgauge.base.tensor_types import (
    Array,
    Shape,
    byte_size,
    element_count,
    is_float,
    is_known,
)
from tfgauge.core import feed_plans, pricing
from tfgauge.core.formulas import op_lists, rules
from tfgauge.core.formulas.rules import Op, ValueOf
from tfgauge.core.table import Executions, OpShapes, Record, Table
from tfgauge.graph.counting import inference, params, xla_modules
from tfgauge.graph.counting.inference import Inference
from tfgauge.graph.counting.loops import Conditions
from tfgauge.graph.job import GraphJob, GraphModel
from tfgauge.graph.running import traces
from tfgauge.graph.running.traces import TracedRun, TraceNames
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    all_inputs,
    attr,
    constant_array,
    data_inputs,
    declared_shape,
    input_dtypes,
    node_of,
    output_dtypes,
    output_tensors,
)
from tfgauge.readers.protos.op_types import any_of
from tfgauge.readers.protos.walk import reach

# Price a node of a graph.


def _price(
    record: Record, nodes: Nodes, executions: Executions, value_of: ValueOf
) -> bool:
    """Fill in a record from its executions. True if a trace could say more."""
    node = nodes[record.name]
    made = output_dtypes(node)

    def find_formula() -> pricing.CostOfOne | None:
        # Its inputs' dtypes are slow to find, and matter only if it makes no
        # floats.
        dtypes = made
        if not any(map(is_float, made)):
            dtypes = input_dtypes(nodes, node) + made
        formula = rules.formula_for(node, dtypes)
        if formula is None:
            return None
        return lambda shapes: formula(Op(node, *shapes, value_of))

    pricing.set_executions(
        record, executions, lambda shapes: sum(map(byte_size, made, shapes))
    )
    return pricing.price(record, find_formula)


# Warn of a lookup that a run would fail at, though its shapes fit.

_GATHERS = ("ResourceGather", "GatherV2", "Gather")
_KEEP_VALUES = {
    *op_types.ALIASES,
    *"Cast Reshape ExpandDims Squeeze Tile BroadcastTo".split(),
}


def _rows_of_table(inferred: Inference, gather: Node) -> int | None:
    if attr(gather, "batch_dims"):
        return None
    if gather.op == "ResourceGather":
        shape = declared_shape(
            walk.origin_node(inferred.nodes, gather.input[0])
        )
    elif gather.op == "GatherV2" and inferred.value(gather.input[2]) != 0:
        return None
    else:
        shape = inferred.shape(gather.input[0])
    return shape[0] if shape and len(shape) > 1 and shape[0] > 0 else None


def _last_of_range(inferred: Inference, node: Node) -> int | None:
    """Of a rising Range, which may be of floats that are then cast."""
    start, limit, step = map(inferred.value, data_inputs(node))
    if start is None or limit is None or step is None or step <= 0:
        return None
    length = math.ceil((limit - start) / step)
    if length <= 0:
        return None
    return int(start + (length - 1) * step)


def _largest_index(inferred: Inference, tensor: str) -> int | None:
    """Of indices that are a range, as positions are."""
    source = walk.origin_node(inferred.nodes, tensor, _KEEP_VALUES)
    if source is None:
        return None
    if source.op == "SelectV2":
        # Keras wraps negative indices around, as where(i < 0, i + rows, i).
        condition = walk.origin_node(inferred.nodes, source.input[0])
        if condition is None or condition.op != "Less":
            return None
        return _largest_index(inferred, source.input[2])
    if source.op == "StridedSlice":
        whole = inferred.shape(source.input[0])
        part = inferred.shape(source.name)
        if whole is None or part is None or math.prod(whole) != math.prod(part):
            return None
        return _largest_index(inferred, source.input[0])  # it only adds an axis
    if source.op == "Const":
        return int(constant_array(source).max(initial=0))
    if source.op == "Range":
        return _last_of_range(inferred, source)
    return None


def _lookups_that_fail(inferred: Inference) -> list[str]:
    """A sequence may be longer than the model's table of positions."""
    found = []
    for node in inferred.nodes.values():
        if node.op not in _GATHERS or inferred.runs(node.name) == 0:
            continue
        rows = _rows_of_table(inferred, node)
        largest = _largest_index(inferred, node.input[1]) if rows else None
        if rows and largest is not None and largest >= rows:
            found.append(
                f"{node.name} looks up {largest + 1} positions in a table of "
                f"{rows} rows, so the model can't take inputs this long."
            )
    return found


# Take from a traced run what shapes leave open.
#
# A trace that does not mention an op has not shown that it never ran. Rewrites
# fuse and rename ops, and TensorFlow cuts a long trace off. So an op that is
# missing runs as often as the others in its loop or branch. It is taken not to
# have run only if those are missing too, and the trace has no work that went to
# no op. Otherwise its count stays unknown.

_RANDOM_OP = any_of(
    r"Random\w+ Stateful\w*(Uniform|Normal)\w* \w*Multinomial "
    r"(Parameterized)?TruncatedNormal Rng\w+ \w*CandidateSampler Timestamp"
)
_RUNS_FUNCTIONS = any_of(
    r"_?(Stateless)?(While|If|Case) For (Stateful)?PartitionedCall "
    r"_XlaRun XlaLaunch\w*"
)


def tensors_that_rules_read(nodes: Nodes) -> list[str]:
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
    """The inferred shapes, with traced ones where those are unknown."""
    return tuple(
        seen if known is None else known
        for seen, known in zip(traced, inferred, strict=True)
    )


def _why_silence_is_unknown(traced: TracedRun, names: TraceNames) -> str | None:
    """Why an op that is missing from this trace may have run all the same."""
    if traces.is_cut_off(traced.run_meta):
        return "TensorFlow cut the trace off"
    if traced.is_as_given:
        return None
    for name, usage in traces.usage_by_op(traced.run_meta).items():
        if _RUNS_FUNCTIONS.fullmatch(usage.type):
            return f"the trace has {name} as one op, and not what it ran"
        is_work = usage.type not in op_lists.FREE
        if is_work and names.node_named(node_of(name)) is None:
            return f"the trace lacks it, but has {name}, which the graph lacks"
    return None


def _runs_by_place(
    inference: Inference, replayed: dict[str, Executions]
) -> dict[Conditions | None, int]:
    """How often each loop body or branch was seen to run."""
    runs: dict[Conditions | None, int] = {}
    for name, executions in replayed.items():
        place = inference.conditions(name)
        runs[place] = max(runs.get(place, 0), executions.total())
    return runs


def recount(table: Table, inference: Inference, traced: TracedRun) -> None:
    """Count again whatever has an unknown run count, shape or value."""
    nodes = inference.nodes
    names = TraceNames(nodes, inference.job.call_paths)
    replayed = traces.replay(traced.run_meta, nodes, names.node_named)
    runs_by_place = _runs_by_place(inference, replayed)
    why_unknown = _why_silence_is_unknown(traced, names)
    is_cut_off = traces.is_cut_off(traced.run_meta)

    def value_of(tensor: str) -> Array | None:
        if tensor in traced.values:
            return traced.values[tensor]
        return inference.value(tensor)

    for record in table.needed:
        inferred = inference.op_shapes(nodes[record.name])
        has_known_runs = record.runs is not None
        has_known_shapes = None not in inferred.inputs + inferred.outputs
        if record.runs == 0:
            continue
        if has_known_runs and has_known_shapes and not record.uncounted:
            continue

        executions = Executions()
        for seen, times in replayed.get(record.name, {}).items():
            inputs = _completed(seen.inputs, inferred.inputs)
            outputs = _completed(seen.outputs, inferred.outputs)
            executions[OpShapes(inputs, outputs)] += times
        if not has_known_runs:
            place = inference.conditions(record.name)
            runs_if_silent = None if why_unknown else 0
            record.runs = runs_by_place.get(place, runs_if_silent)
        if record.runs and record.runs > executions.total():
            executions[inferred] += record.runs - executions.total()

        _price(record, nodes, executions, value_of)
        if record.runs is None and record.uncounted and why_unknown:
            record.uncounted = why_unknown
        if is_cut_off and not has_known_runs and record.flops:
            record.uncounted = "TensorFlow cut the trace off; it ran more often"


def _deciding_tensors(inference: Inference) -> list[str]:
    """The tensors whose values decide how often ops run, or on what shapes."""
    tensors = []
    for name, node in inference.nodes.items():
        if inference.runs(name) == 0:
            continue
        if node.op in op_types.SWITCHES:
            sides = output_tensors(node)
            if any(inference.runs_of_tensor(side) is None for side in sides):
                tensors.append(node.input[1])
            continue
        shapes = inference.op_shapes(node)
        if None in shapes.outputs and None not in shapes.inputs:
            tensors += data_inputs(node)
    return tensors


def _what_a_run_depends_on(inference: Inference) -> list[str]:
    """What a count that was taken from one run may depend on."""
    nodes = inference.nodes
    deciding = walk.upstream(nodes, map(node_of, _deciding_tensors(inference)))
    warnings = feed_plans.made_up_warning(inference.job.feeds)
    random_ops = sorted(
        n for n in deciding if _RANDOM_OP.fullmatch(nodes[n].op)
    )
    if random_ops:
        warnings.append(
            "The counts vary from run to run, with the random numbers of "
            f"{name_a_few(random_ops, 3)}. These are of one run."
        )
    return warnings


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
    unpacking = params.Unpacking(inferred)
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
        if params.could_be_packed(param.dtype):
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
    if not job.step:
        return
    for part in job.step.left_out:
        name = part.name
        while name in table.records:
            name += "_"
        table.records[name] = Record(
            name, part.type, [], runs=1, uncounted=part.reason
        )


def _add_what_views_show(table: Table, model: GraphModel) -> None:
    """The nodes that are not needed, and each node's stack and device."""
    for node in model.graph.node:
        if node.name not in table.records:
            table.records[node.name] = Record(
                node.name, node.op, list(node.input), needed=False
            )
    table.stack_of = model.stack_of
    for name, record in table.records.items():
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
    job.warnings += _lookups_that_fail(inferred)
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
        needs_trace |= _price(record, job.nodes, executions, inferred.value)
        if xla_modules.is_module(node) and runs != 0:
            needs_trace |= None in shapes.inputs
        if as_it_runs and runs != 0:
            needs_trace |= runs is None or None in shapes.outputs

    run_meta = job.asked.run_meta
    if needs_trace and run_meta is not None:
        table.counted_from = "the recorded run"
        recount(table, inferred, TracedRun(run_meta, values={}))
    elif needs_trace and tracer is not None:
        table.counted_from = "a traced run"
        if table.uncounted:
            job.warnings += _what_a_run_depends_on(inferred)
        traced = tracer(tensors_that_rules_read(job.nodes))
        recount(table, inferred, traced)

    if not as_it_runs:
        _drop_shape_only_work(table, inferred)
    pricing.undo_padding(table)
    xla_modules.open_all(table, inferred, as_one_op=as_it_runs)
    _add_params(table, inferred)
    _add_stand_ins(table, job)
    if job.step:
        for record in table.needed:
            record.phase = job.step.phase_of(record.name)
    _add_what_views_show(table, job.model)
    return table
