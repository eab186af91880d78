"""Which phase of a training step each op is in, and which op it works for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterable

from tfgauge.core.formulas import op_lists
from tfgauge.core.table import BACKWARD, UPDATE
from tfgauge.graph.counting import params
from tfgauge.graph.job import GraphJob, Step
from tfgauge.graph.planning import outputs
from tfgauge.graph.planning.stages import Flow, Stages
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    data_inputs,
    declared_shape,
    node_of,
)
from tfgauge.readers.protos.walk import reach

# The name scopes that are put around the parts of a step while it is traced.
LOSS_SCOPE = "step.loss"
BACKWARD_SCOPE = "step.gradients"
UPDATE_SCOPE = "step.update"
_OF_OPTIMIZER = re.compile(r"(?:^|/)step\.update(?:_\d+)*/")

# tf.gradients puts the gradient of an op NAME in the scope gradients/NAME_grad,
# and a GradientTape puts it in gradient_tape/ and then the scope of that op.
_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:step\.)?gradients_*\d*/")
_GRADIENT_END = re.compile(r"_grad(?:_\d+)?(?=/|$)")
_TAPE = "gradient_tape"


def is_of_optimizer(name: str) -> bool:
    return bool(_OF_OPTIMIZER.search(name))


def _sources(node: Node) -> list[str]:
    return [node_of(tensor) for tensor in node.input]


# The forward op behind each op of the backward pass and the update.


def _forward_scopes(names: Iterable[str]) -> dict[str, str]:
    """A forward op for each name and each scope: a loop is only a scope. An op
    that is directly in a scope comes before those that are deeper."""
    found = {name: name for name in names}
    scopes = dict(found)
    while scopes:
        outer: dict[str, str] = {}
        for scope, name in scopes.items():
            outer.setdefault(scope.rpartition("/")[0], name)
        scopes = {s: name for s, name in outer.items() if s and s not in found}
        found |= scopes
    return found


def _named_in(name: str) -> list[str]:
    """The ops that a gradient may be of, by the first scope of gradients in
    its name. An op's own name may end in _grad too."""
    scope = _GRADIENT_SCOPE.search(name)
    if scope is None:
        return []
    rest = name[scope.end() :]
    return [rest[: end.start()] for end in _GRADIENT_END.finditer(rest)]


def _named_origin(name: str, forward: dict[str, str]) -> str | None:
    for outer in reversed(_named_in(name)):
        if outer not in forward:
            continue
        # The gradient of a loop's body has a scope of gradients of its own.
        for inner in _named_in(name.partition(f"{outer}_grad")[2]):
            for scope in outer, outer.rpartition("/")[2]:
                within = f"{outer}/{inner.removeprefix(scope + '/')}"
                if within in forward:
                    return forward[within]
        return forward[outer]
    return None


def _taped_origin(name: str, forward: dict[str, str]) -> str | None:
    _, is_taped, scope = name.rpartition(f"{_TAPE}/")
    while is_taped and scope:
        if scope in forward:
            return forward[scope]
        scope = scope.rpartition("/")[0]
    return None


def _origins_of_gradients(step: Step, nodes: Nodes) -> None:
    """An op that is named after none, such as the sum of two gradients, goes
    with the ops that take its result, or else with those before it."""
    forward = _forward_scopes(name for name in nodes if name not in step.phases)
    order = [
        node
        for node in control_flow.in_order(nodes)
        if step.phase_of(node.name) == BACKWARD
    ]
    origins = step.origins
    for node in order:
        origin = _named_origin(node.name, forward)
        if origin := origin or _taped_origin(node.name, forward):
            origins.setdefault(node.name, origin)
    for node in reversed(order):
        for source in map(node_of, data_inputs(node)):
            if node.name in origins and step.phase_of(source) == BACKWARD:
                origins.setdefault(source, origins[node.name])
    for node in order:
        if known := [source for source in _sources(node) if source in origins]:
            origins.setdefault(node.name, origins[known[0]])


def _origins_of_updates(step: Step, nodes: Nodes) -> None:
    """An op works for a weight if it leads to the write of that one alone, or
    to a write of its slots. A learning rate works for none."""
    writes = walk.variable_writes(nodes)

    def update_before(name: str) -> list[str]:
        before = [node_of(tensor) for tensor in data_inputs(nodes[name])]
        if name in step.state and declared_shape(nodes[name]):
            before = [write.name for write in writes.get(name, [])]
        return [source for source in before if step.phase_of(source) == UPDATE]

    served: dict[str, list[str]] = defaultdict(list)
    for weight in writes.keys() - step.state:
        own = [op.name for op in writes[weight]]
        own = [name for name in own if step.phase_of(name) == UPDATE]
        for name in reach(own, update_before):
            served[name].append(weight)
    for name, weights in served.items():
        if len(weights) == 1:
            step.origins[name] = weights[0]


def _finish(step: Step, nodes: Nodes) -> None:
    step.forward_nodes = nodes.keys() - step.phases.keys()
    _origins_of_gradients(step, nodes)
    _origins_of_updates(step, nodes)


