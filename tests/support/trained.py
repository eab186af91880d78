"""Models that have been trained a little, so that they have optimizer state."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from support.builders import placeholder, v1

EXAMPLES = np.random.default_rng(0).normal(size=(8, 6)).astype("f4")


def classifier(*between):
    """6 x 40 + 40 and 40 x 3 + 3 weights: 403, or 1,612 bytes."""
    return keras.Sequential(
        [
            keras.Input((6,)),
            keras.layers.Dense(40, activation="relu", name="body"),
            *between,
            keras.layers.Dense(3, name="head"),
        ],
        name="classifier",
    )


def fitted(model, optimizer=None):
    model.compile(optimizer or keras.optimizers.Adam(), "mse")
    model.train_on_batch(EXAMPLES, np.ones((8, 3), "f4"))
    return model


def tf1_layer(partitioner=None):
    w = v1.get_variable("layer/w", [6, 40], partitioner=partitioner)
    b = v1.get_variable("layer/b", [40])
    return tf.matmul(placeholder([None, 6]), w) + b


def tf1_run(prefix, partitioner=None, with_averages=False, **saver):
    """Saves tf1_layer() after one step of Adam, and returns its output."""
    with tf.Graph().as_default(), v1.Session() as session:
        y = tf1_layer(partitioner)
        steps = [v1.train.AdamOptimizer().minimize(tf.reduce_sum(y * y))]
        if with_averages:
            averages = v1.train.ExponentialMovingAverage(0.9)
            steps.append(averages.apply(v1.trainable_variables()))
        session.run(v1.global_variables_initializer())
        session.run(steps, {"x:0": EXAMPLES})
        v1.train.Saver(**saver).save(session, prefix)
        return session.run(y, {"x:0": EXAMPLES})


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 1
    Path(path).write_bytes(data)


def save(model, path):
    if path.endswith(".weights.h5"):
        model.save_weights(path)
    else:
        model.save(path)
    return path


def with_endless_heap(path):
    """HDF5 keeps strings in a heap. If its first entry is free space of no
    size, the library never gets past it."""
    data = bytearray(Path(path).read_bytes())
    first_entry = data.index(b"GCOL") + 16
    data[first_entry : first_entry + 16] = bytes(16)
    Path(path).write_bytes(data)
