"""Trace a training step: the loss, its gradients and the update."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

from tfgauge.base import tf_private
from tfgauge.base.errors import UserError, first_line, worded
from tfgauge.base.tensor_types import FREE
from tfgauge.graph.job import GraphJob
from tfgauge.graph.planning.inline import BRANCHES
from tfgauge.graph.training import compiled_with, forward
from tfgauge.graph.training.compiled_with import Optimizer
from tfgauge.graph.training.forward import ForwardPass
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    declared_dtype,
    declared_shape,
)

# Variables that have a shape and take no memory, to trace a step with.


def _empty_variable(shape: Any, dtype: Any, name: str | None) -> Any:

    return tf_private.UninitializedVariable(
        shape=shape, dtype=dtype, name=name, trainable=True
    )


def for_node(node: Node) -> Any:
    import tensorflow as tf

    shape = declared_shape(node)
    sizes = None
    if shape is not None:
        sizes = [None if size == FREE else size for size in shape]
    dtype = tf.as_dtype(declared_dtype(node))
    # As with a variable of Keras 3, only its path may have slashes.
    name = node.name.replace("/", "_")
    variable = _empty_variable(tf.TensorShape(sizes), dtype, name)
    variable.path = node.name
    read = variable.value

    def value() -> Any:
        """An optimizer may start a slot as a copy of its weight."""
        is_eager = tf.executing_eagerly()
        return tf.zeros(variable.shape, dtype) if is_eager else read()

    variable.value = value
    return variable


def _new_slot(given: dict[str, Any]) -> Any:
    """An optimizer's scalars are real variables, and the others empty."""
    import tensorflow as tf

    value = given["initial_value"]
    name = given.get("name")
    dtype = given.get("dtype")
    shape = tf.TensorShape(given.get("shape"))
    with tf.init_scope():
        if not shape.rank or not dtype:
            value = value() if callable(value) else value
            value = tf.convert_to_tensor(value, dtype)
            shape = value.shape
            dtype = value.dtype
        if shape.rank:
            return _empty_variable(shape, tf.as_dtype(dtype), name)
        return tf_private.ResourceVariable(value, name=name)


@contextlib.contextmanager
def for_slots(made: list[Any]) -> Iterator[None]:
    """An optimizer's new variables go into `made`. This holds for the default
    graph, so a trace must enter it again."""
    import tensorflow as tf

    def create(_: Callable[..., Any], **given: Any) -> Any:
        made.append(_new_slot(given))
        return made[-1]

    with tf.variable_creator_scope(create):
        yield


# Trace one training step: forward pass, loss, gradients and update.
#
# Its variables are empty, so this takes no memory for weights, and runs
# nothing.


class Scopes(NamedTuple):
    """What the names of the step's own ops start with."""

    weights: str
    loss: str
    backward: str
    update: str


@dataclasses.dataclass
class TracedStep:
    scopes: Scopes
    variables: dict[str, Any]  # the model's, by their nodes' names
    optimizer: Optimizer
    slots: list[Any]  # the optimizer's variables
    function: Any = None  # a concrete function, which returns the loss
    graph: GraphDef = None  # of that function
    loss: str = ""  # as the report has it
    untrained: list[str] = field(default_factory=list)  # they get no gradient
    why_untrained: str = ""


def _free_scopes(forward_pass: ForwardPass, job: GraphJob) -> Scopes:
    """Scopes that the model does not use: a layer may be called `loss`."""
    names = [*forward_pass.nodes, *job.setup]
    names += [layer.name for layer in job.model.layers]
    taken = {name.partition("/")[0].lower() for name in names}
    scopes = []
    for scope in "weights", "loss", "gradients", "optimizer":
        while scope in taken:
            scope += "_"
        scopes.append(scope)
    return Scopes(*scopes)