# In a step that was traced here.


def _updates_in(
    step: Step, nodes: Nodes, weights: Container[str], of_layers: Container[str]
) -> set[str]:
    """What an optimizer does, a weight that the step itself writes, and all the
    work that serves only those, such as clipping."""
    roots = set(filter(is_of_optimizer, nodes))
    for variable, writes in walk.variable_writes(nodes).items():
        if variable in weights:
            roots.update(op.name for op in writes if op.name not in of_layers)

    of_passes = [
        name for name in nodes if name in step.phases or name in of_layers
    ]
    before = walk.upstream(nodes, of_passes)

    def of_update_alone(name: str) -> list[str]:
        return [
            source
            for source in map(node_of, data_inputs(nodes[name]))
            if source not in before and source not in weights
        ]

    return reach(roots - set(step.phases), of_update_alone)


def by_scopes(
    step: Step, nodes: Nodes, weights: Container[str], of_layers: Container[str]
) -> None:
    """`of_layers` has the nodes that the model made, and not its step. The loss
    is all that is left."""
    for name in nodes:
        is_gradient = _GRADIENT_SCOPE.search(name) or f"{_TAPE}/" in name
        if is_gradient and name not in of_layers:
            step.phases[name] = BACKWARD
    updates = _updates_in(step, nodes, weights, of_layers)
    step.phases |= dict.fromkeys(updates, UPDATE)
    variables = {n for n in nodes if nodes[n].op in op_types.VARIABLES}
    step.state = updates & variables
    step.loss_nodes = {
        name
        for name in nodes.keys() - step.phases.keys()
        if name not in of_layers and name not in weights
    }
    _finish(step, nodes)


# In a graph that came with its train op.


def weight_updates(job: GraphJob) -> list[Node]:
    """The ops of the job that move a trainable weight by its gradient."""
    writes = walk.variable_writes(job.nodes)
    if not writes or job.model.layers:
        return []
    flow = Flow(job.nodes)
    found = params.find_params(job)
    return [
        write
        for name, ops in writes.items()
        for write in ops
        if name in found
        and found[name].trainable
        and ("Apply" in write.op or flow.layers[write.name])
    ]


def _optimizer_state(
    job: GraphJob, bookkeeping: set[str], weights: Iterable[str]
) -> set[str]:
    """The variables that are not weights, and that only bookkeeping uses."""
    users = walk.find_users(job.nodes)
    reads = op_types.IDENTITIES | {"ReadVariableOp"}
    return {
        name
        for name, node in job.nodes.items()
        if node.op in op_types.VARIABLES
        and all(
            use.node.name in bookkeeping
            for use in walk.final_uses(users, name, reads)
        )
    } - set(weights)


def _backward_pass(flow: Flow, bookkeeping: set[str]) -> set[str]:
    """Bookkeeping is the ops that are neither the model nor its loss. They are
    found by structure, which mistakes the end of a forward pass for bookkeeping
    if it only reuses weights. Name scopes of gradients, if any, correct
    that."""
    named = [
        name
        for name in flow.nodes
        if _named_in(name) or name.startswith(_TAPE + "/")
    ]
    if not named:
        return bookkeeping
    is_from_no_input = {name for name in bookkeeping if not flow.inputs[name]}
    return (
        walk.downstream(walk.find_users(flow.nodes), named) | is_from_no_input
    )


def by_structure(step: Step, job: GraphJob, updates: list[Node]) -> None:
    """The update is each write to a weight or to optimizer state, with the
    elementwise ops that lead to it. The backward pass is what those need of
    all that is neither the model nor its loss."""
    nodes = job.nodes
    flow = Flow(nodes)
    stages = Stages(flow, outputs.setup_and_saving(nodes))
    bookkeeping = _backward_pass(flow, stages.bookkeeping)
    weights = params.find_params(job)
    step.state = _optimizer_state(job, bookkeeping, weights)
    writes = walk.variable_writes(nodes)
    roots = [node.name for node in updates]
    roots += [op.name for name in step.state for op in writes.get(name, [])]

    def bookkeeping_before(name: str) -> list[str]:
        return [
            source for source in _sources(nodes[name]) if source in bookkeeping
        ]

    def arithmetic_before(name: str) -> list[str]:
        return [
            source
            for source in map(node_of, data_inputs(nodes[name]))
            if source in bookkeeping
            and nodes[source].op in op_lists.ELEMENTWISE
            and not _named_in(source)
        ]

    of_statistics = {
        op.name
        for name, param in weights.items()
        if not param.trainable
        for op in writes.get(name, [])
    }
    for name in (
        reach(roots, bookkeeping_before) - of_statistics - weights.keys()
    ):
        if nodes[name].op not in op_types.VARIABLES | op_types.PLACEHOLDERS:
            step.phases[name] = BACKWARD
    for name in reach(roots, arithmetic_before) | step.state:
        step.phases[name] = UPDATE
    _finish(step, nodes)
