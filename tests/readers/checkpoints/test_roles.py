"""Weights, slots and the other roles, in each format."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import networks
from support.builders import checkpoint, placeholder, v1, variable
from support.tools import sizes_result


def trained_dense():
    model = networks.stack((100,), keras.layers.Dense(100))
    model.compile("adam", "mse")
    model.train_on_batch(np.ones((1, 100)), np.ones((1, 100)))
    return model


@pytest.mark.parametrize(
    "form", ["TF1", "TF2", "TF2 by any name", "m.keras", "m.weights.h5"]
)
def test_weights_and_adam_slots(form):
    def build():
        y = placeholder([1, 100]) @ variable("w", [100, 100]) + variable(
            "b", [100]
        )
        v1.train.AdamOptimizer().minimize(y, v1.train.create_global_step())

    model = trained_dense()
    path = form
    if form == "TF1":
        path = checkpoint(build)
    elif form.startswith("TF2"):
        name = "optimizer" if form == "TF2" else "a"
        path = tf.train.Checkpoint(model=model, **{name: model.optimizer}).save(
            "./ckpt"
        )
    elif form.endswith(".keras"):
        model.save(path)
    else:
        model.save_weights(path)
    found = sizes_result(path)
    assert (
        found["bytes_by_role"]["weights"] == found["inference_bytes"] == 40_400
    )
    assert found["bytes_by_role"]["optimizer"] == 80_800
    on_disk = [
        f for f in os.listdir() if not f.endswith((".meta", "checkpoint"))
    ]
    assert sum(found["bytes_by_role"].values()) == sum(
        map(os.path.getsize, on_disk)
    )


def test_iterator_state_and_moving_averages():
    iterator = iter(tf.data.Dataset.range(1000).shuffle(500))
    next(iterator)
    by_role = sizes_result(
        tf.train.Checkpoint(it=iterator).save("./it"), "--check"
    )["bytes_by_role"]
    assert by_role["weights"] == 0 and by_role["iterator"] > 500 * 8

    def build():
        v1.train.ExponentialMovingAverage(0.9).apply([variable("w", [3])])
        variable("bn/moving_mean", [2])

    by_role = sizes_result(checkpoint(build))["bytes_by_role"]
    assert (by_role["weights"], by_role["moving_averages"]) == (12 + 8, 12)


@pytest.mark.parametrize("counter", ["iter", "iterations"])
def test_a_model_that_counts_its_steps_is_no_optimizer(counter):
    block = tf.Module()
    block.w = tf.Variable(tf.ones([3, 5]), name="net/w")
    setattr(block, counter, tf.Variable(0, name=f"net/{counter}"))
    tf.train.Checkpoint(model=block).write("./objects")
    np.savez("arrays.npz", **{"net/w": block.w.numpy(), f"net/{counter}": 0})
    for path in "./objects", "arrays.npz":
        assert sizes_result(path)["inference_bytes"] == 4 * 15
