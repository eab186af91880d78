"""Make a job's training step: Keras's, the one that its graph has, or else one
that is built on its outputs."""

import dataclasses
import functools
from collections.abc import Container
from typing import Any, TypeVar

from tfgauge.base.errors import UserError, name_a_few, worded
from tfgauge.base.tensor_types import Array, is_float
from tfgauge.core import description
from tfgauge.core.backend import TrainingSetup
from tfgauge.graph import empty_variables, graph_files, live_graphs
from tfgauge.graph.counting import params
from tfgauge.graph.counting.params import Param
from tfgauge.graph.job import GraphJob, KerasStep, ReadWeight, Step
from tfgauge.graph.planning import inline
from tfgauge.graph.planning.inline import CallPath, FlatGraph
from tfgauge.graph.training import (
    branches,
    compiled_with,
    forward,
    phases,
    tracing,
)
from tfgauge.graph.training.forward import ForwardPass
from tfgauge.graph.training.tracing import TracedStep
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    by_name,
    data_inputs,
    functions_of,
    make_constant,
    make_node,
    node_of,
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
        known.name = f"{phases.UPDATE_SCOPE}/state/{own_name}"
        while known.name in self.state:
            known.name += "_"
        if empty_variables.is_unallocated(variable):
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
            "trainable variable.",
            *description.stand_in_advice(job, job.model.import_hint),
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


def _warnings(forward_pass: ForwardPass, traced: TracedStep) -> list[str]:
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
    return warnings


def _mode(job: GraphJob) -> str:
    """How dropout and batch norm behave; empty if they are in training mode."""
    model = job.model
    if model.in_training_mode or job.signature is model.training_signature:
        return ""
    if any(feed.is_training_switch for feed in job.feeds):
        return ""
    return _AS_WRITTEN if model.handles else _AS_SAVED


def _finished(
    job: J, step: Step, weights: dict[str, Param], of_layers: set[str]
) -> J:
    """The job has the nodes of a step that was traced here."""
    trained = {name for name, weight in weights.items() if weight.trainable}
    nodes = branches.updating(job.nodes, trained)
    phases.by_scopes(step, nodes, weights, of_layers)
    warnings = list(job.warnings)
    if job.uses_xla:
        warnings.append("The model asks for XLA; this step is without it.")
    advice = job.model.import_hint or worded(
        "{--import FILE.py} loads your own classes and functions."
    )
    for part in step.left_out:
        warnings.append(
            worded(
                "The step is partial: {reason}. {advice}",
                reason=part.reason,
                advice=advice,
            )
        )
    return dataclasses.replace(
        job, nodes=nodes, uses_xla=False, warnings=warnings, step=step
    )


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
    optimizer = traced.optimizer
    setup = compiled_with.setup_of(
        traced.loss.description,
        [optimizer.keras_optimizer],
        optimizer.origin,
        _mode(job),
    )
    step = Step(setup, job, [*traced.loss.left_out, *optimizer.left_out])
    built = dataclasses.replace(
        job,
        model=dataclasses.replace(job.model, graph=graph),
        nodes=walk.prune(flat.nodes, fetches),
        fetches=fetches,
        call_paths=_call_paths(forward_pass.flat, flat),
        moved=_moved_tensors(forward_pass.flat, flat),
        weights=job.weights | binder.state,
        warnings=job.warnings + _warnings(forward_pass, traced),
    )
    of_model = _made_by(forward_pass.nodes, flat)
    return _finished(built, step, params.find_params(job), of_model)


def _made_by(callers: Container[str], flat: FlatGraph | GraphJob) -> set[str]:
    """Those nodes, and all that inlining has made of them."""
    found = {
        node_of(new)
        for old, new in flat.moved.items()
        if node_of(old) in callers
    }
    for name in flat.nodes:
        scope, *_ = flat.call_paths.get(name) or [name]
        while scope and scope not in callers:
            scope = scope.rpartition("/")[0]
        if scope:
            found.add(name)
    return found


def _origins_of_calls(job: GraphJob, of_layers: set[str]) -> dict[str, str]:
    """A function's gradient is a call too, which has no name to go by. But it
    takes what the forward call has kept for it."""
    inside = {path[0]: name for name, path in job.call_paths.items()}
    calls = {n.name: n for n in job.model.graph.node if n.op in inline.CALLS}
    forward_calls = calls.keys() & of_layers & inside.keys()
    origin_of = {
        name: inside[source]
        for name in calls.keys() - of_layers
        for source in map(node_of, data_inputs(calls[name]))
        if source in forward_calls and phases.BACKWARD_SCOPE in name
    }
    return {
        name: origin_of[path[0]]
        for name, path in job.call_paths.items()
        if path[0] in origin_of
    }


def _of_keras(job: J, traced: KerasStep) -> J:
    step = Step(traced.setup, left_out=traced.left_out)
    step.origins = _origins_of_calls(job, traced.layer_nodes)
    of_layers = _made_by(traced.layer_nodes, job)
    (forward_pass,) = job.model.signatures.values()
    job = dataclasses.replace(
        job,
        outputs=list(forward_pass.outputs),
        warnings=job.warnings + list(filter(None, [traced.untrained])),
    )
    return _finished(job, step, params.find_params(job), of_layers)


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
    keras_step = job.model.keras_step
    if keras_step and not job.asked.outputs:
        return _of_keras(job, keras_step)
    if updates := phases.weight_updates(job):
        return _own(job, updates)
    return _build(job)
