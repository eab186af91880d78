"""Counting from shapes, counting from a trace, and the flat graph under
both."""

import functools
import random

import numpy as np
import pytest
import tensorflow as tf

from support.builders import (
    control_flow,
    graph_file,
    placeholder,
    repeated_product,
    saved_function,
    v1,
)
from support.random_models import seeds
from support.tools import job_of, result, totals
from tfgauge import common
from tfgauge.core.request import Request
from tfgauge.graph.counting import counting
from tfgauge.graph.running import traces
from tfgauge.graph.running.session import Runner, trace_in_order


def random_step(rng, x, depth=0):
    """x, a [rows, width] matrix, through one random op, loop, branch or
    call."""
    seed = rng.random()
    width = x.shape[1]

    def inner(x):
        again = random.Random(seed)
        for _ in range(2):
            x = tf.ensure_shape(random_step(again, x, depth + 1), x.shape)
        return x

    def mixed():
        wide = tf.tanh(x @ tf.fill([width, rng.randint(1, 6)], 0.1))
        return tf.einsum(
            "ab,cb->ac", wide, tf.fill([width, wide.shape[1]], 0.2)
        )

    def convolved():
        image = tf.reshape(x, [tf.shape(x)[0], 1, width, 1])
        image = tf.nn.conv2d(
            image, tf.fill([1, rng.randint(1, 3), 1, 2], 0.3), 1, "SAME"
        )
        return tf.reduce_mean(image, [1, 3])

    def loop():
        start = rng.randint(0, 2)
        stop = rng.randint(0, 5)
        step = rng.randint(1, 2)
        return tf.while_loop(
            lambda i, x: i < stop, lambda i, x: (i + step, inner(x)), (start, x)
        )[1]

    plain = [
        mixed,
        convolved,
        lambda: tf.nn.softmax(x) * x,
        lambda: x - tf.reduce_max(x, 0),
    ]
    nested = [
        loop,
        lambda: tf.cond(
            tf.size(x) > rng.randint(0, 20), lambda: inner(x), lambda: -x
        ),
        lambda: tf.switch_case(
            tf.size(x) % 3, [lambda: inner(x), lambda: x, lambda: x + 1]
        ),
        lambda: tf.function(inner, autograph=False)(x),
        lambda: tf.map_fn(lambda row: row * 2, x),
    ]
    if depth >= 2:
        return rng.choice(plain)()
    return rng.choice(plain + 2 * nested)()


@seeds(12, 40)
def test_shapes_and_trace_agree_and_flattening_keeps_the_values(seed):
    rng = random.Random(seed)
    with tf.Graph().as_default() as graph, control_flow(1 + seed % 2):
        y = placeholder([None, rng.randint(1, 5)])
        for _ in range(3):
            y = random_step(
                rng, tf.ensure_shape(y, graph.get_tensor_by_name("x:0").shape)
            )
    request = Request(outputs=[y.name], batch_size=rng.randint(1, 4))
    job = job_of(graph, request)
    config = common.session_config(request, rewrite=False)
    static = counting.count(job)
    traced = counting.count(
        job, functools.partial(trace_in_order, job, config), trace_all=True
    )
    assert not static.uncounted
    for a, b in zip(static.needed, traced.needed, strict=True):
        assert (a.name, a.macs, a.flops) == (b.name, b.macs, b.flops)
        assert a.runs == b.runs or not a.flops
    with Runner(job, config) as runner, v1.Session(graph=graph) as session:
        np.testing.assert_allclose(
            runner.run()[0], session.run(y, runner.feed), 1e-4, 1e-5
        )


@pytest.mark.parametrize("flow", [1, 2])
def test_trip_count_from_a_feed(flow):
    path = graph_file(repeated_product, flow=flow)
    assert totals(path, "--set", "n=7", "--static").macs == 7 * 18
    assert totals(path, "--set", "n=0").macs == 0
    assert (
        "how often"
        in result("model_prof", path, "--static")["uncounted"][0]["reason"]
    )
    assert any(
        "made-up values of" in w for w in result("model_prof", path)["warnings"]
    )


@pytest.mark.parametrize("flow", [1, 2])
def test_nested_loop_whose_length_and_shapes_change(flow):
    def build():
        def outer(i, rows):
            rows = tf.concat([rows, rows[:1]], 0)
            rows = tf.while_loop(
                lambda j, r: j < i,
                lambda j, r: (j + 1, r @ tf.eye(3)),
                (0, rows),
            )[1]
            return i + 1, rows

        shapes = tf.TensorShape([]), tf.TensorShape([None, 3])
        return tf.while_loop(
            lambda i, _: i < 4, outer, (0, placeholder([1, 3])), shapes
        )[1]

    found = totals(graph_file(build, flow=flow), "-o", "y")
    assert found.method == "a traced run"
    # i turns of i + 2 rows.
    assert found.macs == sum(i * (i + 2) * 9 for i in range(4))


def test_only_the_branch_taken_counts():
    def build():
        x = placeholder([2, 3])
        return tf.cond(
            x[0, 0] > 5,
            lambda: x @ tf.ones([3, 7]),
            lambda: x @ tf.ones([3, 2]),
        )

    path = graph_file(build)
    assert totals(path, "--set", "x=9").macs == 42
    assert totals(path).macs == 12


def test_shape_that_depends_on_data():
    def build():
        x = placeholder([5, 3])
        return tf.boolean_mask(x, x[:, 0] >= 0) @ tf.ones([3, 2])

    assert totals(graph_file(build), "-o", "y").macs == 5 * 3 * 2


def test_a_function_called_twice_and_one_output_of_two():
    half = tf.function(lambda x: x @ tf.ones([4, 4]))
    path = saved_function(
        lambda x: {"a": half(half(x)), "b": x @ tf.ones([4, 9])},
        tf.TensorSpec([1, 4]),
    )
    assert [totals(path, *o).macs for o in ([], ["-o", "a"], ["-o", "b"])] == [
        68,
        32,
        36,
    ]


def test_python_and_cut_off_traces_are_never_complete(monkeypatch):
    path = graph_file(lambda: v1.py_func(abs, [placeholder([2])], tf.float32))
    assert result("model_prof", path)["uncounted"][0]["type"] == "PyFunc"
    monkeypatch.setattr(traces, "MAX_RECORDS", 10)
    found = result("model_prof", graph_file(repeated_product))
    assert "cut" in found["uncounted"][0]["reason"]


def test_python_for_loop_is_counted_from_shapes():
    def repeated(x):
        for _ in tf.range(1, 10, 2):
            x = x @ tf.eye(8)
        return x

    path = saved_function(repeated, tf.TensorSpec([1, 8]))
    assert totals(path, "--static").macs == 5 * 64
