"""Take from a traced run what shapes leave open.

A trace that does not mention an op has not shown that it never ran. Rewrites
fuse and rename ops, and TensorFlow cuts a long trace off. So an op that is
missing runs as often as the others in its loop or branch. It is taken not to
have run only if those are missing too, and the trace has no work that went to
no op. Otherwise its count stays unknown.
"""

from __future__ import annotations

from tfgauge.base.data_types import Array
from tfgauge.base.errors import name_a_few
from tfgauge.base.reach import reach
from tfgauge.base.shapes import Shape
from tfgauge.core import feed_plans
from tfgauge.core.table import Executions, OpShapes, Table
from tfgauge.count import node_costs
from tfgauge.formulas import free_ops, rules
from tfgauge.graphdef import control_flow, op_types
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Nodes, data_inputs, output_tensors
from tfgauge.graphdef.op_types import any_of
from tfgauge.graphdef.trace_names import TraceNames
from tfgauge.run import traces
from tfgauge.run.traces import TracedRun
from tfgauge.shapes.inference import Inference
from tfgauge.shapes.trip_counts import Conditions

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
        is_work = usage.type not in free_ops.FREE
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

        node_costs._price(record, nodes, executions, value_of)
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

    def value_sources(name: str) -> list[str]:
        return [node_of(tensor) for tensor in data_inputs(nodes[name])]

    deciding = reach(map(node_of, _deciding_tensors(inference)), value_sources)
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
