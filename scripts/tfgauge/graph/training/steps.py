"""Make a job's training step: the one that its graph has, or else a new one."""

import dataclasses
import functools
from typing import Any, TypeVar

from tfgauge.base.errors import UserError, name_a_few, worded
from tfgauge.base.tensor_types import Array, is_float
from tfgauge.core.backend import TrainingSetup
from tfgauge.graph import graph_files, live_graphs
from tfgauge.graph.counting import params
from tfgauge.graph.job import GraphJob, ReadWeight, Step
from tfgauge.graph.planning import inline
from tfgauge.graph.planning.inline import CallPath, FlatGraph
from tfgauge.graph.training import forward, phases, tracing
from tfgauge.graph.training.forward import ForwardPass
from tfgauge.graph.training.tracing import TracedStep
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    by_name,
    functions_of,
    make_constant,
    make_node,
)

J = TypeVar("J", bound=GraphJob)

_AS_SAVED = "as the model was saved, which is usually for inference"
_AS_WRITTEN = "as the function has them: it takes no `training`"


def _zeros(variable: Any) -> Array:
    import numpy as np

    return np.zeros(variable.shape, variable.dtype.as_numpy_dtype)


class _Captures:
    """Puts nodes in the place of all that the traced step has captured."""

    def __init__(self, job: GraphJob, traced: TracedStep) -> None:
        self.traced = traced
        self.graph = traced.graph
        self.state: dict[str, ReadWeight] = {}  # the optimizer's variables
        self.variables = {
            id(variable.handle): variable
            for variable in [*traced.function.graph.variables, *traced.slots]
        }
        # A custom gradient may read the live model's own variable.
        self.weight_names = {
            id(handle): name for name, handle in job.model.handles.items()
        }
        for name, variable in traced.variables.items():
            self.weight_names[id(variable.handle)] = name

    def _optimizer_variable(self, variable: Any) -> Node:
        known = live_graphs.known_weight(variable)
        own_name = variable.name.partition(":")[0].rpartition("/")[2]
        known.name = f"{self.traced.scopes.update}/state/{own_name}"
        while known.name in self.state:
            known.name += "_"
        if variable.shape.rank:  # a slot, which is an empty variable
            self.state[known.name] = functools.partial(_zeros, variable)
        else:
            self.state[known.name] = variable.numpy
        return known.node()

    def _node_for(
        self, name: str, tensor: Any, forward_pass: ForwardPass
    ) -> Node:
        if weight := self.weight_names.get(id(tensor)):
            return forward_pass.flat.nodes[weight]
        if id(tensor) in self.variables:
            return self._optimizer_variable(self.variables[id(tensor)])
        if hasattr(tensor, "numpy"):
            return make_constant(name, tensor.numpy(), tensor.dtype)
        # A custom gradient takes this from the graph that it was traced in.
        source = forward_pass.flat.moved.get(tensor.name, tensor.name)
        dtype = {"type": tensor.dtype.as_datatype_enum}
        return make_node(name, "Identity", [source], T=dtype)

    def bind(self, forward_pass: ForwardPass) -> None:
        new_names = {}
        added = {}
        for tensor, placeholder in self.traced.function.graph.captures:
            name = placeholder.op.name
            node = self._node_for(name, tensor, forward_pass)
            new_names[name] = node.name
            new_names["^" + name] = "^" + node.name
            added[node.name] = node
        kept = [n for n in self.graph.node if n.name not in new_names]
        for node in kept:
            node.input[:] = [new_names.get(t, t) for t in node.input]
        bound = type(self.graph)(node=[*added.values(), *kept])
        del self.graph.node[:]
        self.graph.node.extend(bound.node)


def _trainable_weights(job: GraphJob, forward_pass: ForwardPass) -> list[str]:
    names = [
        name
        for name, param in params.find_params(job).items()
        if param.trainable
        and is_float(param.dtype)
        and name in forward_pass.nodes
        and forward_pass.nodes[name].op in op_types.VARIABLES
    ]
    if not names:
        raise UserError(
            f"{job.model.path} has nothing to train: its outputs depend on no "
            "trainable variable."
        )
    return names


