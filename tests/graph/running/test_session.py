"""Running a job, and what is said when that fails."""

import numpy as np
import pytest
import tensorflow as tf

from support.builders import graph_file, placeholder, v1
from support.tools import computed, error, with_ones
from tfgauge import common
from tfgauge.core.request import Request
from tfgauge.graph.running.session import Runner


def test_channels_first_runs_on_a_cpu():
    def build():
        y = tf.nn.conv2d(
            placeholder([1, 3, 6, 8]),
            tf.ones([3, 3, 3, 2]),
            [1, 1, 1, 2],
            "VALID",
            "NCHW",
        )
        y = tf.nn.max_pool2d(y, [1, 1, 2, 1], [1, 1, 2, 1], "VALID", "NCHW")
        return tf.nn.conv2d_transpose(
            y, tf.ones([1, 1, 5, 2]), [1, 5, 2, 3], 1, "VALID", "NCHW"
        )

    (y,), _ = computed(graph_file(build))
    np.testing.assert_array_equal(y, np.full((1, 5, 2, 3), 27 * 2))


@pytest.mark.parametrize("rank", [2, 3])
def test_gradients_with_channels_first_equal_those_with_channels_last(rank):
    rng = np.random.default_rng(0)
    image = rng.random([2, *[7, 6, 5][:rank], 3], "f4")
    kernel = rng.random([*[2] * rank, 3, 4], "f4")
    to_first = [0, rank + 1, *range(1, rank + 1)]

    def build(first):
        sizes = "DHW"[-rank:]
        form = f"NC{sizes}" if first else f"N{sizes}C"
        x = tf.constant(image)
        w = tf.constant(kernel)
        y = tf.transpose(x, to_first) if first else x
        y = tf.nn.convolution(y, w, data_format=form)
        y = tf.nn.max_pool(y, 2, 1, "VALID", form)
        y = tf.nn.avg_pool(y, 2, 1, "VALID", form)
        if rank == 2:
            depthwise = tf.reshape(w, [2, 2, 4, 3])
            y = tf.nn.depthwise_conv2d(y, depthwise, [1] * 4, "VALID", form)
        gradients = tf.gradients(tf.square(y), [x, w])
        return tf.concat([tf.reshape(g, [-1]) for g in gradients], 0)

    (first,), _ = computed(graph_file(lambda: build(True)), outputs=["y"])
    (last,), _ = computed(graph_file(lambda: build(False)), outputs=["y"])
    np.testing.assert_allclose(first, last, rtol=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])  # oneDNN has no float64
@pytest.mark.parametrize("form", ["NHWC", "NCHW", "NDHWC", "NCDHW"])
def test_grouped_convolutions_and_their_gradients_equal_xlas(form, dtype):
    rank = len(form) - 2
    rng = np.random.default_rng(0)
    image = rng.random([2, *[7, 6, 5][:rank], 6]).astype(dtype)
    kernel = rng.random([*[2] * rank, 2, 9]).astype(dtype)  # three groups
    if form.startswith("NC"):
        image = np.moveaxis(image, -1, 1)

    def everything(x, w):
        convolve = tf.raw_ops.Conv2D if rank == 2 else tf.raw_ops.Conv3D
        strides = [2 if axis == "H" else 1 for axis in form]
        y = convolve(
            input=x, filter=w, strides=strides, padding="SAME", data_format=form
        )
        tensors = [y, *tf.gradients(tf.square(y), [x, w])]
        return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)

    path = graph_file(
        lambda: everything(tf.constant(image), tf.constant(kernel))
    )
    (found,), _ = computed(path, outputs=["y"])
    expected = tf.function(everything, jit_compile=True)(image, kernel)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_timeout_names_the_likely_cause():
    def blocked():
        queue = v1.FIFOQueue(1, tf.float32, [])
        return tf.while_loop(
            lambda x: x < 1, lambda x: x + queue.dequeue(), [0.0]
        )[0]

    def endless():
        return tf.while_loop(lambda x: x < 1, lambda x: x * 2, [0.0])[0]

    assert "waits on the queue" in error(
        "model_prof", graph_file(blocked, flow=1), "--timeout", 0.3
    )
    assert "never end" in error(
        "model_prof", graph_file(endless), "--timeout", 0.3
    )


def test_an_op_with_no_kernel_here():
    def build():
        x = placeholder([2, 1, 3])
        state = tf.zeros([1, 1, 4])
        return tf.raw_ops.CudnnRNN(
            input=x, input_h=state, input_c=state, params=tf.zeros([144])
        ).output

    message = error("model_prof", graph_file(build), "-o", "y", "--steps", 1)
    assert "This machine cannot run the graph" in message


def test_a_run_that_fails_on_its_inputs():
    def build():
        return tf.gather(
            tf.ones([3]), placeholder([], "i", tf.int32), name="pick"
        )

    args = "--set", "i=7", "--steps", 1
    message = error("model_prof", graph_file(build), *args)
    assert "The run failed at pick" in message
    assert "It was fed i=[]" in message


def test_a_failed_init_op_is_named_when_the_run_fails():
    def build():
        twice = tf.lookup.KeyValueTensorInitializer([1, 1], [2, 3])
        table = v1.lookup.StaticHashTable(twice, -1)
        return table.lookup(placeholder([1], dtype=tf.int32))

    message = error("model_prof", graph_file(build), "-o", "y", "--steps", 1)
    assert "An init op failed" in message


def test_feeds_are_aligned_so_that_no_run_copies_them():
    request = Request(graph_file(lambda: placeholder([300, 7]) + 1))
    job = with_ones(request)
    for _ in range(8):
        with Runner(job, common.session_config(request)) as runner:
            (fed,) = runner.feed.values()
            assert fed.ctypes.data % 64 == 0
            assert (runner.run()[0] == 2).all()
