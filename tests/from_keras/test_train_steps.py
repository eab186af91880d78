"""A Keras model's step is the one that Keras would run."""

import gc
import types
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as kl

from support.builders import KERAS_3, keras_is_at_least
from support.networks import stack
from support.tools import error, result, run
from tfgauge import profile_model
from tfgauge.errors import UserError

only_keras_3 = pytest.mark.skipif(not KERAS_3, reason="Keras 2 lacks it")


def macs_by_phase(step):
    return [work["macs"] for work in step.phases.values()]


def row_of(step, name):
    (row,) = (row for row in step.layers if row["name"].endswith(name))
    return row["phases"]


def saved(model, path="model.keras"):
    model.save(path)
    return path


def descend(tape, loss, weights, optimizer):
    gradients = tape.gradient(loss, weights)
    optimizer.apply_gradients(zip(gradients, weights, strict=True))


class Gan(keras.Model):
    """It has no call(), and an optimizer for each of its halves."""

    def __init__(self):
        super().__init__()
        self.generator = stack((3,), kl.Dense(7, name="make"))
        self.critic = stack((7,), kl.Dense(1, name="judge"))
        self.tracker = keras.metrics.Mean(name="loss")

    def compile(self, for_generator, for_critic):
        super().compile()
        self.optimizers = [for_generator, for_critic]

    def train_step(self, real):
        noise = tf.random.normal([tf.shape(real)[0], 3])
        both = tf.concat([self.generator(noise), real], 0)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.critic(both) ** 2)
        descend(tape, loss, self.critic.trainable_weights, self.optimizers[1])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.critic(self.generator(noise)) ** 2)
        descend(
            tape, loss, self.generator.trainable_weights, self.optimizers[0]
        )
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}


def gan():
    model = Gan()
    model.compile(keras.optimizers.Adam(), keras.optimizers.SGD())
    return model


def test_a_gan_has_both_its_passes_and_both_its_optimizers():
    step = profile_model(gan(), (2, 7), train=True, steps=1)
    # The generator runs twice on 2 samples, and the critic on 4 and on 2.
    assert macs_by_phase(step) == [4 * 21 + 6 * 7, 4 * 7 + 2 * 7 + 2 * 21, 0]
    assert row_of(step, "make")["backward"]["macs"] == 2 * 21
    assert row_of(step, "judge")["backward"]["macs"] == 4 * 7 + 2 * 7
    assert row_of(step, "make")["update"]["flops"] >= 10 * 28
    assert row_of(step, "judge")["update"]["flops"] <= 6 * 8
    assert step.trainable_params == 28 + 8 and not step.partial
    training = step.to_dict()["training"]
    assert training["optimizer"] == "SGD and Adam (the model's own)"
    assert "train_step()" in training["loss"]


def test_the_model_is_left_as_it_was_and_still_trains():
    model = gan()
    weights = [weight.numpy() for weight in model.weights]
    attributes = dict(vars(model))
    profile_model(model, (2, 7), train=True, steps=2)
    gc.collect()
    assert vars(model).keys() == attributes.keys()
    assert all(vars(model)[key] is attributes[key] for key in attributes)
    for optimizer in model.optimizers:
        assert (
            len(optimizer.variables) <= 2 and optimizer.iterations.numpy() == 0
        )
        assert "apply_gradients" not in vars(optimizer)
    assert model.tracker.count.numpy() == 0
    for before, weight in zip(weights, model.weights, strict=True):
        assert (before == weight.numpy()).all()
    model.fit(np.ones((4, 7), "float32"), batch_size=2, verbose=0)
    assert model.optimizers[0].iterations.numpy() == 2


def test_a_trained_model_keeps_its_optimizer_and_its_metrics():
    model = stack((4,), kl.Dense(3, trainable=False), kl.Dense(2))
    model.compile("adam", "mse", metrics=["mae"])
    batch = np.ones((2, 4), "float32"), np.ones((2, 2), "float32")
    model.fit(*batch, verbose=0)
    optimizer = model.optimizer
    before = {k: float(v) for k, v in model.get_metrics_result().items()}
    model.layers[0].trainable = True  # which that optimizer does not know
    step = profile_model(model, train=True, steps=1)
    # Keras 2 goes by what was trainable when the model was compiled.
    assert macs_by_phase(step) == [12 + 6, 12 + 2 * 6 if KERAS_3 else 6, 0]
    assert model.layers[0].trainable
    assert model.optimizer is optimizer and optimizer.iterations.numpy() == 1
    assert {
        k: float(v) for k, v in model.get_metrics_result().items()
    } == before


