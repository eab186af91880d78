"""Which outputs are chosen, and what they need."""

import tensorflow as tf

from support.builders import (
    checkpoint,
    dense,
    edit_meta,
    placeholder,
    trained,
    v1,
    variable,
)
from support.tools import error, restored, run, totals


def test_unknown_op_matters_only_where_it_is_needed():
    edit_meta(
        checkpoint(trained) + ".meta",
        lambda m: m.graph_def.node.add(name="z", op="Mine", input=["y"]),
    )
    assert restored(".", outputs=["y"])
    message = error("model_prof", ".", "-o", "z")
    assert "need Mine" in message
    assert "--op_library" in message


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


def train_on(scores, labels):
    loss = tf.nn.softmax_cross_entropy_with_logits(labels, scores)
    v1.train.AdamOptimizer().minimize(tf.reduce_mean(loss))


def test_ones_in_the_forward_pass_start_no_gradient():
    def build():
        scores = placeholder([None, 3]) @ variable("w", [3, 5])
        train_on(scores, tf.ones_like(scores) / 5)

    found = totals(checkpoint(build))
    assert (found.macs, found.params) == (15, 15)


def test_an_input_that_a_late_product_takes_is_no_label():
    def build():
        query = placeholder([None, 3]) @ variable("w", [3, 5])
        scores = query @ placeholder([5, 100], "candidates")
        train_on(scores, placeholder([None, 100], "labels"))

    assert totals(checkpoint(build)).macs == 3 * 5 + 5 * 100


def test_a_scale_after_the_last_layer_is_part_of_the_model():
    def build():
        y = placeholder([None, 3]) @ variable("w", [3, 5]) * variable("g", [5])
        train_on(y, placeholder([None, 5], "labels"))

    assert totals(checkpoint(build)).params == 15 + 5
