"""profile_model() on each kind of model and of input."""

import html
import json
import logging
import os
import random
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as kl

from model_prof import profile_model
from support.builders import checkpoint, dense, graph_file, placeholder
from support.networks import stack
from support.tools import result
from tfgauge.errors import UserError
from tfgauge.graph.running.session import Runner

# Each of these is [?, 3] x [3, 5] + [5].


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = kl.Dense(5)

    def call(self, x):
        return self.dense(x)


class Module(tf.Module):
    def __init__(self):
        self.w = tf.Variable(tf.ones([3, 5]))
        self.b = tf.Variable(tf.ones([5]))

    def __call__(self, x):
        return x @ self.w + self.b


class LazyModule(tf.Module):
    built = False

    def __call__(self, x):
        if not self.built:
            self.w = tf.Variable(tf.ones([x.shape[-1], 5]))
            self.b = tf.Variable(tf.ones([5]))
            self.built = True
        return x @ self.w + self.b


def closure():
    layer = kl.Dense(5)
    return lambda x: layer(x)


def concrete():
    module = Module()
    function = tf.function(module).get_concrete_function(
        tf.TensorSpec([None, 3])
    )
    function.module = module  # which keeps its variables alive
    return function


MODELS = {
    "functional": lambda: stack((3,), kl.Dense(5)),
    "not built": lambda: keras.Sequential([kl.Dense(5)]),
    "subclassed": Subclassed,
    "layer": lambda: kl.Dense(5),
    "module": Module,
    "lazy module": LazyModule,
    "method": lambda: Module().__call__,
    "tf.function": lambda: tf.function(Module()),
    "concrete": concrete,
    "closure": closure,
    "path": lambda: checkpoint(dense),
}


@pytest.mark.parametrize("kind", MODELS)
def test_each_kind_of_model(kind, monkeypatch):
    model = MODELS[kind]()
    monkeypatch.delattr(Runner, "__init__")  # nothing runs
    profile = profile_model(model, (4, 3))
    assert (profile.macs, profile.flops) == (60, 140)
    assert (profile.params, profile.trainable_params) == (20, 20)
    assert not profile.partial and profile.latency_ms is None


@pytest.mark.parametrize("kind", MODELS)
def test_each_kind_of_model_trains(kind):
    step = profile_model(MODELS[kind](), (4, 3), train=True, steps=1)
    assert step.macs == 120 and step.latency_ms > 0


@pytest.mark.parametrize("kind", ["functional", "subclassed", "module", "path"])
@pytest.mark.parametrize(
    "inputs",
    [
        [4, 3],
        [(4, 3)],
        tf.TensorShape([4, 3]),
        tf.TensorSpec([4, 3]),
        np.ones((4, 3)),
        [tf.ones((4, 3))],
    ],
)
def test_each_kind_of_input(kind, inputs):
    assert profile_model(MODELS[kind](), inputs).macs == 60


def test_inputs_that_the_model_declares():
    signature = [tf.TensorSpec([None, 3])]
    for model in (
        stack((3,), kl.Dense(5)),
        tf.function(Module(), input_signature=signature),
    ):
        assert profile_model(model).macs == 15
        assert profile_model(model, batch_size=4).macs == 60


def test_several_inputs_in_order_or_by_name():
    def product(left, right):
        return left @ right

    left, right = keras.Input((3,), name="l"), keras.Input((7,), name="r")
    model = keras.Model([right, left], [kl.Dense(2)(left), kl.Dense(5)(right)])
    assert profile_model(product, [(2, 3), (3, 5)]).macs == 30
    assert profile_model(product, {"right": (3, 5), "left": (2, 3)}).macs == 30
    assert profile_model(model, [(2, 7), (2, 3)]).macs == 12 + 70
    assert profile_model(model, {"l": (2, 3), "r": (2, 7)}).macs == 12 + 70


class TwoTowers(tf.Module):
    def __init__(self):
        self.wide = tf.Variable(tf.ones([8, 100]))
        self.narrow = tf.Variable(tf.ones([8, 1]))

    @tf.function(input_signature=[tf.TensorSpec([None, 8])] * 2)
    def __call__(self, query, document):
        return query @ self.wide, document @ self.narrow


def test_a_list_goes_to_a_saved_model_in_the_order_of_its_function():
    module = TwoTowers()
    tf.saved_model.save(module, "saved")
    loaded = tf.saved_model.load("saved")
    for model in module, "saved", loaded:
        assert profile_model(model, [(10, 8), (3, 8)]).macs == 8000 + 24
    signature = loaded.signatures["serving_default"]
    with pytest.raises(UserError, match="dictionary: document, query"):
        profile_model(signature, [(10, 8), (3, 8)])


def test_a_function_sees_the_batch_size_that_was_given():
    w = tf.Variable(tf.ones([8, 8]))

    def model(x):
        return x @ w if x.shape[0] == 1 else x @ w @ w

    assert profile_model(model, (1, 8)).macs == 64
    assert profile_model(model, (2, 8)).macs == 2 * 2 * 64


def test_a_model_that_one_call_has_built_takes_other_sizes():
    model = keras.Sequential([kl.Conv1D(4, 3), kl.GlobalAveragePooling1D()])
    assert profile_model(model, (1, 8, 2)).macs == 6 * 24
    assert profile_model(model, (1, 16, 2)).macs == 14 * 24
    with pytest.raises(UserError):
        profile_model(model, (1, 16, 5))


