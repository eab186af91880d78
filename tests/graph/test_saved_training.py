"""What --train reads from a TF2 SavedModel."""

import keras
import pytest
import tensorflow as tf

from support.builders import KERAS_3
from support.tools import result, totals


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
