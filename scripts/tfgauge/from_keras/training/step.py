"""Trace a Keras model's train_step() into a GraphModel."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from tfgauge.base.errors import Message, UserError
from tfgauge.core.request import ParsedRequest
from tfgauge.from_keras import restoring, tracing, user_code
from tfgauge.from_keras.layers.blocks import Block, RecordedCall, Recorder
from tfgauge.from_keras.layers.keras_blocks import KerasBlock
from tfgauge.from_keras.tracing import Trace
from tfgauge.from_keras.training import trainees
from tfgauge.from_keras.training.observer import Observer, with_autograph
from tfgauge.from_keras.training.trainees import LabelForm, Trainee
from tfgauge.graph.job import FitSettings, GraphModel, KerasStep
from tfgauge.graph.training import compiled_with
from tfgauge.graph.training.compiled_with import Term
from tfgauge.readers.keras.network import Call
from tfgauge.readers.protos.nodes import by_name

_ON_STEPS = "It must be compiled as for fit(), and work without run_eagerly."
_MOST_LABELS = 4  # of a given batch; they repeat to fill one of any size


def _calls_of(root: Block, call: RecordedCall) -> Iterator[RecordedCall]:
    for inner in call.inner:
        if inner.layer is root or inner.layer is getattr(root, "layer", root):
            yield inner
        else:
            yield from _calls_of(root, inner)


class _Attempt:
    """One trace of a step, with one form of labels."""

    def __init__(
        self, trainee: Trainee, form: LabelForm, cleanup: contextlib.ExitStack
    ) -> None:
        self.trainee = trainee
        self.form = form
        self.observer = Observer(trainee.in_place_of, cleanup)
        self.predictions: dict[str, Any] = {}  # of the model's first call
        self.label_sizes: dict[str, Any] = {}  # a tensor for each output
        self.rewired: dict[str, str] = {}  # the new input of those tensors' ops

    def _random_labels(self, key: str, term: Term, first: Any) -> Any:
        """A size that is free is taken to be that of the first input."""
        import tensorflow as tf

        sizes = tf.shape(first)
        like = self.trainee.outputs.get(key)
        if like is None:  # the model cannot be called, so they are class ids
            return tf.zeros(sizes[:1], tf.int32)
        last = first.shape.rank - 1
        guess = [
            sizes[min(axis, last)] if size is None else size
            for axis, size in enumerate(like.shape)
        ]
        self.label_sizes[key] = tf.identity(tf.cast(guess, tf.int32))
        return compiled_with.random_labels(term, self.label_sizes[key], like)

    def _batch(self, call: Call, recorder: Recorder) -> Any:
        import tensorflow as tf

        trainee = self.trainee
        inputs = trainee.inputs(call, recorder)
        first = tf.nest.flatten(inputs)[0]

        def repeated(array: Any) -> Any:
            few = array[:_MOST_LABELS]
            return tf.gather(few, tf.range(tf.shape(first)[0]) % len(few))

        if trainee.targets:
            labels, *weights = tf.nest.map_structure(repeated, trainee.targets)
            return (inputs, trainee.given_labels(labels), *weights)
        labels = {
            key: self._random_labels(key, term, first)
            for key, term in self.form.items()
        }
        return (inputs, trainee.nested(labels)) if labels else inputs

    def _fit_labels_to_predictions(self) -> None:
        """Keras's usual step needs no labels until it has the predictions, so
        their sizes can come from those. A user's may need them sooner."""
        import tensorflow as tf

        is_usual = not trainees.has_own_step(self.trainee.root)
        for key in self.label_sizes.keys() & self.predictions.keys():
            predicted = self.predictions[key]
            if is_usual or not predicted.shape[1:].is_fully_defined():
                name = self.label_sizes[key].op.name
                self.rewired[name] = tf.shape(predicted).name

    def step(self, call: Call, recorder: Recorder) -> Any:
        """Returns the last loss that it differentiates."""
        import tensorflow as tf

        method = self.trainee.model.train_step
        with tf.name_scope("step.labels"):
            batch = self._batch(call, recorder)
        with self.observer.watching(recorder):
            logs = with_autograph(method)(batch)

        def is_here(tensor: Any) -> bool:
            return getattr(tensor, "graph", None) is recorder.graph

        for first in _calls_of(self.trainee.root, recorder.top):
            if all(map(is_here, first.outputs)):
                keys = self.trainee.outputs
                self.predictions = dict(zip(keys, first.outputs, strict=False))
                break
        with tf.name_scope("step.labels"):
            self._fit_labels_to_predictions()
        losses = [gradient.target for gradient in self.observer.gradients]
        *_, loss = [0.0, *filter(is_here, losses)]
        with tf.control_dependencies(
            list(filter(is_here, tf.nest.flatten(logs)))
        ):
            return {"loss": tf.identity(loss)}

    def trace(self, specs: Call, unallocated: bool) -> Trace:
        trainee = self.trainee
        with user_code.kept_apart():
            function, calls = tracing.record(
                trainee.root, specs, unallocated, self.step
            )
        variables = list(self.observer.variables)
        for optimizer in self.observer.applied.values():
            listed = optimizer.variables  # a method, in Keras 2's legacy ones
            variables += listed if isinstance(listed, list) else listed()
        return Trace(
            trainee.root, function, calls, True, specs, variables=variables
        )

    def _layer_nodes(self, trace: Trace, model: GraphModel) -> set[str]:
        ops = trace.function.graph.get_operations()
        found = {op.name for op in ops if op.type == "Placeholder"}
        for layer in model.layers[:-1]:  # the last is the model itself
            found.update(layer.nodes)
        for call in _calls_of(trace.root, trace.calls):
            found.update(ops[place].name for place in call.ops)
        return found

    def describe(self, trace: Trace, model: GraphModel) -> None:
        """Make the step the model's training signature."""
        trainee = self.trainee
        nodes = by_name(model.graph)
        for name, tensor in self.rewired.items():
            nodes[name].input[0] = tensor
        ((key, step),) = model.signatures.items()
        model.training_signature = step
        if self.predictions:
            outputs = {k: tensor.name for k, tensor in self.predictions.items()}
            model.signatures[key] = dataclasses.replace(step, outputs=outputs)

        applied = list(self.observer.applied.values())
        origin = trainee.optimizer.origin
        is_chosen = any(each is trainee.model.optimizer for each in applied)
        if not is_chosen and origin != compiled_with.AS_ASKED:
            origin = compiled_with.OWN
        model.keras_step = KerasStep(
            compiled_with.setup_of(trainee.loss_description, applied, origin),
            trainee.left_out(),
            self._layer_nodes(trace, model),
            self.observer.why_untrained(),
        )


