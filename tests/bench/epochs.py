"""profile_model with a dataset: its epoch against that of a real fit()."""

import statistics
import time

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


def epoch_seconds(model, data):
    """From the start of the epoch to its last step. fit() itself may return
    seconds later, when tf.data's tuning thread next wakes."""
    times = []
    clock = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: times.append(time.perf_counter()),
        on_train_batch_end=lambda batch, logs: times.append(
            time.perf_counter()
        ),
    )
    model.fit(data, callbacks=[clock], shuffle=False, verbose=0)
    return times[-1] - times[0]


def compare(name, model, data, is_input_bound):
    epoch_seconds(model, data.take(2))  # which traces its step
    ratios = []
    for _ in range(ROUNDS):
        found = profile_model(model, data, train=True, timed=True)
        real = epoch_seconds(model, data)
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
