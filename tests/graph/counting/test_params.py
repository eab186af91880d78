"""The forms of one model agree on its params and its layers."""

import keras
import numpy as np
import tensorflow as tf

from support.builders import (
    checkpoint,
    export,
    needs_keras_3,
    placeholder,
    saved_model_v1,
    v1,
    variable,
)
from support.tools import result, totals


def test_constant_weights_count_beside_variables():
    backbone = np.arange(12, dtype="float32").reshape(3, 4)
    path = checkpoint(
        lambda: placeholder([1, 3]) @ backbone @ variable("head", [4, 2])
    )
    found = totals(path)
    assert (found.params, found.trainable_params) == (12 + 8, 8)


@needs_keras_3
def test_weights_that_keras_bakes_in_count_in_their_layer():
    scaler = keras.layers.Normalization(name="scaler")
    scaler.adapt(np.arange(12.0).reshape(4, 3))
    model = keras.Sequential([keras.Input((3,)), scaler, keras.layers.Dense(2)])
    model.save("model.keras")
    found = result("model_prof", "model.keras")
    assert found["totals"]["params"] == model.count_params()
    assert [layer["params"] for layer in found["layers"]] == [3 + 3 + 1, 8]


def test_layers_go_from_input_to_output_timed_or_not():
    layers = [keras.layers.Dense(3, "relu", name=name) for name in "cab"]
    path = export(keras.Sequential([keras.Input((3,)), *layers]))
    for args in [], ["--steps", 1]:
        rows = result("model_prof", path, *args)["layers"]
        working = [row["name"][-1] for row in rows if row["params"]]
        assert working == ["c", "a", "b"]
        assert sum(row["output_bytes"] for row in rows) == 3 * 3 * 4


def test_outputs_that_leave_weights_unused_are_warned_of():
    def build():
        x = placeholder([1, 3])
        tf.matmul(x, variable("other_head", [3, 7]))
        return {"x": x}, x @ variable("head", [3, 2])

    (warning,) = result("model_prof", saved_model_v1(build))["warnings"]
    assert "other_head" in warning


def test_a_statistic_of_any_rank_is_a_param_and_a_cache_is_not():
    def build():
        h = placeholder([2, 3]) @ variable("w", [3, 4])
        mean = variable("m", [1, 4], trainable=False)
        cache = variable("c", [8, 4], trainable=False)
        writes = [
            mean.assign(0.9 * mean + 0.1 * tf.reduce_mean(h, 0, keepdims=True)),
            v1.scatter_update(cache, [0, 1], h),
        ]
        with tf.control_dependencies(writes):
            return tf.matmul(h - mean, cache, transpose_b=True)

    assert totals(checkpoint(build), "-o", "y").params == 3 * 4 + 4
