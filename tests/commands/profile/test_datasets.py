"""A dataset or a batch as the inputs, and the cost of an epoch."""

import threading
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as kl

from support.networks import stack
from support.tools import error, result, run
from tfgauge import largest_batch, profile_model
from tfgauge.errors import UserError

X = np.ones((40, 5), "float32")
Y = np.zeros(40, "int64")
STEP_MACS = 2 * 8 * 5 * 3  # at a batch of 8


def classifier():
    model = stack((5,), kl.Dense(3, "softmax"))
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


def batches():
    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)


class Slow(keras.utils.Sequence):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds
        self.read = 0

    def __len__(self):
        return 1000

    def __getitem__(self, place):
        self.read += 1
        time.sleep(self.seconds)
        return X[:8], Y[:8]


@pytest.mark.parametrize(
    "given",
    [
        batches,
        lambda: Slow(0),
        lambda: (X[:8], Y[:8]),
        lambda: (X[:8], Y[:8], np.ones(8)),
    ],
)
@pytest.mark.parametrize("path", [None, "model.keras"])
def test_shapes_and_labels_come_from_the_data(given, path):
    model = classifier()
    model.save("model.keras")
    step = profile_model(path or model, given(), train=True, steps=1)
    assert step.macs == STEP_MACS and not step.partial
    assert profile_model(path or model, given()).macs == STEP_MACS // 2


def test_labels_that_only_the_data_can_tell():
    def pairs(labels, predictions):
        return tf.reduce_sum(tf.einsum("bij,bj->bi", labels, predictions))

    model = stack((5,), kl.Dense(3))
    model.compile("sgd", pairs)
    assert profile_model(model, train=True).partial
    step = profile_model(model, (X[:2], np.ones((2, 7, 3))), train=True)
    assert step.phases["forward"]["macs"] == 2 * 15 + 2 * 21
    assert not step.partial


def test_a_tuple_is_still_the_inputs_of_a_model_that_takes_so_many():
    first, second = keras.Input((5,)), keras.Input((5,))
    model = keras.Model([first, second], kl.Dense(3)(first + second))
    for given in (X[:8], X[:8]), ((X[:8], X[:8]), np.ones((8, 3))):
        assert profile_model(model, given, train=True).macs == STEP_MACS


def test_an_input_bound_epoch_from_a_few_batches():
    data = Slow(0.05)
    step = profile_model(classifier(), data, train=True, steps=3)
    assert step.input_bound and step.input_ms >= 45
    assert step.epoch_seconds >= 45 and data.read <= 30
    assert step.to_dict()["epoch_flops"] == 1000 * step.flops
    assert "the input pipeline bounds the run" in str(step)


def test_without_timing_only_one_batch_is_read():
    data = Slow(0)
    step = profile_model(classifier(), data, train=True)
    assert data.read == 1 and step.input_ms is step.epoch_seconds is None
    assert "1,000 steps" in str(step)


def test_an_endless_dataset_has_no_epoch():
    step = profile_model(classifier(), batches().repeat(), train=True, steps=1)
    assert step.input_ms > 0 and step.epoch_seconds is None
    assert "does not tell its length" in str(step)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data.take(0), "is empty"),
        (lambda data: data.take(0).repeat(), "is empty"),
        (lambda data: data.unbatch(), r"\.batch\(\)"),
        (
            lambda data: data.map(lambda x, y: tf.io.read_file("absent.jpg")),
            "Reading the dataset failed.*absent.jpg",
        ),
    ],
)
def test_a_bad_dataset_is_a_clear_error(spoil, message):
    with pytest.raises(UserError, match=message):
        profile_model(classifier(), spoil(batches()), train=True)


def test_a_dataset_that_never_gives_a_batch_is_left_behind():
    released = threading.Event()

    class Stuck(Slow):
        def __getitem__(self, place):
            released.wait()

    with pytest.raises(UserError, match=r"no batch in 0\.2 s"):
        profile_model(classifier(), Stuck(0), timeout=0.2)
    released.set()


def test_the_largest_batch_takes_a_dataset():
    asked = {"memory_limit": "1MiB", "train": True, "static": True}
    with pytest.warns(UserWarning, match="upper bound"):
        by_data = largest_batch(classifier(), batches(), **asked)
        by_shape = largest_batch(classifier(), **asked)
    assert by_data == pytest.approx(by_shape, rel=0.2)


DATA = """
import tensorflow as tf

def training_set():
    samples = tf.ones([40, 5]), tf.zeros([40], tf.int32)
    return tf.data.Dataset.from_tensor_slices(samples).batch(8)

size = 8
"""


def test_the_flag():
    Path("data.py").write_text(DATA)
    classifier().save("model.keras")
    args = "model_prof", "model.keras", "--train", "--dataset"
    found = result(*args, "data.py:training_set", "--steps", 2)
    assert found["totals"]["macs"] == STEP_MACS and found["epoch_steps"] == 5
    assert found["epoch_seconds"] > 0
    assert found["input_bound"] == (
        found["input_ms"] > found["latency_ms"]["median"]
    )
    assert "Epoch:    5 steps" in run(*args, "data.py:training_set").out
    assert "must be a tf.data.Dataset" in error(*args, "data.py:size")
    assert "FILE.py:NAME" in error(*args, "data.py")
    assert "Leave out" in error(*args, "data.py:size", "--batch_size", 4)


def test_a_feature_that_the_model_does_not_take_is_ignored():
    inputs = {"image": keras.Input((5,), name="image")}
    model = keras.Model(inputs, kl.Dense(3)(inputs["image"]))
    data = batches().map(lambda x, y: ({"image": x, "id": y}, y))
    assert profile_model(model, data, train=True).macs == STEP_MACS