def _roots_of(keras_model: Any) -> list[Any]:
    """A step may use an optimizer or a metric that is a global variable."""
    method = getattr(type(keras_model), "train_step", None)
    return [keras_model, getattr(method, "python_function", method)]


def _failure(root: Block, failures: dict[bool, Exception]) -> UserError:
    """`failures` has the first of each kind: with labels, and without."""
    for error in failures.values():
        if isinstance(error, UserError):
            return error
    causes = [tracing.cause_of(error) for error in failures.values()]
    if not trainees.has_own_step(root):
        return UserError(f"No training step can be built: {causes[0]}.")
    lines = [
        f"  {'With' if has_labels else 'Without'} labels: {cause}."
        for has_labels, cause in zip(failures, causes, strict=True)
    ]
    return UserError(
        "\n".join([f"The step of {root.spec.type} fails.", *lines]),
        Message(
            f"{_ON_STEPS} --dataset FILE.py:NAME gives it a real batch.",
            f"{_ON_STEPS} inputs can be a real batch (x, y), or a dataset.",
        ),
    )


def traced(
    root: Block,
    forward: Trace | None,
    calls: list[Call],
    fit: FitSettings,
    asked: ParsedRequest,
    unallocated: bool,
    assemble: Callable[[Trace], GraphModel],
) -> GraphModel:
    """The step on the first of `calls` that it takes. `forward` is the trace of
    a forward pass, if the model can be called."""
    roots = _roots_of(root.layer) if isinstance(root, KerasBlock) else []
    failures: dict[bool, Exception] = {}
    with restoring.all_restored(*roots):
        trainee = trainees.trainee_for(root, forward, fit, asked)
        forms = [{}] if trainee.targets else trainee.label_forms()
        for specs, form in itertools.product(calls, forms):
            with contextlib.ExitStack() as cleanup:
                roots = _roots_of(trainee.model)
                cleanup.enter_context(restoring.all_restored(*roots))
                attempt = _Attempt(trainee, form, cleanup)
                try:
                    trace = attempt.trace(specs, unallocated)
                except Exception as error:  # the user's code may raise any kind
                    failures.setdefault(bool(form or trainee.targets), error)
                    continue
                model = assemble(trace)
                attempt.describe(trace, model)
                return model
    raise _failure(root, failures)
