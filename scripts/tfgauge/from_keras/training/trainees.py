"""The compiled model whose train_step() is traced, and the labels that it gets.

A model that has its loss, or a step of its own, is traced as it is. The layers
of any other, such as those of a file, are put in a keras.Model for the purpose.
"""

import dataclasses
import importlib
from abc import ABC, abstractmethod
from typing import Any, cast

from tfgauge.core.backend import LeftOutLayer
from tfgauge.core.request import ParsedRequest
from tfgauge.from_keras import tracing, user_code
from tfgauge.from_keras.layers.blocks import (
    Block,
    Context,
    Recorder,
    trained_weights,
)
from tfgauge.from_keras.layers.keras_blocks import KerasBlock
from tfgauge.from_keras.tracing import Trace, without_autograph
from tfgauge.graph.job import FitSettings
from tfgauge.graph.training import compiled_with
from tfgauge.graph.training.compiled_with import Loss, Term
from tfgauge.readers.keras.network import Call

# How to make the labels of each output, by its key. With none, a batch is only
# the model's inputs.
LabelForm = dict[str, Term]

_MEANT_FOR_LABELS = Term("labels", compiled_with.squared_error)


def has_own_step(root: Block) -> bool:
    return isinstance(root, KerasBlock) and user_code.overrides(
        type(root.layer), *user_code.STEP_METHODS
    )


class Trainee(ABC):
    """`trace` is of a forward pass. A model such as a GAN has none."""

    model: Any

    def __init__(
        self,
        root: Block,
        trace: Trace | None,
        fit: FitSettings,
        asked: ParsedRequest,
    ) -> None:
        import tensorflow as tf

        self.root = root
        self.trace = trace
        self.fit = fit
        self.keras = importlib.import_module(fit.package)
        self.outputs = (
            tracing.keyed_outputs(root, trace.outputs) if trace else {}
        )
        floats = {
            key: output
            for key, output in self.outputs.items()
            if isinstance(output, tf.Tensor) and output.dtype.is_floating
        }
        self.loss = compiled_with.choose_losses(
            floats, fit, bool(asked.targets)
        )
        self.optimizer = compiled_with.choose_optimizer(asked.optimizer, fit)
        self._asked = asked.optimizer
        self.targets = asked.targets
        self.loss_description = self.loss.description

    def _compile(self, loss: Loss, metrics: Any = None) -> None:
        """With Keras's method, since the model's own may take anything."""
        terms = list(loss.terms.values())
        weights = [term.weight for term in terms]
        self.keras.Model.compile(
            self.model,
            optimizer=self.optimizer.keras_optimizer,
            loss=_lone([term.function for term in terms]),
            loss_weights=weights if set(weights) - {1} else None,
            metrics=metrics,
            jit_compile=False,
        )
        # Keras may have wrapped it, by a policy that is not the model's.
        self.model.optimizer = self.optimizer.keras_optimizer

    def _stored_metrics(self) -> Any:
        if not self.fit.metrics or self.loss.why_stand_in:
            return None
        count = len(self.outputs)
        return _lone(compiled_with.metrics_for(self.loss, self.fit, count))

    def in_place_of(self, optimizer: Any) -> Any:
        """One that was asked for replaces each that the step applies."""
        if self._asked is None or optimizer is self.optimizer.keras_optimizer:
            return optimizer
        chosen = compiled_with.choose_optimizer(self._asked, self.fit)
        return chosen.keras_optimizer

    def left_out(self) -> list[LeftOutLayer]:
        return [*self.loss.left_out, *self.optimizer.left_out]

    @abstractmethod
    def label_forms(self) -> list[LabelForm]:
        """The likeliest first."""

    @abstractmethod
    def inputs(self, call: Call, recorder: Recorder) -> Any:
        """As the step takes them."""

    @abstractmethod
    def nested(self, labels: dict[str, Any]) -> Any:
        """As the step takes them."""

    @abstractmethod
    def given_labels(self, labels: Any) -> Any:
        """Those of the user's batch, as the step takes them."""


