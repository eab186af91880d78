"""Which outputs are chosen, and what they need."""

import tensorflow as tf

from support.builders import (
    checkpoint,
    dense,
    edit_meta,
    placeholder,
    trained,
    v1,
)
from support.tools import error, restored, run


def test_unknown_op_matters_only_where_it_is_needed():
    edit_meta(
        checkpoint(trained) + ".meta",
        lambda m: m.graph_def.node.add(name="z", op="Mine", input=["y"]),
    )
    assert restored(".", outputs=["y"])
    assert (
        "need Mine" in (message := error("model_prof", ".", "-o", "z"))
        and "--op_library" in message
    )


def test_outputs_of_a_training_graph():
    def build():
        logits = dense()
        tf.nn.softmax(logits, name="probabilities")
        loss = tf.reduce_mean((logits - placeholder([None, 5], "t")) ** 2)
        loss += tf.nn.l2_loss(v1.trainable_variables()[0])
        v1.summary.scalar("how_bad", loss)
        v1.train.AdamOptimizer().minimize(loss)

    checkpoint(build)
    assert "Outputs:  probabilities (picked" in run("model_prof", ".").out
