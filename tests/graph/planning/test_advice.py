"""What the tools tell a user to pass, and what they make up."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support.builders import graph_file, placeholder, v1, variable
from support.tools import error, result, totals


def one_image(shape, add_axis=lambda x: x[None]):
    def build():
        batch = add_axis(placeholder(shape) / 255)
        return tf.nn.conv2d(batch, variable("w", [1, 1, 3, 2]), 1, "SAME")

    return graph_file(build)


@pytest.mark.parametrize(
    "add_axis",
    [
        lambda x: x[None],
        lambda x: tf.expand_dims(x, 0),
        lambda x: tf.reshape(x, [1, 8, 8, 3]),
    ],
)
def test_an_image_that_the_graph_batches_is_one_sample(add_axis):
    found = result("model_prof", one_image([8, 8, 3], add_axis))
    assert found["batch_size"] == 1


def test_an_image_of_free_size_is_asked_for_both_sides():
    path = one_image([None, None, 3])
    assert "-i x=N,N,3" in error("model_prof", path)
    assert result("model_prof", path, "-i", "x=8,8,3")["batch_size"] == 1


def test_an_input_of_unknown_rank_may_be_a_scalar():
    path = graph_file(lambda: placeholder([2]) * placeholder(None, "scale"))
    assert "--set scale=VALUE" in error("model_prof", path)


def test_the_output_of_an_unknown_op_can_be_fed():
    path = graph_file(
        lambda: tf.abs(placeholder([2, 3]), "odd") @ variable("w", [3, 5])
    )
    graph = v1.GraphDef.FromString(Path(path).read_bytes())
    next(node for node in graph.node if node.name == "odd").op = "NoSuchOp"
    Path(path).write_bytes(graph.SerializeToString())
    assert "-i odd=SHAPE" in error("model_prof", path, "-o", "y")
    assert totals(path, "-o", "y", "-i", "odd=2,3", "--steps", 1).macs == 30


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_ids_of_a_keras_embedding_are_random(dtype):
    embedding = keras.layers.Embedding(50, 4, mask_zero=True)
    model = keras.Sequential([keras.Input((6,), dtype=dtype), embedding])
    model.save("model.keras")
    values = result("model_prof", "model.keras")["input_values"]
    assert list(values.values()) == ["random ids below 50"]


@pytest.mark.parametrize(
    "look_up",
    [
        lambda places: tf.gather(variable("places", [16, 4]), places),
        lambda places: tf.gather(
            np.ones((16, 4), "f4"), tf.where(places < 0, places + 16, places)
        ),
    ],
)
def test_a_sequence_longer_than_the_table_of_positions(look_up):
    def build():
        x = placeholder([1, None, 4])
        return x + look_up(tf.range(tf.shape(x)[1])[None])

    def warnings_at(length):
        found = result("model_prof", graph_file(build), "-i", f"x=1,{length},4")
        return " ".join(found["warnings"])

    assert "17 positions in a table of 16" in warnings_at(17)
    assert "positions" not in warnings_at(16)