def _lone(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items or None


class Wrapped(Trainee):
    """Its model returns those of the root's outputs that have a loss."""

    def __init__(
        self, root: Block, trace: Trace, fit: FitSettings, asked: ParsedRequest
    ) -> None:
        super().__init__(root, trace, fit, asked)
        self.model = self._model_class()(
            name="fit", dtype="float32", autocast=False
        )
        if (
            fit.optimizer is not None
            and not fit.loss
            and trace.has_added_losses
        ):
            self.loss = Loss({})
            self.loss_description = "those that its layers add"
        if self.loss.why_stand_in or not self.loss.terms:
            self.targets = ()
        self._compile(self.loss, self._stored_metrics())

    def _model_class(self) -> Any:
        import tensorflow as tf

        root = self.root

        @without_autograph
        def call(_: Any, inputs: Any, training: Any = None) -> Any:
            return self._call()

        def losses(_: Any) -> list[Any]:
            added = tracing.losses_added(root, self.context)
            return [tf.cast(loss, tf.float32) for loss in added]

        members = {
            "build": lambda _, input_shape: None,
            "call": call,
            "losses": property(losses),
            "trainable_variables": property(lambda _: trained_weights(root)),
            "trainable_weights": property(lambda _: trained_weights(root)),
        }
        return type("Wrapped", (self.keras.Model,), members)

    def _call(self) -> Any:
        context = self.context
        returned = context.recorder.call(
            self.root, lambda: self.root.call(self.call, context)
        )
        outputs = tracing.keyed_outputs(self.root, returned)
        return _lone([outputs[key] for key in self.loss.terms or outputs])

    def label_forms(self) -> list[LabelForm]:
        return [self.loss.terms]

    def inputs(self, call: Call, recorder: Recorder) -> Any:
        """The step gets one of them, from which it takes the batch size."""
        import tensorflow as tf

        self.call = call
        self.context = Context(recorder, training=True)
        return tf.nest.flatten([call.args, call.kwargs])[0]

    def nested(self, labels: dict[str, Any]) -> Any:
        return _lone(list(labels.values()))

    def given_labels(self, labels: Any) -> Any:
        import tensorflow as tf

        if not isinstance(labels, dict) or labels.keys() - self.outputs.keys():
            flat = tf.nest.flatten(labels)
            keys = self.loss.terms if len(flat) < len(self.outputs) else None
            labels = dict(zip(keys or self.outputs, flat, strict=False))
        return self.nested({key: labels[key] for key in self.loss.terms})


class AsItIs(Trainee):
    """This changes the model, so restoring.all_restored() must be around it."""

    def __init__(
        self,
        root: KerasBlock,
        trace: Trace | None,
        fit: FitSettings,
        asked: ParsedRequest,
    ) -> None:
        super().__init__(root, trace, fit, asked)
        self.model = root.layer
        self._uses_stand_in = False
        for method in reversed(user_code.STEP_METHODS[:2]):
            if user_code.overrides(type(self.model), method):
                self.loss_description = f"that of the model's own {method}()"
        if getattr(self.model, "optimizer", None) is None:
            self._compile(self._own_or_stand_in(), self._stored_metrics())
        elif self.optimizer.left_out:  # it has no copy, and so serves itself
            own = self.model.optimizer
            self.optimizer = compiled_with.Optimizer(own, compiled_with.OWN)
        self.model.optimizer = self.optimizer.keras_optimizer

    def _own_or_stand_in(self) -> Loss:
        """A step of the user's may never ask for the compiled loss."""
        if self.loss.terms and not self.loss.why_stand_in:
            return self.loss
        own = self.loss_description

        @without_autograph
        def stand_in(labels: Any, predictions: Any) -> Any:
            self._uses_stand_in = True
            self.loss_description = f"{own}, with {self.loss.description}"
            return compiled_with.squared_error(labels, predictions)

        return Loss({"": Term(compiled_with.STAND_IN, stand_in)})

    def left_out(self) -> list[LeftOutLayer]:
        if self.loss.why_stand_in and not self._uses_stand_in:
            return list(self.optimizer.left_out)
        return super().left_out()

    def label_forms(self) -> list[LabelForm]:
        """Only a trial tells what a step of the user's takes."""
        keys = list(self.outputs) or ["labels"]
        dense = dict.fromkeys(keys, _MEANT_FOR_LABELS)
        as_compiled = dense | self.loss.terms
        if not has_own_step(self.root):
            return [as_compiled]
        as_ids = dataclasses.replace(_MEANT_FOR_LABELS, takes_class_ids=True)
        forms = [{}, dense, dict.fromkeys(keys, as_ids)]
        if not self.outputs:  # so the shape of dense labels is unknown
            forms.remove(dense)
        has_own_loss = self.loss.terms and not self.loss.why_stand_in
        return [as_compiled, *forms] if has_own_loss else forms

    def inputs(self, call: Call, recorder: Recorder) -> Any:
        """Several make a tuple, since they may be a batch with its labels."""
        given = [*call.args, *call.kwargs.values()]
        if len(given) == 1 and not isinstance(given[0], list):
            return given[0]
        several = given[0] if len(given) == 1 else given
        return several if self.trace and len(given) == 1 else tuple(several)

    def nested(self, labels: dict[str, Any]) -> Any:
        import tensorflow as tf

        flat = list(labels.values())
        if self.trace is None:
            return _lone(flat)
        return tf.nest.pack_sequence_as(self.trace.outputs, flat)

    def given_labels(self, labels: Any) -> Any:
        return labels


def trainee_for(
    root: Block, trace: Trace | None, fit: FitSettings, asked: ParsedRequest
) -> Trainee:
    if trace is None or has_own_step(root):
        return AsItIs(cast(KerasBlock, root), trace, fit, asked)
    wrapped = Wrapped(root, trace, fit, asked)
    takes_one_argument = len(trace.specs.args) == 1 and not trace.specs.kwargs
    is_compiled = isinstance(root, KerasBlock) and getattr(
        root.layer, "loss", None
    )
    if is_compiled and takes_one_argument and not wrapped.loss.why_stand_in:
        return AsItIs(cast(KerasBlock, root), trace, fit, asked)
    return wrapped
