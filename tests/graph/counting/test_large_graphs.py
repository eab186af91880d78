"""The shortcuts that large graphs take leave the counts as they are."""

import numpy as np
import tensorflow as tf

from support.builders import flat_device, graph_file, placeholder
from support.tools import result, totals
from tfgauge.graph.running import grappler


def test_a_long_chain_of_predicates_is_followed():
    """The numbers are 3 to 62, and the product is taken for the 40 over 22."""

    def build():
        x = placeholder([None, 4])
        number = tf.shape(x)[0]
        for _ in range(60):
            number += 1
            x = tf.cond(number > 22, lambda x=x: x @ tf.eye(4), lambda x=x: x)
        return x

    found = totals(graph_file(build), "--batch_size", 2, "--static")
    assert found.macs == 40 * 2 * 4 * 4


def test_equal_ops_on_different_data_steer_different_branches():
    def build():
        x = placeholder([1, 4])
        w = tf.constant(np.eye(4, dtype="f4"))
        for sign in 1.0, -1.0:
            is_taken = tf.reduce_sum(sign * tf.exp(x)) > 0
            x = tf.cond(is_taken, lambda x=x: x @ w, lambda x=x: x)
        return x

    assert totals(graph_file(build)).macs == 16


def test_a_float_constant_still_settles_a_shape():
    def build():
        x = placeholder([1, 4, 4, 2])
        _, scale = tf.identity_n([x, tf.identity(tf.constant([2.0, 3.0]))])
        size = tf.cast(scale * tf.constant([4.0, 4.0]), tf.int32)
        larger = tf.image.resize(x, size, "nearest")
        return tf.nn.conv2d(larger, tf.ones([1, 1, 2, 5]), 1, "SAME")

    assert totals(graph_file(build), "--static").macs == 8 * 12 * 2 * 5


def test_the_quicker_rewrite_makes_the_same_ops(monkeypatch):
    def build():
        x = placeholder([None, 8])
        for layer in range(5):
            x = tf.nn.relu(x @ np.full((8, 8), layer + 2, "f4") + np.ones(8))
        return x

    arguments = [graph_file(build), "--static", "--device", flat_device()]
    usual = result("cost_analysis", *arguments)
    monkeypatch.setattr(grappler, "LARGE_GRAPH", 1)
    quick = result("cost_analysis", *arguments)
    assert quick["op_types"] == usual["op_types"]
    assert quick["rewrite"] == usual["rewrite"]


def test_one_round_of_rewriting_is_disclosed_and_can_be_refused(monkeypatch):
    rounds_asked_for = []
    optimize = grappler.optimize

    def recording(job, rewriter, session_config):
        rounds_asked_for.append(rewriter.meta_optimizer_iterations)
        return optimize(job, rewriter, session_config)

    monkeypatch.setattr(grappler, "optimize", recording)
    monkeypatch.setattr(grappler, "LARGE_GRAPH", 1)
    path = graph_file(lambda: tf.nn.relu(placeholder([1, 8]) @ tf.eye(8)))

    def warns(*flags):
        found = result("cost_analysis", path, "--device", flat_device(), *flags)
        return any("two rounds" in each for each in found["warnings"])

    both_rounds = ["--rewriter_config", "meta_optimizer_iterations: TWO"]
    assert warns("--static")
    assert not warns("--static", *both_rounds)
    assert not warns("--steps", 1)  # what is measured is what would run
    assert rounds_asked_for == [1, 2, 0]  # 0 is TensorFlow's default
