"""The small whole networks that a calibration times.

Each is a function of one input, with the ops that Keras's layers would have.
This file imports TensorFlow, so it is imported only when it is needed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

TfTensor = Any


class Weights:
    """Makes each variable when it is first asked for, so that a network can be
    written as a plain function. A second trace gets the same ones."""

    def __init__(self, is_frozen: bool) -> None:
        self._is_frozen = is_frozen
        self._variables: list[Any] = []
        self._used = 0

    def start(self) -> None:
        self._used = 0

    def __call__(self, *shape: int) -> Any:
        # The activations then stay in range.
        values = np.full(shape, 1 / math.prod(shape[:-1]), "float32")
        if self._is_frozen:
            return tf.constant(values)
        if self._used == len(self._variables):
            with tf.init_scope():
                self._variables.append(tf.Variable(values))
        self._used += 1
        return self._variables[self._used - 1]


def _dense(x: TfTensor, w: Weights, width: int) -> TfTensor:
    return tf.nn.bias_add(x @ w(x.shape[-1], width), w(width))


def _convolution(
    x: TfTensor, w: Weights, side: int, filters: int, stride: int = 1
) -> TfTensor:
    kernel = w(side, side, x.shape[-1], filters)
    return tf.nn.conv2d(x, kernel, stride, "SAME")


def _batch_norm(x: TfTensor, w: Weights) -> TfTensor:
    mean, variance, offset, scale = (w(x.shape[-1]) for _ in range(4))
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)


def _residual(x: TfTensor, w: Weights) -> TfTensor:
    for width in 64, 128, 256:
        x = _convolution(x, w, 1, 4 * width, stride=2)
        y = x
        for side, filters in (1, width), (3, width), (1, 4 * width):
            y = _batch_norm(_convolution(tf.nn.relu(y), w, side, filters), w)
        x = x + y
    return x


def _mobile(x: TfTensor, w: Weights) -> TfTensor:
    for width, stride in (24, 2), (32, 2), (32, 1), (64, 2), (64, 1), (96, 1):
        wide = 6 * x.shape[-1]
        y = tf.nn.relu6(_batch_norm(_convolution(x, w, 1, wide), w))
        strides = [1, stride, stride, 1]
        y = tf.nn.depthwise_conv2d(y, w(3, 3, wide, 1), strides, "SAME")
        y = _batch_norm(y, w)
        x = _batch_norm(_convolution(y * tf.sigmoid(y), w, 1, width), w)
    return x


def _plain(x: TfTensor, w: Weights) -> TfTensor:
    for filters in 32, 64, 128:
        for _ in range(2):
            x = tf.nn.bias_add(_convolution(x, w, 3, filters), w(filters))
            x = tf.nn.relu(x)
        x = tf.nn.max_pool2d(x, 2, 2, "VALID")
    return x


def _layer_norm(x: TfTensor, w: Weights) -> TfTensor:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    offset = w(x.shape[-1])
    scale = w(x.shape[-1])
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)


def _transformer(x: TfTensor, w: Weights) -> TfTensor:
    width = x.shape[-1]
    heads = 4
    for _ in range(2):
        query, key, value = (
            tf.einsum("btd,dhk->bthk", x, w(width, heads, width // heads))
            for _ in range(3)
        )
        scores = tf.nn.softmax(tf.einsum("bthk,bshk->bhts", query, key))
        mixed = tf.einsum("bhts,bshk->bthk", scores, value)
        out = w(heads, width // heads, width)
        x = _layer_norm(x + tf.einsum("bthk,hkd->btd", mixed, out), w)
        hidden = tf.nn.gelu(_dense(x, w, 4 * width))
        x = _layer_norm(x + _dense(hidden, w, width), w)
    return x


def _recurrent(x: TfTensor, w: Weights) -> TfTensor:
    """An LSTM, as wide as its input."""
    width = x.shape[-1]
    kernel = w(width, 4 * width)
    recurrent = w(width, 4 * width)
    bias = w(4 * width)

    def step(state: TfTensor, row: TfTensor) -> TfTensor:
        hidden, cell = state
        gates = tf.split(row @ kernel + hidden @ recurrent + bias, 4, axis=1)
        into, keep, out = map(tf.sigmoid, gates[:3])
        cell = keep * cell + into * tf.tanh(gates[3])
        return out * tf.tanh(cell), cell

    start = tf.zeros([x.shape[1], width])
    return tf.scan(step, x, (start, start), parallel_iterations=32)[0]


class Network(NamedTuple):
    compute: Callable[[TfTensor, Weights], TfTensor]
    shape: tuple[int, ...]  # of its input
    is_frozen: bool = False  # its weights are constants

    def function(self) -> Any:
        weights = Weights(self.is_frozen)

        def traced(x: TfTensor) -> TfTensor:
            weights.start()
            return self.compute(x, weights)

        spec = tf.TensorSpec(self.shape)
        return tf.function(traced, input_signature=[spec], autograph=False)


NETWORKS = [
    Network(_residual, (1, 112, 112, 32), is_frozen=True),
    Network(_mobile, (2, 96, 96, 16), is_frozen=True),
    Network(_residual, (1, 112, 112, 32)),
    Network(_residual, (4, 56, 56, 32)),
    Network(_mobile, (1, 96, 96, 16)),
    Network(_mobile, (6, 96, 96, 16)),
    Network(_plain, (1, 96, 96, 3)),
    Network(_transformer, (1, 96, 192)),
    Network(_transformer, (6, 96, 192)),
    Network(_recurrent, (60, 1, 96)),
    Network(_recurrent, (60, 8, 96)),
    Network(_recurrent, (40, 1, 320)),
    Network(_recurrent, (40, 8, 320)),
]