def _call_paths(first: FlatGraph, second: FlatGraph) -> dict[str, CallPath]:
    """Those of two rounds of inlining, as one."""
    paths = dict(first.call_paths)
    for name, (caller, *rest) in second.call_paths.items():
        paths[name] = (*first.call_paths.get(caller, (caller,)), *rest)
    return paths


def _moved_tensors(first: FlatGraph, second: FlatGraph) -> dict[str, str]:
    """The new name of each tensor, after two rounds of inlining."""
    moved = {
        old: second.moved.get(new, new) for old, new in first.moved.items()
    }
    return moved | second.moved


def _warnings(
    job: GraphJob, forward_pass: ForwardPass, traced: TracedStep
) -> list[str]:
    warnings = []
    if traced.untrained:
        warnings.append(
            f"No gradient reaches {name_a_few(traced.untrained, 3)}: "
            f"{traced.why_untrained}."
        )
    if forward_pass.lost_gradients:
        warnings.append(
            "The step has the plain gradient in place of the custom one of "
            f"{name_a_few(forward_pass.lost_gradients, 3)}."
        )
    if job.model.fit.own_method:
        warnings.append(
            f"The model has its own {job.model.fit.own_method}(), which is not "
            "followed. This step is one forward pass, a loss and its gradients."
        )
    if job.uses_xla:
        warnings.append("The model asks for XLA; this step is without it.")
    return warnings


def _mode(job: GraphJob) -> str:
    """How dropout and batch norm behave; empty if they are in training mode."""
    model = job.model
    if model.in_training_mode or job.signature is model.training_signature:
        return ""
    if any(feed.is_training_switch for feed in job.feeds):
        return ""
    return _AS_WRITTEN if model.handles else _AS_SAVED


def _build(job: J) -> J:
    forward_pass = forward.of_job(job)
    trainable = _trainable_weights(job, forward_pass)
    traced = tracing.trace(job, forward_pass, trainable)
    graph = traced.graph
    graph_files.unpin(graph)
    binder = _Captures(job, traced)
    binder.bind(forward_pass)
    graph.library.function.extend(  # for the ops that fill tables
        functions_of(job.setup.values(), job.model.graph)
    )

    flat = inline.flatten(graph, by_name(graph))
    (loss,) = traced.function.outputs
    fetches = [loss.op.name]
    nodes = walk.prune(flat.nodes, fetches)
    setup = TrainingSetup(traced.loss, traced.optimizer.description, _mode(job))
    step = Step(setup, forward=job)
    step.state = set(binder.state)
    of_outputs = walk.prune(forward_pass.nodes, forward_pass.outputs.values())
    step.loss_nodes = (forward_pass.nodes.keys() & nodes) - of_outputs.keys()
    phases.by_scopes(step, nodes, traced.scopes, fetches[0])
    return dataclasses.replace(
        job,
        model=dataclasses.replace(job.model, graph=graph),
        nodes=nodes,
        fetches=fetches,
        call_paths=_call_paths(forward_pass.flat, flat),
        moved=_moved_tensors(forward_pass.flat, flat),
        weights=job.weights | binder.state,
        uses_xla=False,
        warnings=job.warnings + _warnings(job, forward_pass, traced),
        step=step,
    )


def _own(job: J, updates: list[Node]) -> J:
    if job.asked.optimizer is not None:
        raise UserError(
            worded(
                "This graph has its own train op, so {--optimizer} cannot "
                "apply."
            )
        )
    kinds = dict.fromkeys(node.op for node in updates)
    optimizer = f"the graph's own ({name_a_few(kinds, 3)})"
    step = Step(TrainingSetup("the graph's own", optimizer, mode=""))
    phases.by_structure(step, job, updates)
    return dataclasses.replace(job, step=step)


def training_step(job: J) -> J:
    """A job that trains on the inputs of this one."""
    if updates := phases.weight_updates(job):
        return _own(job, updates)
    return _build(job)