class Distiller(keras.Model):
    def __init__(self):
        super().__init__()
        self.teacher = stack((5,), kl.Dense(20), kl.Dense(3))
        self.student = stack((5,), kl.Dense(3, name="pupil"))

    @tf.function
    def train_step(self, batch):
        x, y = batch
        taught = self.teacher(x, training=False)
        with tf.GradientTape() as tape:
            logits = self.student(x)
            loss = keras.losses.sparse_categorical_crossentropy(y, logits, True)
            loss += tf.reduce_mean((logits - taught) ** 2)
        descend(tape, loss, self.student.trainable_weights, self.optimizer)
        return {"loss": loss}


def test_a_step_that_unpacks_its_batch_gets_labels():
    model = Distiller()
    model.compile("sgd")
    step = profile_model(model, (2, 5), train=True, steps=1)
    assert macs_by_phase(step) == [2 * (100 + 60 + 15), 2 * 15, 0]
    assert row_of(step, "pupil")["backward"]["macs"] == 2 * 15
    assert model.train_step.experimental_get_tracing_count() == 0


def test_an_own_compute_loss_is_followed():
    class Compared(keras.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight=None):
            return tf.reduce_sum(tf.matmul(y_pred, y_pred, transpose_b=True))

    step = profile_model(Compared([kl.Dense(3)]), (2, 5), train=True)
    assert macs_by_phase(step) == [30 + 12, 30 + 2 * 12, 0]
    assert row_of(step, "loss")["backward"]["macs"] == 2 * 12


def test_a_step_that_updates_by_hand_and_only_now_and_then():
    class ByHand(keras.Sequential):
        def train_step(self, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(self(x))
            (kernel,) = self.trainable_weights
            gradient = tape.gradient(loss, kernel)
            if loss > 1e9:
                kernel.assign_sub(0.1 * gradient)
            return {"loss": loss}

    model = ByHand([kl.Dense(3, use_bias=False)])
    step = profile_model(model, (2, 5), train=True, static=True)
    assert step.phases["update"]["flops"] == 2 * 15 and not step.partial


def test_a_step_that_fails_says_how():
    class Broken(keras.Sequential):
        def train_step(self, data):
            raise KeyError("mask")

    model = Broken([kl.Dense(2)])
    with pytest.raises(UserError, match=r"(?s)step of Broken fails.*mask"):
        profile_model(model, (1, 3), train=True)
    assert getattr(model, "optimizer", None) is None


def test_a_recomputed_layer_is_in_the_backward_pass():
    class Frugal(keras.Model):
        def __init__(self):
            super().__init__()
            self.first = stack((3,), kl.Dense(4))
            self.second = stack((4,), kl.Dense(5))

        def call(self, x):
            return tf.recompute_grad(lambda h: tf.tanh(self.second(h)))(
                self.first(x)
            )

    if KERAS_3:
        pytest.skip("tf.recompute_grad does not see the variables of Keras 3")
    step = profile_model(Frugal(), (1, 3), train=True)
    assert macs_by_phase(step) == [12 + 20, 12 + 3 * 20, 0]


@only_keras_3
@pytest.mark.parametrize("path", [None, "model.keras", "model.h5"])
def test_with_accumulation_it_is_the_step_that_updates(path):
    steps = {}
    for every in None, 4:
        model = stack((100,), kl.Dense(50, use_bias=False))
        optimizer = keras.optimizers.SGD(gradient_accumulation_steps=every)
        model.compile(optimizer, "mse")
        given = saved(model, path) if path else model
        steps[every] = profile_model(given, train=True, static=True)
    # Each gradient is added to its sum, and that is divided by 4.
    assert steps[4].flops - steps[None].flops == pytest.approx(10_000, abs=5)
    assert steps[4].to_dict()["training"]["accumulation_steps"] == 4
    assert "1 step in 4 updates" in str(steps[4]) and not steps[4].partial


@only_keras_3
def test_the_peak_with_accumulation_has_the_sums():
    model = stack((100,), kl.Dense(50, use_bias=False))
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=4), "mse")
    args = "--train", "--memory_report", "--estimator", "grappler"
    peak = result("cost_analysis", saved(model), *args)["peak_by_kind"]
    assert peak["optimizer_state"] == pytest.approx(20_000, abs=64)
    assert peak["gradients"] >= 20_000


