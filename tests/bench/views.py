"""Each view's time at 100,000 nodes against 10,000."""

import harness
import tensorflow as tf

from model_prof import print_model_analysis

OPTIONS = {"max_depth": 10**6, "output": "none"}


def chain(size):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2])
        for i in range(size):
            x = tf.negative(x, f"block{i // 100}/op")
    return graph


small, large = chain(10_000), chain(100_000)
for view in "scope", "op", "graph", "code":
    a, b = (
        harness.seconds(
            lambda g=graph, v=view: print_model_analysis(
                g, None, None, v, OPTIONS
            )
        )
        for graph in (small, large)
    )
    harness.target(f"{view} view, {b:.1f} s over {a:.1f} s", b / a, at_most=15)