class _Tracer:
    def __init__(
        self,
        job: GraphJob,
        forward_pass: ForwardPass,
        trainable: list[str],
        dense: bool,
    ) -> None:
        self.dense = dense  # whether sparse gradients are made dense
        self.has_sparse_gradient = False
        self.job = job
        self.forward_pass = forward_pass
        self.trainable = trainable
        variables = {
            name: for_node(node)
            for name, node in forward_pass.nodes.items()
            if node.op in op_types.VARIABLES
        }
        slots: list[Any] = []
        with for_slots(slots):
            optimizer = compiled_with.choose_optimizer(
                job.asked.optimizer, job.model.fit
            )
        self.step = TracedStep(
            _free_scopes(forward_pass, job), variables, optimizer, slots
        )
        self.handles: dict[str, Any] = {}  # in the graph that is being traced
        self.scored: list[Any] = []  # the outputs that the loss takes

    def _predictions(self, graph: Any) -> dict[str, Any]:
        """The outputs from before their Identity ops: Keras's losses look for a
        Softmax op, and then take its logits."""
        found = {}
        for key, tensor in self.forward_pass.outputs.items():
            tensor = walk.origin(self.forward_pass.nodes, tensor, {"Identity"})
            found[key] = forward.tensor_in(graph, tensor)
        return found

    def _loss(self, graph: Any) -> Any:
        import tensorflow as tf

        predictions = self._predictions(graph)
        outputs = {
            key: tensor
            for key, tensor in predictions.items()
            if tensor.dtype.is_floating
        }
        self.scored = list(predictions.values())
        if not outputs:
            raise self._no_gradient()
        with tf.init_scope():
            loss = compiled_with.choose_losses(outputs, self.job.model.fit)
        self.step.loss = loss.description
        added = [
            forward.tensor_in(graph, tensor)
            for tensor in forward.added_losses(self.job, self.forward_pass.flat)
        ]
        if not loss.why_stand_in:
            self.scored = [outputs[key] for key in loss.terms]
        with tf.name_scope(self.step.scopes.loss):
            return compiled_with.total(loss, outputs, added)

    def _no_gradient(self) -> UserError:
        weights = [self.handles[name] for name in self.trainable]
        reason = forward.describe(self.scored, weights)
        return UserError(
            f"No gradient can be built: {reason}.",
            worded("Choose an earlier output with {-o}."),
        )

    def _gradients(self, loss: Any) -> dict[str, Any]:
        import tensorflow as tf

        weights = [self.handles[name] for name in self.trainable]
        try:
            gradients = tf.gradients(
                loss, weights, name=self.step.scopes.backward
            )
        except (LookupError, NotImplementedError) as error:
            raise UserError(
                f"No gradient can be built: {forward.named_by(error)}."
            ) from None
        found = {}
        for name, gradient in zip(self.trainable, gradients, strict=True):
            if gradient is None:
                self.step.untrained.append(name)
                continue
            found[name] = gradient
            if isinstance(gradient, tf.IndexedSlices):
                self.has_sparse_gradient = True
        if not found:
            raise self._no_gradient()
        return found

    def _update(self, gradients: dict[str, Any]) -> None:
        import tensorflow as tf

        optimizer = self.step.optimizer.keras_optimizer
        weights = [self.step.variables[name] for name in gradients]
        values = list(gradients.values())
        if self.dense:
            values = [tf.convert_to_tensor(value) for value in values]
        if hasattr(optimizer, "build"):  # Keras 2's legacy ones have none
            with tf.init_scope(), for_slots(self.step.slots):
                optimizer.build(weights)
        with for_slots(self.step.slots):
            optimizer.apply_gradients(list(zip(values, weights, strict=True)))

    def _step(self) -> Any:
        import tensorflow as tf

        graph = tf.compat.v1.get_default_graph()
        variables = self.step.variables
        with tf.name_scope(self.step.scopes.weights):
            for name, variable in variables.items():
                self.handles[name] = graph.capture(variable.handle, "handle")
        forward.import_into(graph, self.forward_pass, self.handles)
        loss = self._loss(graph)
        gradients = self._gradients(loss)
        with tf.name_scope(self.step.scopes.update):
            self._update(gradients)
        return loss

    def trace(self) -> TracedStep:
        import tensorflow as tf

        step = self.step
        step.function = tf.function(
            self._step, autograph=False
        ).get_concrete_function()
        step.graph = step.function.graph.as_graph_def()
        if step.untrained:  # this adds ops, so it comes after that copy
            weights = [self.handles[name] for name in step.untrained]
            with step.function.graph.as_default():
                step.why_untrained = forward.describe(self.scored, weights)
        return step


def _update_branches(step: TracedStep) -> bool:
    return any(
        node.op in BRANCHES and node.name.startswith(step.scopes.update + "/")
        for node in step.graph.node
    )


def _trace(
    job: GraphJob, forward_pass: ForwardPass, trainable: list[str]
) -> TracedStep:
    """Some optimizers branch on the ids in a sparse gradient, which only a run
    could follow. Those get dense gradients, which cost at least as much."""
    tracer = _Tracer(job, forward_pass, trainable, dense=False)
    step = tracer.trace()
    if tracer.has_sparse_gradient and _update_branches(step):
        return _Tracer(job, forward_pass, trainable, dense=True).trace()
    return step


def trace(
    job: GraphJob, forward_pass: ForwardPass, trainable: list[str]
) -> TracedStep:
    try:
        return _trace(job, forward_pass, trainable)
    except UserError:
        raise
    except Exception as error:  # gradient functions and Keras raise every kind
        raise UserError(
            f"No training step can be built: {first_line(error)}."
        ) from error