@pytest.mark.parametrize("path", [None, "model.keras", "model.h5"])
def test_the_unfrozen_layers_of_a_frozen_base(path):
    x = keras.Input((4,))
    base = keras.Model(x, kl.Dense(6)(kl.Dense(5)(x)))
    base.trainable = False
    base.layers[-1].trainable = True
    model = stack((4,), base, kl.Dense(2))
    step = profile_model(saved(model, path) if path else model, train=True)
    if KERAS_3:
        assert (step.trainable_params, step.macs) == (50, 20 + 2 * 30 + 3 * 12)
    else:
        assert (step.trainable_params, step.macs) == (14, 20 + 30 + 2 * 12)


@pytest.mark.parametrize("train", [False, True])
def test_a_stored_mode_means_what_its_keras_meant(train):
    x = keras.Input((50,))
    y = kl.Dropout(0.5, name="drop")(kl.Dense(40)(x), training=not train)
    model = keras.Model(x, y)
    is_pinned = not KERAS_3 or keras_is_at_least(3, 16)
    for given in model, saved(model), saved(model, "model.h5"):
        layers = profile_model(given, train=train).layers
        (drop,) = (row for row in layers if row["name"] == "drop")
        assert (drop["flops"] >= 40) == (train != is_pinned)


TWICE = """
import keras

class Twice(keras.Model):
    def call(self, x, training=None):
        return super().call(super().call(x))

def build():
    x = keras.Input((8,))
    return Twice(x, keras.layers.Dense(8)(x))
"""


@only_keras_3
def test_a_functional_subclass_is_followed_or_else_partial():
    Path("twice.py").write_text(TWICE)
    names = {"__name__": "twice"}
    exec(TWICE, names)
    path = saved(names["build"]())
    assert "Twice" in result("model_prof", path)["uncounted"][0]["reason"]
    found = result("model_prof", path, "--import", "twice.py", "--train")
    assert not found["uncounted"]
    assert found["totals"]["macs"] == 2 * 64 + 3 * 64


def perceptual(labels, predictions):
    return tf.reduce_sum((predictions - labels) @ tf.ones([2, 100]))


@pytest.mark.parametrize("settings", ["loss", "metrics"])
def test_a_loss_or_metric_without_its_code_makes_the_step_partial(settings):
    model = stack((4,), kl.Dense(2))
    model.compile("sgd", **{"loss": "mse", settings: [perceptual]})
    assert profile_model(model, train=True).phases["forward"]["macs"] == 208
    done = run("model_prof", saved(model), "--train", "--strict")
    assert done.status == 1 and "perceptual is not here" in done.out + done.err


def test_a_file_s_constraint_is_part_of_the_update():
    plain, constrained = (
        profile_model(saved(stack((10,), kl.Dense(20, **options))), train=True)
        for options in ({}, {"kernel_constraint": "unit_norm"})
    )
    more = (
        constrained.phases["update"]["flops"] - plain.phases["update"]["flops"]
    )
    assert 3 * 200 <= more <= 4 * 200  # a square, a sum and a division


@pytest.mark.skipif(not keras_is_at_least(3, 4), reason="it has no float8")
def test_a_float8_model_trains():
    model = stack((4,), kl.Dense(6), kl.Dense(2))
    model.quantize("float8")
    step = profile_model(saved(model), train=True)
    assert step.phases["forward"]["macs"] == 24 + 12 and not step.partial


def test_a_model_that_has_no_call_needs_its_inputs():
    Path("gans.py").write_text(
        "import keras\n"
        "class Gan(keras.Model):\n"
        "    def train_step(self, x): pass\n"
    )
    assert "-i" in error("model_prof", "gans.py:Gan", "--train")


def test_the_gradient_of_a_compiled_function_is_its_layer_s():
    model = stack(
        (5, 5, 4),
        kl.Conv2D(4, 1, name="a"),
        kl.Conv2D(6, 3, groups=2, name="b"),
    )
    step = profile_model(model, train=True)
    assert row_of(step, "a")["backward"]["macs"] == 25 * 4 * 4
    assert row_of(step, "b")["backward"]["macs"] == 2 * 9 * 6 * 9 * 2


def test_an_optimizer_that_the_model_does_not_hold():
    hidden = types.SimpleNamespace(optimizer=keras.optimizers.Adam())

    class Aloof(keras.Sequential):
        def train_step(self, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(self(x))
            descend(tape, loss, self.trainable_weights, hidden.optimizer)

    model = Aloof([kl.Dense(20, use_bias=False)])
    own, asked = (
        profile_model(model, (1, 10), train=True, optimizer=optimizer)
        for optimizer in (None, "sgd")
    )
    assert own.phases["update"]["flops"] == pytest.approx(12 * 200, abs=40)
    assert own.to_dict()["training"]["optimizer"] == "Adam (the model's own)"
    assert asked.phases["update"]["flops"] <= 5 * 200
    assert len(hidden.optimizer.variables) <= 2
