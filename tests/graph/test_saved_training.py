"""What --train reads from a TF2 SavedModel."""

import keras
import pytest
import tensorflow as tf

from support.builders import KERAS_3
from support.tools import result, run, totals


def test_a_call_that_was_saved_as_a_concrete_function():
    module = tf.Module()
    module.w = tf.Variable(tf.ones([3, 5]))
    function = tf.function(lambda x: x @ module.w)
    module.__call__ = function.get_concrete_function(tf.TensorSpec([None, 3]))
    tf.saved_model.save(module, "saved", signatures=module.__call__)
    # The product, and the gradient of its weights.
    assert totals("saved", "--train").macs == 2 * 3 * 5


@pytest.mark.skipif(KERAS_3, reason="only Keras 2 saves its losses there")
def test_a_list_of_losses_for_a_dictionary_of_outputs():
    x = keras.Input((3,))
    outputs = {
        "size": keras.layers.Dense(2)(x),
        "angle": keras.layers.Dense(5)(x),
    }
    model = keras.Model(x, outputs)
    model.compile("sgd", ["mae", "mse"])
    model.save("saved")
    found = result("model_prof", "saved", "--train")
    assert found["training"]["loss"].startswith("mae, mse")
    assert found["totals"]["macs"] == 2 * 3 * (2 + 5)


def test_an_export_with_numbered_scopes_and_copies_of_its_weights():
    """As Keras 3.10 writes one: its layer `dense` runs in `dense_1`."""
    names = "dense", "dense_1"
    kernels, copies = (
        [tf.Variable(tf.ones([4, 4]), name=f"{name}/kernel") for name in names]
        for _ in range(2)
    )

    def serve(x):
        for scope, kernel in zip(
            ["dense_1", "dense_1_2"], kernels, strict=True
        ):
            with tf.name_scope(f"net_1/{scope}"):
                x = x @ kernel
        return x

    root = tf.train.Checkpoint(
        variables=kernels, trainable_variables=kernels, _all_variables=copies
    )
    root.serve = tf.function(serve, input_signature=[tf.TensorSpec([1, 4])])
    tf.saved_model.save(root, "saved", root.serve)
    rows = result("model_prof", "saved")["layers"]
    assert [row["name"] for row in rows] == ["net/dense", "net/dense_1"]
    assert result("checkpoint_sizes", "saved")["inference_bytes"] == 2 * 64
    assert "stored twice" in run("checkpoint_sizes", "saved").out
