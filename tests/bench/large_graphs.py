"""Does the time to count and to predict a graph grow linearly with its size?"""

import harness
import numpy as np
import tensorflow as tf

from support.builders import placeholder

DEVICE = harness.ROOT / "tests" / "stored" / "device-v1.json"
COMMANDS = {
    "model_prof": [],
    "cost_analysis": ["--static", "--device", DEVICE],
}


def dense_layers(count):
    """Five nodes each, with weights that all differ."""
    rng = np.random.default_rng(0)
    x = placeholder([None, 8])
    for layer in range(count):
        with tf.name_scope(f"block{layer // 20}/dense{layer}"):
            x = tf.nn.relu(x @ rng.random((8, 8), "f4") + rng.random(8, "f4"))
    return x


def chained_branches(count):
    """Each one's predicate follows from that of the one before."""
    x = placeholder([None, 4])
    w = tf.eye(4)
    number = tf.shape(x)[0]
    for _ in range(count):
        number += 1
        x = tf.cond(number > 0, lambda x=x: x @ w, lambda x=x: x + 1)
    return x


def graph(build, count):
    path = harness.WORK / f"{build.__name__}{count}.pb"
    if not path.exists():
        with tf.Graph().as_default() as made:
            tf.identity(build(count), "y")
        path.write_bytes(made.as_graph_def().SerializeToString())
    return path


CASES = {
    "layers": (dense_layers, 5000, 20_000),
    "branches": (chained_branches, 500, 2000),
}
for tool, flags in COMMANDS.items():
    for what, (build, fewer, more) in CASES.items():
        commands = [
            harness.script(tool, graph(build, count), *flags)
            for count in (1, fewer, more)
        ]
        start, few, many = (s for s, _ in harness.side_by_side(*commands))
        harness.target(  # in proportion it would be 4, and if quadratic 16
            f"{tool} on {more:,} {what} over {fewer:,}, past the start of "
            f"{start:.1f} s: {many - start:.1f} s over {few - start:.1f} s",
            (many - start) / (few - start),
            at_most=6,
        )
