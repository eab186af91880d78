"""Running a job, and what is said when that fails."""

import numpy as np
import tensorflow as tf

from support.builders import graph_file, placeholder, v1
from support.tools import computed, error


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
