"""Loops whose tensors grow or are shared, and runs that correct a peak."""

import numpy as np
import pytest
import tensorflow as tf

from support.builders import graph_file, placeholder, saved_function
from support.tools import cost_result, cost_text

W = np.eye(64, dtype="float32")
ROW = 64 * 4  # bytes


def activations(path):
    return cost_result(path, "--memory_report")["peak_by_kind"]["activations"]


def growing_cache(x):
    def turn(i, cache):
        return i + 1, tf.concat([cache, (cache[:, -1] @ W)[:, None]], 1)

    return tf.while_loop(
        lambda i, _: i < 99,
        turn,
        (0, x[:, None]),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None, 64])),
    )[1]


@pytest.mark.slow
def test_a_tensor_that_grows_has_its_last_size():
    """The last turn holds 99 rows and makes 100."""
    path = saved_function(growing_cache, tf.TensorSpec([None, 64]))
    assert activations(path) == pytest.approx(199 * ROW, rel=0.1)
    found = cost_result(path, "--memory_limit", "1MiB")
    assert 0.8 <= found["max_batch_size"] * 200 * ROW / 2**20 <= 1


def test_a_gradient_keeps_each_state_once_and_the_weight_once():
    def gradient(x, w):
        with tf.GradientTape() as tape:
            tape.watch(w)
            _, y = tf.while_loop(
                lambda i, _: i < 100,
                lambda i, h: (i + 1, tf.tanh(h @ w)),
                (0, x),
            )
        return tape.gradient(y, w)

    specs = tf.TensorSpec([64, 64]), tf.TensorSpec([64, 64])
    path = saved_function(gradient, *specs)
    assert activations(path) == pytest.approx(100 * 64 * ROW, rel=0.2)


def test_an_inner_loop_starts_a_new_list_each_time():
    """Its 8 lists are never alive together, and each holds 50 results."""

    def nested(x):
        def inner(rows):
            results = tf.map_fn(
                lambda row: row @ W, rows, parallel_iterations=1
            )
            return tf.reduce_sum(results)

        return tf.map_fn(inner, x, parallel_iterations=1)

    path = saved_function(nested, tf.TensorSpec([8, 50, 4, 64]))
    found = cost_result(path, "--memory_report")
    lists = [t for t in found["live_at_peak"] if "SetItem" in t["name"]]
    assert max(t["bytes"] for t in lists) == 49 * 4 * ROW


def test_an_op_that_hides_its_tensors_makes_the_peak_partial():
    def build():
        y = tf.numpy_function(np.sin, [placeholder([4])], tf.float32)
        return tf.ensure_shape(y, [4])

    found = cost_result(graph_file(build), "--memory_report", "--static")
    assert found["unsized"] == ["PyFunc"]


def test_no_batch_is_promised_where_none_can_be_run(monkeypatch):
    monkeypatch.setattr("tfgauge.base.machine.free_memory", lambda: 2**29)
    path = graph_file(lambda: placeholder([None, 64]) @ W)
    assert "1.00 MiB: at most " in cost_text(path, "--memory_limit", "1MiB")


@pytest.mark.slow
def test_a_batch_is_lowered_where_its_run_holds_much_more():
    """An einsum transposes its operands into scratch space."""

    def build():
        x = placeholder([None, 32, 32, 8])
        return tf.raw_ops.Einsum(inputs=[x, x], equation="bijk,bjik->bk")

    found = cost_result(graph_file(build), "--memory_limit", "16MiB")
    assert found["max_batch_size"] < 0.6 * 2**24 / (32 * 32 * 8 * 4)
    assert found["batch_search"]["confirmation"]["tensor_bytes"] <= 2**24


@pytest.mark.slow
def test_runs_find_the_batch_where_memory_grows_by_a_square():
    def build():
        x = placeholder([None, 4])
        kept = tf.boolean_mask(x, x[:, 0] > -1)
        return tf.reduce_sum(tf.matmul(kept, kept, transpose_b=True))

    found = cost_result(graph_file(build), "--memory_limit", "4MiB")
    assert found["max_batch_size"] == pytest.approx(1024, rel=0.15)
