"""The private names of TensorFlow and Keras are there, and in one place."""

import re

import keras
import numpy as np
import pytest

from support.tools import ROOT
from tfgauge.base import tf_private
from tfgauge.base.errors import UserError
from tfgauge.from_keras import keras_private


@pytest.mark.parametrize("name", tf_private.PLACES)
def test_tensorflow_has_it(name):
    assert callable(getattr(tf_private, name))


def test_a_missing_name_is_an_error(monkeypatch):
    monkeypatch.setitem(tf_private.PLACES, "gone", "framework.ops:gone")
    with pytest.raises(UserError, match="lacks framework.ops.gone"):
        _ = tf_private.gone
    with pytest.raises(UserError, match="has no _flatten_layers"):
        keras_private.all_layers(object())


def test_keras_has_them():
    inputs = {
        "a": keras.Input((3,), name="a"),
        "b": keras.Input((3,), name="b"),
    }
    norm = keras.layers.BatchNormalization(dtype="mixed_float16")
    inner = keras.Sequential([norm])
    model = keras.Model(inputs, inner(inputs["a"] + inputs["b"]))
    model.compile("sgd", "mse", loss_weights=[0.5])

    assert norm in keras_private.all_layers(model)
    assert norm not in keras_private.layers_inside(model)
    assert len(keras_private.operations_of(model)) == 4  # with the addition
    assert len(keras_private.own_variables(norm)) == 4
    assert keras_private.own_variables(inner) == []
    gamma = keras_private.inner_variable(norm.gamma)
    assert type(gamma) is tf_private.ResourceVariable
    assert keras_private.nested_inputs(model).keys() == {"a", "b"}
    assert keras_private.loss_weights(model) == [0.5]
    with keras_private.keeping_losses([model]):
        masked = keras.layers.Masking()(np.array([[[0.0], [1.0]]]))
    assert keras_private.mask_of(masked).numpy().tolist() == [[False, True]]
    if hasattr(keras, "ops"):
        assert keras_private.ops_module("numpy").Add


def test_no_other_file_uses_one():
    private = re.compile(
        r"tensorflow\.python\.|keras\.src\.|(layer|model)\._[a-z]"
    )
    for path in (ROOT / "scripts").rglob("*.py"):
        if not path.name.endswith("_private.py"):
            assert not private.search(path.read_text()), path
