"""Trace a training step on a graph that has none: its forward pass, a loss, the
gradients and the update.

Its variables are empty, so this takes no memory for weights, and runs nothing.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import field
from typing import Any

from tfgauge.base import tf_private
from tfgauge.base.errors import UserError, first_line, worded
from tfgauge.base.tensor_types import FREE
from tfgauge.graph import empty_variables, importing
from tfgauge.graph.job import GraphJob
from tfgauge.graph.training import compiled_with, forward, phases
from tfgauge.graph.training.compiled_with import Loss, Optimizer
from tfgauge.graph.training.forward import ForwardPass
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    declared_dtype,
    declared_shape,
)


def _variable_for(node: Node) -> Any:
    import tensorflow as tf

    shape = declared_shape(node)
    sizes = None
    if shape is not None:
        sizes = [None if size == FREE else size for size in shape]
    dtype = tf.as_dtype(declared_dtype(node))
    # As with a variable of Keras 3, only its path may have slashes.
    name = node.name.replace("/", "_")
    variable = tf_private.UninitializedVariable(
        shape=tf.TensorShape(sizes), dtype=dtype, name=name, trainable=True
    )
    variable.path = node.name
    read = variable.value

    def value() -> Any:
        """An optimizer may start a slot as a copy of its weight."""
        is_eager = tf.executing_eagerly()
        return tf.zeros(variable.shape, dtype) if is_eager else read()

    variable.value = value
    return variable


@dataclasses.dataclass
class TracedStep:
    variables: dict[str, Any]  # the model's, by their nodes' names
    optimizer: Optimizer
    slots: list[Any]  # the optimizer's variables
    function: Any = None  # a concrete function, which returns the loss
    graph: GraphDef = None  # of that function
    loss: Loss = field(default_factory=lambda: Loss({}))
    untrained: list[str] = field(default_factory=list)  # they get no gradient
    why_untrained: str = ""


class _Tracer:
    def __init__(
        self,
        job: GraphJob,
        forward_pass: ForwardPass,
        trainable: list[str],
    ) -> None:
        self.job = job
        self.forward_pass = forward_pass
        self.trainable = trainable
        variables = {
            name: _variable_for(node)
            for name, node in forward_pass.nodes.items()
            if node.op in op_types.VARIABLES
        }
        slots: list[Any] = []
        with empty_variables.without_allocating(slots):
            optimizer = compiled_with.choose_optimizer(
                job.asked.optimizer, job.model.fit
            )
        self.step = TracedStep(variables, optimizer, slots)
        self.handles: dict[str, Any] = {}  # in the graph that is being traced
        self.scored: list[Any] = []  # the outputs that the loss takes

    def _predictions(self, find: Callable[[str], Any]) -> dict[str, Any]:
        """The outputs from before their Identity ops: Keras's losses look for a
        Softmax op, and then take its logits."""
        found = {}
        for key, tensor in self.forward_pass.outputs.items():
            tensor = walk.origin(self.forward_pass.nodes, tensor, {"Identity"})
            found[key] = find(tensor)
        return found

    def _loss(self, predictions: dict[str, Any]) -> Any:
        import tensorflow as tf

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
        self.step.loss = loss
        if not loss.why_stand_in:
            self.scored = [outputs[key] for key in loss.terms]
        with tf.name_scope(phases.LOSS_SCOPE):
            return compiled_with.total(loss, outputs)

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
        optimizer = self.step.optimizer.keras_optimizer
        if hasattr(optimizer, "scale_loss"):
            with tf.name_scope(phases.LOSS_SCOPE):
                loss = optimizer.scale_loss(loss)
        try:
            gradients = tf.gradients(loss, weights, name=phases.BACKWARD_SCOPE)
        except (LookupError, NotImplementedError) as error:
            raise UserError(
                f"No gradient can be built: {forward.named_by(error)}."
            ) from None
        found = {}
        for name, gradient in zip(self.trainable, gradients, strict=True):
            if gradient is None:
                self.step.untrained.append(name)
            else:
                found[name] = gradient
        if not found:
            raise self._no_gradient()
        return found

    def _update(self, gradients: dict[str, Any]) -> None:
        import tensorflow as tf

        optimizer = self.step.optimizer.keras_optimizer
        weights = [self.step.variables[name] for name in gradients]
        values = list(gradients.values())
        if hasattr(optimizer, "build"):  # Keras 2's legacy ones have none
            with (
                tf.init_scope(),
                empty_variables.without_allocating(self.step.slots),
            ):
                optimizer.build(weights)
        with empty_variables.without_allocating(self.step.slots):
            optimizer.apply_gradients(list(zip(values, weights, strict=True)))

    def _step(self) -> Any:
        import tensorflow as tf

        graph = tf.compat.v1.get_default_graph()
        variables = self.step.variables
        with tf.name_scope("step.weights"):
            for name, variable in variables.items():
                self.handles[name] = graph.capture(variable.handle, "handle")
        source = self.forward_pass.graph
        find = importing.import_into(graph, source, self.handles)
        loss = self._loss(self._predictions(find))
        gradients = self._gradients(loss)
        with tf.name_scope(phases.UPDATE_SCOPE):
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


def trace(
    job: GraphJob, forward_pass: ForwardPass, trainable: list[str]
) -> TracedStep:
    try:
        return _Tracer(job, forward_pass, trainable).trace()
    except UserError:
        raise
    except Exception as error:  # gradient functions and Keras raise every kind
        raise UserError(
            f"No training step can be built: {first_line(error)}."
        ) from error
