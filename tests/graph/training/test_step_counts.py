"""A training step's MACs, against their arithmetic."""

import keras
import pytest
import tensorflow as tf
from keras import layers as kl

from support.builders import KERAS_3, export
from support.networks import stack
from support.tools import result, run, slow
from tfgauge import profile_model


def cnn():
    return stack(
        (32, 32, 3),
        kl.Conv2D(16, 3, padding="same", name="first"),
        kl.Conv2D(32, 3, padding="same", name="second"),
        kl.GlobalAveragePooling2D(name="pool"),
        kl.Dense(10, name="head"),
    )


FIRST = 4 * 32 * 32 * 16 * 27
SECOND = 4 * 32 * 32 * 32 * 144
HEAD = 4 * 32 * 10


def half_frozen():
    return stack((5,), kl.Dense(6, trainable=False), kl.Dense(3))


def lstm():
    return stack((10, 8), kl.LSTM(16))


def tagger():
    return stack(
        (7,), kl.Embedding(50, 6), kl.GRU(4, return_sequences=True), kl.Dense(3)
    )


# A product's forward MACs come again for each operand that needs a gradient.
# The gradient of a loop is the same in each turn, the first included.
# Each case has a batch size, its forward MACs and its backward MACs.
CASES = {
    cnn: (4, FIRST + SECOND + HEAD, FIRST + 2 * SECOND + 2 * HEAD),
    half_frozen: (1, 30 + 18, 18),
    lstm: (2, 2 * 10 * (8 + 16) * 64, 2 * 10 * (8 + 2 * 16) * 64),
    tagger: (2, 2 * 7 * (10 * 12 + 12), 2 * 2 * 7 * (10 * 12 + 12)),
}


def live(model):
    return model


def keras_file(model):
    model.save("model.keras")
    return "model.keras"


@pytest.mark.parametrize("form", [slow(live), keras_file, export])
@pytest.mark.parametrize("build", CASES)
def test_macs_of_each_phase(build, form):
    batch_size, forward, backward = CASES[build]
    step = profile_model(
        form(build()), train=True, static=True, batch_size=batch_size
    )
    assert not step.partial
    assert {phase: work["macs"] for phase, work in step.phases.items()} == {
        "forward": forward,
        "backward": backward,
        "update": 0,
    }
    assert step.macs == forward + backward
    assert step.flops == sum(work["flops"] for work in step.phases.values())
    assert step.flops == sum(layer["flops"] for layer in step.layers)


@pytest.mark.parametrize("form", [keras_file, export])
def test_each_gradient_is_charged_to_its_layer(form):
    found = result("model_prof", form(cnn()), "--train", "--batch_size", 4)
    backward = {
        row["name"].rpartition("/")[2]: row["phases"]["backward"]["macs"]
        for row in found["layers"]
        if row["macs"]
    }
    assert list(backward.values()) == [FIRST, 2 * SECOND, 2 * HEAD]
    assert found["totals"]["macs"] == 60_165_888
    assert found["totals"]["params"] == 448 + 4640 + 330


# Keras 2's SGD always has a momentum, and negates the gradient on its own.
@pytest.mark.parametrize(
    ("optimizer", "each"),
    [
        ("sgd", 2 if KERAS_3 else 5),
        ("momentum", 4 if KERAS_3 else 5),
        ("adam", 12),
    ],
)
def test_the_update_grows_with_the_trainable_weights(optimizer, each):
    """What an optimizer spends on scalars is the same for both models."""
    small, large = (
        profile_model(
            stack((100,), kl.Dense(6, trainable=False), kl.Dense(units)),
            train=True,
            optimizer=optimizer,
        )
        for units in (10, 30)
    )
    more = large.phases["update"]["flops"] - small.phases["update"]["flops"]
    assert more == each * 7 * 20
    assert large.trainable_params == 7 * 30
    (frozen,) = (row for row in large.layers if row["params"] == 606)
    assert frozen["phases"]["update"]["flops"] == 0
    assert frozen["phases"]["backward"]["flops"] == 0


def test_a_loaded_saved_model_keeps_its_frozen_layers():
    loaded = tf.saved_model.load(export(half_frozen()))
    step = profile_model(loaded, train=True)
    assert (step.macs, step.trainable_params) == (66, 21)


def test_a_shared_layer_has_a_gradient_for_each_call():
    x = keras.Input((4,))
    shared = kl.Dense(4, name="shared")
    step = profile_model(keras.Model(x, shared(shared(x))), train=True)
    (row,) = (row for row in step.layers if row["name"] == "shared")
    assert row["phases"]["backward"]["macs"] == 16 + 2 * 16


def test_recomputation_is_counted():
    first = tf.Variable(tf.ones([3, 4]))
    second = tf.Variable(tf.ones([4, 5]))

    def block(x):
        return tf.tanh(x @ second)

    plain, recomputed = (
        profile_model(lambda x, f=f: f(x @ first), (2, 3), train=True)
        for f in (block, tf.recompute_grad(block))
    )
    assert plain.macs == 2 * 24 + 3 * 40
    assert recomputed.macs == plain.macs + 40
    assert recomputed.phases["forward"]["macs"] == 24 + 40


def test_the_report_has_the_phases():
    out = run("model_prof", keras_file(half_frozen()), "--train").out
    phases = [line.split()[:2] for line in out.splitlines()]
    assert ["Forward", "48"] in phases and ["Backward", "18"] in phases
    assert "loss: mean squared error (a stand-in" in out
    assert "optimizer: Adam (a stand-in" in out
