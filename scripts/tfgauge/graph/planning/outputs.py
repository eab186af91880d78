"""Choose a graph's outputs: its predictions, not its losses or summaries.

This goes by structure alone, since people call their layers `cost` and `save`.
Whatever leads to a product that is no gradient is part of the model. Past the
last one, the model ends where a loss or bookkeeping begins (see stages.py).
"""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from tfgauge.base.errors import UserError, how_many, name_a_few, worded
from tfgauge.core.backend import Signature
from tfgauge.core.request import ParsedRequest, Purpose
from tfgauge.graph.job import GraphJob, GraphModel
from tfgauge.graph.planning import endpoints
from tfgauge.graph.planning.inline import FlatGraph
from tfgauge.graph.planning.stages import Flow, Stages, is_all_model
from tfgauge.graph.running import traces
from tfgauge.graph.running.traces import TraceNames
from tfgauge.readers.checkpoints.graph_constants import is_weight_type
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    all_inputs,
    attr,
    by_name,
    data_inputs,
    declared_dtype,
    declared_shape,
    node_of,
)
from tfgauge.readers.protos.walk import reach

_STORED = {"Const", "ReadVariableOp", *op_types.VARIABLES}
_SAVER_OP = re.compile(r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints")
# Ops that can be the last of a prediction.
_HEAD_OP = re.compile(
    r"Add(V2|N)?|BiasAdd|(Log)?Softmax|Sigmoid|Tanh|Relu6?|FusedBatchNorm\w*"
)
_FEW_ENDS = 8  # a graph with more ends than this has some that are no output


class Choice(NamedTuple):
    names: list[str]
    note: str  # how they were chosen, for the report


def _sets_up_or_saves(node: Node) -> bool:
    if node.op in op_types.ASSIGNS and node.input:
        # TensorFlow names a variable's initializer after the variable.
        initializer = re.escape(node_of(node.input[0])) + "/Assign"
        if re.fullmatch(initializer + r"(VariableOp)?(_\d+)?", node.name):
            return True
    if node.op.endswith("Initialized") or node.op == "VarIsInitializedOp":
        return True
    return _SAVER_OP.fullmatch(node.op) is not None


def setup_and_saving(nodes: Nodes) -> set[str]:
    """The nodes that only initialize, save or restore."""
    seeds = [name for name, node in nodes.items() if _sets_up_or_saves(node)]
    if not seeds:
        return set()
    followers: dict[str, list[str]] = defaultdict(list)  # by any kind of edge
    for node in nodes.values():
        for tensor in node.input:
            followers[node_of(tensor)].append(node.name)
    found = reach(seeds, lambda name: followers[name])
    # Add the nodes that only those use. A variable is never one of them, even
    # if it only initializes another.
    for node in reversed(control_flow.in_order(nodes)):
        after = followers[node.name]
        serves_only_those = after and found.issuperset(after)
        if serves_only_those and node.op not in op_types.VARIABLES:
            found.add(node.name)
    return found


def _back_to_head(flow: Flow, start: str, enclosed: set[str]) -> str:
    """From the first steps of a loss back to the prediction that it takes."""
    name = start
    while True:
        node = flow.nodes[name]
        is_layer = op_types.LAYER.fullmatch(node.op)
        is_head = is_layer or _HEAD_OP.fullmatch(node.op)
        if is_head and name not in enclosed:
            return name
        with_same_layers = [
            source
            for source in map(node_of, data_inputs(node))
            if flow.nodes[source].op not in op_types.BACK_EDGES
            and flow.layers[source] == flow.layers[name]
        ]
        if not flow.layers[name] or not with_same_layers:
            return start
        adds_weights = flow.weights[name] != flow.weights[with_same_layers[0]]
        if adds_weights and name not in enclosed:
            return name
        name = with_same_layers[0]


def _forward_ends(flow: Flow, stages: Stages, setup: set[str]) -> list[str]:
    """Where the forward pass ends: at nothing, at a loss, or at bookkeeping."""
    nodes = flow.nodes
    users = flow.users
    forward = nodes.keys() - stages.bookkeeping - stages.losses
    enclosed = control_flow.enclosed(nodes)
    ends = []
    for name in forward - enclosed - setup:
        uses = users.get(name, [])
        after = {
            user.name for user, _ in uses if user.op not in op_types.SHAPE_ONLY
        }
        if not uses and nodes[name].input:
            ends.append(name)
        elif after and after.isdisjoint(forward):
            is_scored = after & stages.losses
            if is_scored or (flow.layers[name] and not stages.trains):
                ends.append(_back_to_head(flow, name, enclosed))
    return ends


def _prefer(names: list[str], wanted: Callable[[str], object]) -> list[str]:
    """Those that are wanted; all of them if none is."""
    return [name for name in names if wanted(name)] or names


def _best_ends(flow: Flow, ends: list[str], strict: bool) -> list[str]:
    """Of the forward pass's ends, those that carry the model's work.

    With `strict`, those that depend on fewer layers than another are dropped.
    """
    nodes = flow.nodes
    ops = {name: walk.origin_node(nodes, name).op for name in ends}
    if strict:
        ends = [name for name in ends if ops[name] not in op_types.SHAPE_ONLY]
    ends = _prefer(ends, lambda name: ops[name] not in _STORED)
    if strict:
        ends = _prefer(ends, lambda name: flow.layers[name])
    ends = _prefer(ends, lambda name: flow.inputs[name])
    ends = _prefer(ends, lambda name: not endpoints.is_source_op(ops[name]))
    if strict:
        layer_sets = {flow.layers[name] for name in ends}

        def stops_short(own: int) -> bool:
            """Is this a proper subset of another end's layers?"""
            others = layer_sets - {own}
            return any((own & other) == own for other in others)

        ends = [name for name in ends if not stops_short(flow.layers[name])]
    if len(ends) < 2:
        return ends
    sources = [tensor for name in ends for tensor in nodes[name].input]
    behind_an_end = walk.prune(nodes, sources)
    return _prefer(ends, lambda name: name not in behind_an_end)


def _is_a_result(node: Node) -> bool:
    is_inner = node.op in op_types.ENTERS | op_types.SWITCHES
    return bool(data_inputs(node)) and not is_inner


def _unused(nodes: Nodes) -> list[str]:
    used = {
        node_of(tensor)
        for node in nodes.values()
        for tensor in all_inputs(node)
    }
    return [name for name in nodes if name not in used]


def likely(nodes: Nodes) -> list[str]:
    """What the model predicts: no loss, gradient, summary or saver."""
    if is_all_model(nodes):  # as a frozen graph is, which saves much time
        ends = _unused(nodes)
        if len(ends) == 1 and _is_a_result(nodes[ends[0]]):
            return ends
    flow = Flow(nodes)
    setup = setup_and_saving(nodes)
    stages = Stages(flow, setup)
    ends = _forward_ends(flow, stages, setup)
    strict = stages.trains or len(ends) > _FEW_ENDS
    if stages.trains and not any(flow.layers[name] for name in ends):
        ends = flow.new_layers  # they lead straight into a loss
    best = set(_best_ends(flow, ends, strict))
    return [name for name in flow.nodes if name in best]


def _ends_of_training(nodes: Nodes) -> list[str]:
    """In a graph that does not list its train op: its updates, or the last ops
    that wait for them. A gradient that nothing uses is not among those."""
    flow = Flow(nodes)
    setup = setup_and_saving(nodes)
    if not Stages(flow, setup).trains:
        return []
    followers: dict[str, list[str]] = defaultdict(list)
    for node in nodes.values():
        is_write = op_types.WRITES_VARIABLE.fullmatch(node.op)
        only_waits = is_write or node.op in ("NoOp", "Identity")
        for tensor in node.input:
            if node.name not in setup and only_waits:
                followers[node_of(tensor)].append(node.name)
    updates = [
        name
        for name, node in nodes.items()
        if op_types.WRITES_VARIABLE.fullmatch(node.op)
        and name not in setup
        and flow.layers[name]
    ]
    after = reach(updates, lambda name: followers[name])
    return [name for name in nodes if name in after and not followers[name]]


def choose(
    model: GraphModel,
    asked: ParsedRequest,
    signature_key: str | None,
    signature: Signature,
    flat: FlatGraph,
) -> Choice:
    """The outputs that were asked for, or else the most sensible ones."""
    nodes = flat.nodes
    if asked.outputs:
        return Choice(list(asked.outputs), "")
    declared = list(signature.outputs)
    train_ops = [name for name in model.train_ops if name in nodes]
    if asked.train and not train_ops and not declared:
        train_ops = _ends_of_training(nodes)
        if train_ops:
            return Choice(
                train_ops, worded("the graph's updates; {-o} picks others")
            )
    if (asked.purpose is Purpose.COST_ANALYSIS or asked.train) and train_ops:
        note = worded("the train_op collection; {--fetch} picks others")
        return Choice(train_ops + declared, note)
    if declared:
        is_one_of_several = len(model.signatures) > 1
        note = f"signature {signature_key}" if is_one_of_several else ""
        return Choice(declared, note)
    if asked.purpose is Purpose.VIEWS:
        bookkeeping = setup_and_saving(nodes)
        ops = ["^" + name for name in nodes if name not in bookkeeping]
        return Choice(ops, "the whole graph")
    if asked.run_meta is not None:
        names = TraceNames(nodes, flat.call_paths)
        executions = traces.executions(asked.run_meta)
        ran = {names.node_named(node_of(each.name)) for each in executions}
        ops = ["^" + name for name in nodes if name in ran]
        if not ops:
            raise UserError("The recorded run has no op of this graph.")
        return Choice(ops, "what the recorded run computed")
    walk.check_edges(nodes)  # or a piece of it would pass for the whole
    if predictions := likely(nodes):
        return Choice(
            predictions, worded("picked from the graph; {-o} picks others")
        )
    raise UserError(
        worded("No output stands out in this graph. Name one with {-o}.")
    )


def _behind_layers(nodes: Nodes) -> set[str]:
    """The nodes whose values reach a layer, or a call that may hold one."""
    layers = [
        name
        for name, node in nodes.items()
        if op_types.is_layer_or_lookup(node.op)
        or any(value.HasField("func") for value in node.attr.values())
    ]
    return walk.upstream(nodes, layers)


def unused_weights(job: GraphJob) -> list[str]:
    """A warning, if outputs that we chose leave part of the model out."""
    trainable = job.model.trainable
    if job.asked.outputs or not trainable:
        return []
    handles = {
        attr(node, "shared_name")
        for node in job.nodes.values()
        if node.op in op_types.VARIABLES
    }
    of_layers = _behind_layers(by_name(job.model.graph))
    unused = [
        node.name
        for node in job.model.graph.node
        if node.name in trainable
        and node.name in of_layers  # Keras 2 calls its optimizer's trainable
        and node.name not in job.nodes
        and (attr(node, "shared_name") or node.name) not in handles
        and is_weight_type(declared_dtype(node))
        and declared_shape(node)  # a scalar is a step or a learning rate
    ]
    if not unused:
        return []
    return [
        worded(
            "These outputs leave {count} unused, and "
            "so uncounted: {names}. {-o} picks others.",
            count=how_many(len(unused), "trainable weight"),
            names=name_a_few(unused, 3),
        )
    ]
