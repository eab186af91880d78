"""Which phase of a training step each op is in, and which op it works for."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfgauge.count import op_lists, params
from tfgauge.graph import outputs
from tfgauge.graph.data_flow import Flow
from tfgauge.graph.job import BACKWARD, UPDATE, Job, Step
from tfgauge.graph.stages import Stages
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Node, Nodes, data_inputs
from tfgauge.training.tracing import Scopes

# TensorFlow puts the gradient of an op NAME in the scope gradients/NAME_grad.
_GRADIENT_SCOPE = re.compile(r"(?:^|/)gradients_*\d*/")
_GRADIENT_END = re.compile(r"_grad(?:_\d+)?(?=/|$)")


def _sources(node: Node) -> list[str]:
    return [node_of(tensor) for tensor in node.input]


# The forward op behind each op of the backward pass and the update.


def _forward_scopes(names: Iterable[str]) -> dict[str, str]:
    """A forward op for each name and each scope: a loop is only a scope."""
    names = list(names)
    found = {name: name for name in names}
    for name in names:
        scope = name
        while (scope := scope.rpartition("/")[0]) and scope not in found:
            found[scope] = name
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


def _find_origins(step: Step, nodes: Nodes) -> None:
    """An op that is named after none, such as the sum of two gradients, goes
    with the ops that take its result, and an update with its gradient."""
    forward = _forward_scopes(n for n in nodes if n not in step.phases)
    order = [n for n in control_flow.in_order(nodes) if n.name in step.phases]
    origins = step.origins
    for node in order:
        if origin := _named_origin(node.name, forward):
            origins[node.name] = origin

    def hand_back(phase: str) -> None:
        for node in reversed(order):
            if node.name in origins and step.phases[node.name] == phase:
                for source in map(node_of, data_inputs(node)):
                    if source in step.phases:
                        origins.setdefault(source, origins[node.name])

    hand_back(BACKWARD)
    for node in order:
        known = [source for source in _sources(node) if source in origins]
        if known and node.op != "NoOp":
            origins.setdefault(node.name, origins[known[0]])
    hand_back(UPDATE)


# In a step that was built here.


def by_scopes(step: Step, nodes: Nodes, scopes: Scopes, result: str) -> None:
    for name in nodes:
        scope = name.partition("/")[0]
        if scope == scopes.backward:
            step.phases[name] = BACKWARD
        elif scope == scopes.update:
            step.phases[name] = UPDATE
        elif scope == scopes.loss:
            step.loss_nodes.add(name)
    # The result waits for every update, through NoOps.
    for name in walk.reach(
        [result], lambda n: [s for s in _sources(nodes[n]) if nodes[s].op == "NoOp"]
    ):
        if name == result or not step.phases.keys().isdisjoint(_sources(nodes[name])):
            step.phases[name] = UPDATE
    _find_origins(step, nodes)


# In a graph that came with its train op.


def weight_updates(job: Job) -> list[Node]:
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


def _optimizer_state(job: Job, chores: set[str], weights: Iterable[str]) -> set[str]:
    """The variables that are no weights, and that only chores use."""
    users = walk.find_users(job.nodes)
    reads = op_types.IDENTITIES | {"ReadVariableOp"}
    return {
        name
        for name, node in job.nodes.items()
        if node.op in op_types.VARIABLES
        and all(
            use.node.name in chores for use in walk.final_uses(users, name, reads)
        )
    } - set(weights)


def by_structure(step: Step, job: Job, updates: list[Node]) -> None:
    """The update is each write to a weight or to the optimizer's state, with the
    elementwise ops that lead to it. The backward pass is what those need of
    all that is neither the model nor its loss."""
    nodes = job.nodes
    chores = Stages(Flow(nodes), outputs.housekeeping(nodes)).chores
    weights = params.find_params(job)
    step.state = _optimizer_state(job, chores, weights)
    writes = walk.variable_writes(nodes)
    roots = [node.name for node in updates]
    roots += [op.name for name in step.state for op in writes.get(name, [])]

    def chores_before(name: str) -> list[str]:
        return [source for source in _sources(nodes[name]) if source in chores]

    def arithmetic_before(name: str) -> list[str]:
        return [
            source
            for source in map(node_of, data_inputs(nodes[name]))
            if source in chores
            and nodes[source].op in op_lists.ELEMENTWISE
            and not _named_in(source)
        ]

    of_statistics = {
        op.name
        for name, param in weights.items()
        if not param.trainable
        for op in writes.get(name, [])
    }
    for name in walk.reach(roots, chores_before) - of_statistics - weights.keys():
        if nodes[name].op not in op_types.VARIABLES | op_types.PLACEHOLDERS:
            step.phases[name] = BACKWARD
    for name in walk.reach(roots, arithmetic_before) | step.state:
        step.phases[name] = UPDATE
    _find_origins(step, nodes)
