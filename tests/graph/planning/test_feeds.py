"""Inputs: their shapes, and their values as given or made up."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support.builders import (
    checkpoint,
    dense,
    graph_file,
    placeholder,
    v1,
    variable,
)
from support.tools import computed, error, result, totals


@pytest.mark.parametrize("shape", ["4,3", "4x3", "[4, 3]", "(4,3)", "4, 3"])
def test_shapes_as_people_type_them(shape):
    path = graph_file(dense)
    assert totals(path, "-i", f"x:0={shape}", "-o", "y:0,layer/sum").macs == 60


def test_batch_size_files_values_and_inner_tensors():
    path = checkpoint(dense)
    np.save("x.npy", np.zeros((6, 3)))
    assert totals(path, "-i", "x=4,3", "--batch_size", 7).macs == 7 * 15
    assert totals(path, "-i", "x=@x.npy").macs == 6 * 15
    assert totals(path, "-i", "layer/product=2,5").flops == 10
    assert computed(path, values=["x=[[1,2,3]]"])[0][0][0, 0] == 3.5
    assert (
        computed(path, values=["x=2"], batch_size=4)[0][0].tolist()
        == [[3.5] * 5] * 4
    )


def test_tenth_output_of_an_op():
    path = graph_file(lambda: tf.split(placeholder([12, 3]), 12)[10] * 2)
    assert totals(path, "-i", "split:10=5,3", "-o", "y").flops == 15


def test_free_dimension_is_asked_for():
    path = graph_file(
        lambda: -placeholder([None, None, 3]) + placeholder(None, "any")
    )
    assert "Pass -i x=1,N,3 any=SHAPE" in error("model_prof", path)


def test_made_up_values_suit_their_use():
    def build():
        ids = placeholder([1, 50], "ids", tf.int32)
        keep = placeholder(None, "p")
        x = v1.nn.dropout(
            tf.gather(variable("table", [3, 2]), ids), keep_prob=keep
        )
        x = tf.nn.dropout(x, placeholder([], "q"))
        return tf.cond(
            v1.placeholder_with_default(True, [], "is_training"),
            lambda: -x,
            lambda: x,
        )

    assert np.all(computed(graph_file(build))[0][0] == 0.5)


@pytest.mark.parametrize("source", ["queue", "iterator", "default"])
def test_pipelines_become_inputs(source):
    def build():
        if source == "queue":
            queue = v1.FIFOQueue(9, [tf.float32, tf.int32], [[3], []])
            x, _ = queue.dequeue_many(4)
        else:
            x = v1.data.make_initializable_iterator(
                tf.data.Dataset.from_tensors(tf.ones([4, 3]))
            ).get_next()
        if source == "default":
            x = v1.placeholder_with_default(x, [4, 3], "x")
        return x @ variable("w", [3, 5])

    found = result("model_prof", graph_file(build), "--steps", 1)
    assert found["totals"]["macs"] == 60
    assert list(found["inputs"].values()) == [[4, 3]]


def test_sparse_input_and_examples():
    def sparse():
        return tf.sparse.reduce_sum(
            v1.sparse_placeholder(tf.float32, name="s"), 1
        )

    def example():
        features = {
            "a": tf.io.FixedLenFeature([3], tf.float32),
            "b": tf.io.VarLenFeature(tf.int64),
        }
        parsed = tf.io.parse_example(
            placeholder([None], dtype=tf.string), features
        )
        return parsed["a"] + tf.cast(
            tf.sparse.to_dense(parsed["b"]), tf.float32
        )

    (sums,), _ = computed(graph_file(sparse), batch_size=3)
    assert sums.tolist() == [1, 1, 1]
    (sums,), _ = computed(graph_file(example), batch_size=2)
    assert sums.tolist() == [[2, 2, 2], [2, 2, 2]]


def test_what_only_the_user_can_supply():
    path = graph_file(
        lambda: tf.audio.decode_wav(placeholder([], "wav", tf.string)).audio * 2
    )
    assert "-i wav=@FILE" in error("model_prof", path)
    Path("a.wav").write_bytes(
        tf.audio.encode_wav(tf.zeros([80, 1]), 8000).numpy()
    )
    assert totals(path, "-i", "wav=@a.wav").flops == 80
    path = graph_file(
        lambda: tf.nn.conv2d_transpose(
            placeholder([None, 2, 2, 1]), tf.ones([1] * 4), [16, 2, 2, 1], 1
        )
    )
    assert "--batch_size 16" in error("model_prof", path)


@pytest.mark.parametrize(
    ("name", "at_inference"),
    [
        ("inference/is_training", False),
        ("retrieval/is_training", False),
        ("train/is_test", True),
        ("is_training/flag", False),
    ],
)
def test_a_switch_goes_by_its_own_name_before_its_scope(name, at_inference):
    def build():
        x = placeholder([1, 3])
        w = variable("w", [3, 3])
        is_inference = tf.equal(placeholder([], name, tf.bool), at_inference)
        return tf.cond(is_inference, lambda: x @ w, lambda: x @ w @ w)

    assert totals(graph_file(build)).macs == 3 * 3


def test_ids_fit_the_axis_that_they_index():
    def build():
        ids = placeholder([20], dtype=tf.int32)
        return tf.gather(variable("table", [100, 4]), ids, axis=1)

    found = result("model_prof", graph_file(build), "--steps", 1)
    assert found["input_values"] == {"x": "random ids below 4"}


def test_the_height_of_one_image_is_not_the_batch_of_other_inputs():
    def build():
        image = placeholder([None, None, 3])[None]
        pixels = tf.nn.conv2d(image, variable("w", [1, 1, 3, 2]), 1, "SAME")
        extra = placeholder([None, 5], "extra") @ variable("v", [5, 2])
        return tf.reduce_sum(pixels, [1, 2]) + extra

    found = totals(graph_file(build), "-i", "x=8,8,3")
    assert found.macs == 8 * 8 * 3 * 2 + 5 * 2
