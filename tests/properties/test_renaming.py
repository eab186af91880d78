"""What scopes, layers and variables are called changes no total and no role."""

import itertools
import random

import keras
import numpy as np
import tensorflow as tf

from support.builders import checkpoint, export, needs_keras_3, placeholder, v1
from support.random_models import MISLEADING_NAMES, seeds, write
from support.tools import sizes_result, totals

V1_OPTIMIZERS = {  # with the slots that each keeps for a weight
    v1.train.GradientDescentOptimizer: 0,
    v1.train.AdagradOptimizer: 1,
    v1.train.AdamOptimizer: 2,
    v1.train.RMSPropOptimizer: 2,
}


def random_widths(rng):
    """Widths of an input and its layers, the MACs of a row, and the params."""
    widths = [rng.randint(2, 9) for _ in range(rng.randint(3, 6))]
    macs = sum(a * b for a, b in itertools.pairwise(widths))
    return widths, macs, macs + sum(widths[1:])


def v1_network(rng, widths):
    x = placeholder([None, widths[0]])
    scopes = rng.sample(MISLEADING_NAMES, len(widths))
    for scope, shape in zip(scopes, itertools.pairwise(widths), strict=False):
        kernel, bias = rng.sample(MISLEADING_NAMES, 2)
        with v1.variable_scope(scope, use_resource=rng.random() < 0.5):
            x = x @ v1.get_variable(kernel, shape)
            x = tf.nn.relu(x + v1.get_variable(bias, shape[1:]))
    return x


@seeds(6, 100)
def test_a_training_graph_and_its_checkpoint(seed):
    rng = random.Random(seed)
    widths, macs, params = random_widths(rng)
    optimizer, slots = rng.choice(list(V1_OPTIMIZERS.items()))

    def build():
        y = v1_network(rng, widths)
        with tf.name_scope(rng.choice(["layer", "output", "loss"])):
            error = y - placeholder([None, widths[-1]], "target")
            optimizer(0.1).minimize(tf.reduce_mean(tf.square(error)))

    prefix = checkpoint(build)
    found = totals(prefix)
    assert (found.macs, found.params) == (macs, params)
    by_role = sizes_result(prefix)["bytes_by_role"]
    assert by_role["weights"] == 4 * params
    assert 0 <= by_role["optimizer"] - 4 * slots * params <= 8  # Adam's powers


@seeds(4, 60)
def test_a_frozen_graph(seed):
    rng = random.Random(seed)
    widths, macs, params = random_widths(rng)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        y = v1_network(rng, widths)
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), [y.op.name]
        )
    found = totals(write(frozen, "frozen.pb"))
    assert (found.macs, found.params) == (macs, params)


@needs_keras_3
@seeds(2, 25)
def test_a_trained_keras_model_in_each_format(seed):
    rng = random.Random(seed)
    widths, macs, params = random_widths(rng)
    name, *names = rng.sample(MISLEADING_NAMES, len(widths))
    layers = [
        keras.layers.Dense(width, name=name, trainable=rng.random() < 0.7)
        for width, name in zip(widths[1:], names, strict=True)
    ]
    layers[-1].trainable = True
    model = keras.Sequential([keras.Input(widths[:1]), *layers], name=name)
    model.compile(rng.choice(["adam", "rmsprop", "nadam", "lion"]), "mse")
    model.train_on_batch(np.ones((1, widths[0])), np.ones((1, widths[-1])))
    model.save("model.keras")
    model.save("model.h5")
    tf.train.Checkpoint(model=model).write("./objects")

    for path in "model.keras", "model.h5", export(model):
        found = totals(path)
        assert (found.macs, found.params) == (macs, params), path
    for path in "model.keras", "model.h5", "exported", "./objects":
        assert sizes_result(path)["inference_bytes"] == 4 * params, path
