"""Run a model as most people do: loaded by Keras itself, and called through
predict() or eagerly."""

import re
from collections.abc import Mapping
from typing import Any

from tfgauge.base.errors import UserError, first_line, worded
from tfgauge.base.tensor_types import Array
from tfgauge.core.request import ParsedRequest
from tfgauge.core.timing import Runnable
from tfgauge.from_keras import objects, tracing, user_code
from tfgauge.from_keras.layers import keras_blocks
from tfgauge.graph.job import GraphJob
from tfgauge.readers import locate_graph


def check_may_load(job: GraphJob) -> None:
    """Keras's loader may run only on a file that ours has understood whole."""
    model = job.model
    if model.why_not_for_keras is None:
        raise UserError("It is not a Keras model.")
    if hidden := [layer.name for layer in model.layers if layer.left_out]:
        raise UserError(f"The code of {hidden[0]} cannot be seen.")
    if model.why_not_for_keras:
        raise UserError(model.why_not_for_keras)
    if job.asked.what_ifs:
        raise UserError(f"Keras loads it without {min(job.asked.what_ifs)}.")
    if job.made_up_weights:
        raise UserError("Its weights are missing.")
    if not job.is_whole:
        raise UserError(
            worded("Keras runs all of a model, whatever {-o} says.")
        )


def _load(asked: ParsedRequest) -> Any:
    import keras

    code = user_code.load(asked.imports, asked.allow_code)
    try:
        if locate_graph.names_an_object(asked.path):
            model = objects.named_model(asked.path, code, has_inputs=True)
        else:
            with user_code.kept_apart():
                model = keras.models.load_model(
                    asked.path,
                    code.custom_objects(),
                    compile=False,
                    safe_mode=not asked.allow_code,
                )
        if asked.weights:
            model.load_weights(asked.weights)
    except Exception as error:  # Keras raises every kind
        why = re.split(r"\. |: \{", first_line(error))[0]
        raise UserError(f"Keras itself cannot load it: {why}.") from None
    return model


class KerasRunner(Runnable):
    """Its inputs are asked.examples, in the model's order."""

    def __init__(self, asked: ParsedRequest, predicts: bool) -> None:
        self._model = _load(asked)
        self._predicts = predicts
        self._inputs = {each.name: each.value for each in asked.examples}
        self._timed = self._nested(self._inputs)

    def _nested(self, inputs: Mapping[str, Any]) -> Any:
        import tensorflow as tf

        flat = [inputs[name] for name in self._inputs]
        if tf.nest.is_nested(declared := getattr(self._model, "input", None)):
            return tf.nest.pack_sequence_as(declared, flat)
        return flat[0] if len(flat) == 1 else flat

    def _call(self, inputs: Any) -> Any:
        import numpy as np
        import tensorflow as tf

        if self._predicts:
            size = len(tf.nest.flatten(inputs)[0])
            return self._model.predict(inputs, batch_size=size, verbose=0)
        outputs = self._model(inputs, training=False)
        return tf.nest.map_structure(np.asarray, outputs)

    def run(self) -> list[Any]:
        return [self._call(self._timed)]

    def answer(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = self._call(self._nested(inputs))
        return tracing.keyed_outputs(
            keras_blocks.of_layer(self._model), outputs
        )

    def for_another_client(self) -> "KerasRunner":
        return self

    def close(self) -> None:
        """A model is freed with its last reference."""