@pytest.mark.parametrize("base", [tf.Module, keras.Model])
def test_no_tensor_of_the_trace_stays_in_the_model(base):
    class Cached(base):
        length = positions = None

        def call(self, x):
            if self.length != x.shape[1]:
                self.length = x.shape[1]
                self.positions = tf.range(float(self.length))
            return x + self.positions

        if base is tf.Module:
            __call__ = call

    model = Cached()
    model(tf.zeros([1, 2]))
    profile_model(model, (1, 3))
    assert model(tf.zeros([1, 3])).numpy().tolist() == [[0, 1, 2]]


def test_an_array_decides_a_loop_that_depends_on_the_data():
    w = tf.Variable(tf.eye(3) * 2)

    def double_up(x):
        while tf.reduce_max(x) < 100:
            x = x @ w
        return x

    assert profile_model(double_up, np.ones((1, 3))).macs == 7 * 9
    assert profile_model(double_up, np.full((1, 3), 30.0)).macs == 2 * 9
    with pytest.warns(UserWarning, match="partial"):
        assert profile_model(double_up, (1, 3), static=True).partial


def test_the_result_is_the_commands():
    path = checkpoint(dense)
    profile = profile_model(path, batch_size=4)
    assert profile.to_dict() == result("model_prof", path, "--batch_size", 4)
    assert re.search(r"MACs: +60\b", str(profile))
    assert profile.report("csv").splitlines()[1].startswith("layer,")


def test_a_notebook_gets_a_table_with_names_escaped():
    model = stack((3,), kl.Dense(5, name="a_b"))
    profile = profile_model(model, group="<x>|a_b")
    page = profile._repr_html_()
    assert "<table" in page and html.escape("<x>|a_b") in page
    assert "<x>" not in page


def test_the_model_is_left_as_it_was():
    model = stack((5, 3), kl.BatchNormalization(), kl.Dropout(0.5), kl.GRU(2))
    model.compile("adam", "mse")
    model.fit(np.ones((2, 5, 3)), np.ones((2, 2)), verbose=0)
    variables = [*model.variables, *model.optimizer.variables]
    before = [variable.numpy() for variable in variables]
    assert profile_model(model, train=True, steps=2, batch_size=4).latency_ms
    assert len(model.variables) + len(model.optimizer.variables) == len(before)
    for variable, value in zip(variables, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)


def test_a_function_that_writes_a_variable_writes_a_copy():
    total = tf.Variable([0.0, 0.0])
    profile_model(lambda x: total.assign_add(x[0]), (1, 2), timed=True)
    assert total.numpy().tolist() == [0, 0]


def test_the_program_is_left_as_it_was():
    def settings():
        return (
            dict(os.environ),
            random.getstate(),
            np.random.get_state()[1].tolist(),
            tf.get_logger().level,
            logging.getLogger().handlers[:],
            tf.config.functions_run_eagerly(),
            tf.executing_eagerly(),
        )

    stack((3,), kl.Dropout(0.5), kl.Dense(5)).save("model.keras")
    tf.config.run_functions_eagerly(True)
    try:
        before = settings()
        profile_model("model.keras", train=True, timed=True, cpu_only=True)
        assert settings() == before
    finally:
        tf.config.run_functions_eagerly(False)


def images():
    return stack((None, None, 3), kl.Conv2D(2, 1))


@pytest.mark.parametrize(
    ("model", "arguments", "words"),
    [
        (images, {}, "inputs="),
        (Subclassed, {}, "inputs"),
        (Module, {}, "inputs=(1, 224, 224, 3)"),
        (Module, {"inputs": (2, 4)}, "fails on float32 (2, 4)"),
        (Module, {"inputs": "2,3"}, "must be a shape"),
        (Module, {"inputs": (0, 3)}, "empty"),
        (images, {"inputs": (1, 8, 8, 4)}, "[1, 8, 8, 4]"),
        (images, {"inputs": {"nope": (1, 8, 8, 3)}}, "nope"),
        (images, {"inputs": [(1, 8, 8, 3)] * 2}, "input"),
        (Module, {"inputs": (2, 3), "optimizer": "sgd"}, "train=True"),
        (Module, {"inputs": (2, 3), "static": True, "timed": True}, "static"),
        (Module, {"inputs": (2, 3), "depth": 0}, "depth must be"),
        (Module, {"inputs": (2, 3), "group": "("}, "no regular expression"),
        (Module, {"inputs": (2, 3), "outputs": "nope"}, "nope"),
        (lambda: 7, {}, "Cannot analyse"),
        (lambda: "absent.keras", {}, "absent.keras"),
        (lambda: graph_file(lambda: placeholder([1, None]) * 2), {}, "inputs="),
    ],
)
def test_errors_speak_of_arguments(model, arguments, words):
    with pytest.raises(UserError) as raised:
        profile_model(model(), **arguments)
    message = str(raised.value)
    assert words in message
    assert not re.search(r"(^|\s)--?[a-z]", message)


def test_an_unknown_argument():
    with pytest.raises(TypeError, match="Did you mean batch_size"):
        profile_model(Module(), (2, 3), batchsize=4)


def test_a_numpy_batch_size_does_not_overflow():
    profile = profile_model(checkpoint(dense), batch_size=np.int32(2**28))
    assert profile.macs == 15 * 2**28
    assert json.loads(json.dumps(profile.to_dict()))["batch_size"] == 2**28
