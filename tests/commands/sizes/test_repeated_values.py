"""A small file may declare a huge tensor of one value."""

import h5py
import numpy as np
import pytest
import tensorflow as tf

from support.builders import graph_file, placeholder
from support.tools import run, sizes_result

SIDE = 10**6


def stats_of(path, name):
    rows = sizes_result(path, "-stats", 1)["tensors"]
    return next(row["stats"] for row in rows if row["name"] == name)


def test_a_constant_that_lists_only_its_first_values():
    def build():
        listed = tf.make_tensor_proto([0.0, 0.0, 3.0], shape=[SIDE, SIDE])
        graph = tf.compat.v1.get_default_graph()
        attrs = {
            "value": tf.compat.v1.AttrValue(tensor=listed),
            "dtype": tf.compat.v1.AttrValue(type=1),
        }
        w = graph.create_op("Const", [], name="w", attrs=attrs).outputs[0]
        return placeholder([1, SIDE]) @ w

    stats = stats_of(graph_file(build), "w")
    assert (stats["zeros"], stats["max"]) == (2, 3)
    assert stats["mean"] == pytest.approx(3)


@pytest.mark.parametrize("chunks", [None, (8, 8)])
def test_an_hdf5_dataset_that_is_mostly_unwritten(chunks):
    with h5py.File("sparse.h5", "w") as file:
        w = file.create_dataset("w", (SIDE, SIDE), "f4", chunks=chunks)
        if chunks:
            w[5, 1000:1002] = [np.nan, 7]
    stats = stats_of("sparse.h5", "w")
    written = 2 if chunks else 0
    assert stats["zeros"] == SIDE**2 - written
    assert (stats["nan"], stats["max"]) == ((1, 7) if chunks else (0, 0))
    assert (
        run("checkpoint_sizes", "sparse.h5", "--check").status == stats["nan"]
    )
    diff = sizes_result("sparse.h5", "--diff", "sparse.h5")["diff"]
    assert [entry["name"] for entry in diff["unread"]] == ["w"]


def test_the_movement_of_a_huge_unwritten_dataset_is_unknown():
    for step in 1, 2:
        with h5py.File(f"m-{step}.h5", "w") as file:
            file.create_dataset("w", (SIDE, SIDE), "f4")
    rows = sizes_result(".", "--all", "-stats", 1)["checkpoints"]
    assert [row["weight_norm"] for row in rows] == [0, 0]
    assert rows[1]["moved"] is None
