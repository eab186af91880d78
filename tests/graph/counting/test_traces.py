"""A trace's silence is not zero, and its names may be TensorFlow's own."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import convert_to_constants

from support.builders import (
    checkpoint,
    control_flow,
    graph_file,
    needs_keras_3,
    placeholder,
    repeated_product,
    saved_function,
    v1,
    variable,
)
from support.random_models import write
from support.tools import cost_result, result, run, totals
from tfgauge.graph.running import traces

W = np.full((4, 4), 0.25, "float32")


def frozen(model, shape):
    function = tf.function(model).get_concrete_function(tf.TensorSpec(shape))
    graph = convert_to_constants.convert_variables_to_constants_v2(function)
    return write(graph.graph.as_graph_def(), "frozen.pb")


def recorded(path, feed):
    options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
    run_meta = v1.RunMetadata()
    with tf.Graph().as_default(), v1.Session() as session:
        with open(path, "rb") as file:
            tf.import_graph_def(v1.GraphDef.FromString(file.read()), name="")
        session.run("y:0", feed, options, run_meta)
    return run_meta


def times_of_products(found):
    return [op["time_us"] for op in found["ops"] if "MatMul" in op["type"]]


def test_a_frozen_lstm_is_counted_and_timed():
    model = keras.Sequential([keras.Input((5, 3)), keras.layers.LSTM(4)])
    path = frozen(model, [1, 5, 3])
    assert totals(path).macs == 5 * (3 + 4) * 4 * 4
    times = times_of_products(cost_result(path))
    assert len(times) == 2
    assert all(times)


def test_two_calls_of_one_function_each_have_their_time():
    once = tf.function(lambda x: tf.tanh(x @ W))
    path = graph_file(lambda: once(once(placeholder([2, 4]))))
    run_meta = write(recorded(path, {"x:0": np.ones((2, 4))}), "run_meta")
    found = result("model_prof", path, "-o", "y", "--run_meta", run_meta)
    assert len(times_of_products(found)) == 2
    assert all(times_of_products(found))
    assert found["totals"]["params"] == 16


def test_a_product_that_a_trace_lacks_is_named():
    path = graph_file(lambda: tf.matmul(placeholder([2, 4]), W, name="product"))
    run_meta = recorded(path, {"x:0": np.ones((2, 4))})
    for device in run_meta.step_stats.dev_stats:
        for stats in device.node_stats:
            if stats.node_name == "product":
                stats.node_name = "elsewhere"
    args = "-o", "y", "--run_meta", write(run_meta, "run_meta")
    found = result("model_prof", path, *args)
    assert found["untimed"] == ["product"]
    assert any("elsewhere" in warning for warning in found["warnings"])


def test_a_product_does_not_stand_for_one_with_another_variable():
    """As the query and the key of an attention layer share their input."""

    def query_and_key():
        x = placeholder([2, 4])
        query = tf.matmul(x, variable("q", [4, 4]), name="query")
        return query + tf.matmul(x, variable("k", [4, 4]), name="key")

    path = checkpoint(query_and_key)
    run("model_prof", path, "-o", "y", "--save_run_meta", "whole")
    with open("whole", "rb") as file:
        run_meta = v1.RunMetadata.FromString(file.read())
    for device in run_meta.step_stats.dev_stats:
        for stats in device.node_stats:
            if stats.node_name == "key":
                stats.node_name = "elsewhere"
    args = "-o", "y", "--run_meta", write(run_meta, "run_meta")
    assert result("model_prof", path, *args)["untimed"] == ["key"]


def test_a_trace_that_is_cut_off_is_partial(monkeypatch):
    monkeypatch.setattr(traces, "MAX_RECORDS", 10)
    done = run("model_prof", graph_file(repeated_product), "--strict")
    assert done.status == 1
    assert "cut the trace off" in done.out


def test_a_tf1_loop_that_is_called_twice():
    def three_products():
        w = variable("w", [4, 4], use_resource=True)
        with control_flow(1):
            return lambda x: v1.while_loop(
                lambda i, x: i < 3, lambda i, x: (i + 1, x @ w), (0, x)
            )[1]

    module = tf.Module()
    module.tower = v1.wrap_function(
        lambda x: three_products()(x), [tf.TensorSpec([2, 4])]
    )
    module.weights = list(module.tower.graph.variables)
    module.call = tf.function(
        lambda x: module.tower(x) + module.tower(-x),
        input_signature=[tf.TensorSpec([2, 4])],
    )
    tf.saved_model.save(module, "saved", module.call)
    found = totals("saved", "--steps", 1)
    assert (found.macs, found.params) == (2 * 3 * (2 * 4 * 4), 16)


def test_dilation_in_a_loop_whose_length_grows():
    def build(x):
        def turn(i, total):
            y = tf.nn.convolution(
                x[:, : 5 + i], tf.ones([3, 2, 2]), padding="SAME", dilations=2
            )
            return i + 1, total + tf.reduce_sum(y)

        return tf.while_loop(lambda i, _: i < 3, turn, (0, 0.0))[1]

    path = saved_function(build, tf.TensorSpec([1, 8, 2]))
    assert totals(path).macs == (5 + 6 + 7) * 3 * 2 * 2


def test_a_random_trip_count_is_said_to_vary():
    def build():
        turns = tf.random.uniform([], 1, 9, tf.int32)
        return tf.while_loop(
            lambda i, x: i < turns,
            lambda i, x: (i + 1, x @ W),
            (0, placeholder([2, 4])),
        )[1]

    assert "vary from run to run" in run("model_prof", graph_file(build)).err


@needs_keras_3
def test_work_that_only_tells_a_shape_is_not_counted():
    layers = [keras.layers.Masking(), keras.layers.LSTM(4)]
    keras.Sequential([keras.Input((6, 3)), *layers]).save("model.keras")
    assert totals("model.keras").macs == 6 * (3 + 4) * 4 * 4


def test_an_op_with_a_function_hides_work_even_on_integers():
    def build():
        square = tf.function(lambda x: x @ x).get_concrete_function(
            tf.TensorSpec([4, 4], tf.int32)
        )
        square.add_to_graph()
        return tf.raw_ops.MapDefun(
            arguments=[placeholder([2, 4, 4], dtype=tf.int32)],
            captured_inputs=[],
            output_types=[tf.int32],
            output_shapes=[[4, 4]],
            f=square,
        )[0]

    found = result("model_prof", graph_file(build), "--static")
    assert [op["type"] for op in found["uncounted"]] == ["MapDefun"]


@pytest.mark.parametrize("dtype", [tf.int32, tf.float32])
def test_an_xla_product(dtype):
    from tensorflow.compiler.tf2xla.python import xla

    def build():
        a = placeholder([2, 3], "a", dtype)
        return xla.dot(a, placeholder([3, 5], "b", dtype))

    assert totals(graph_file(build), "--static").macs == 2 * 3 * 5
