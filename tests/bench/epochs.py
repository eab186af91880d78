"""profile_model with a dataset: its epoch against that of a real fit()."""

import statistics

import harness
import keras
import numpy as np
import tensorflow as tf
from keras import layers as kl

from tfgauge import profile_model

ROUNDS = 3


def network(width):
    model = keras.Sequential(
        [
            keras.Input((64, 64, 3)),
            kl.Conv2D(width, 3, 2, activation="relu"),
            kl.Conv2D(2 * width, 3, 2, activation="relu"),
            kl.GlobalAveragePooling2D(),
            kl.Dense(10, "softmax"),
        ]
    )
    model.compile(
        "adam", "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def photographs(side, count):
    """JPEGs in memory, decoded and resized in each epoch."""
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), "uint8")
    files = tf.data.Dataset.from_tensors(tf.io.encode_jpeg(pixels)).repeat(
        count
    )

    def sample(data):
        return tf.image.resize(tf.io.decode_jpeg(data, 3), (64, 64)) / 255, 0

    return files.map(sample, tf.data.AUTOTUNE).batch(32).prefetch(2)


def compare(name, model, data, is_input_bound):
    model.fit(data.take(2), verbose=0)  # which traces its step
    ratios = []
    for _ in range(ROUNDS):
        found = profile_model(model, data, train=True, timed=True)
        real = harness.seconds(lambda: model.fit(data, verbose=0))
        print(
            f"{name}: input {found.input_ms:.1f} ms, "
            f"step {found.latency_ms:.1f} ms, "
            f"epoch {found.epoch_seconds:.1f} s; fit() {real:.1f} s"
        )
        assert found.input_bound == is_input_bound
        ratios.append(found.epoch_seconds / real)
    error = abs(statistics.median(ratios) - 1)
    harness.target(f"{name}: error of the epoch", error, at_most=0.25)


compare("input-bound", network(8), photographs(512, 3200), True)
compare("compute-bound", network(96), photographs(64, 3200), False)
