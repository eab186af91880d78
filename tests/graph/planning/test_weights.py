"""Where variables and lookup tables get their values."""

import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support.builders import (
    LFS_POINTER,
    checkpoint,
    dense,
    graph_file,
    placeholder,
    save_tensors,
    saved_model_v1,
    trained,
    v1,
    variable,
)
from support.tools import computed, error, restored, result


def test_npz_and_its_mismatches():
    checkpoint(trained)
    np.savez(
        "w.npz", **{"w:0": np.full((3, 5), 0.5, "f"), "b": np.full(5, 0.5, "f")}
    )
    assert restored("model.ckpt.meta", weights="w.npz")
    np.savez("w.npz", w=np.ones((3, 5)), extra=np.ones(2))
    warnings = " ".join(
        result("model_prof", "model.ckpt.meta", "--model", "w.npz")["warnings"]
    )
    assert "not in the graph: extra" in warnings and "made up: b" in warnings
    np.savez("w.npz", w=np.ones((4, 5)))
    assert "[4, 5]" in error(
        "model_prof", "model.ckpt.meta", "--model", "w.npz"
    )


@pytest.mark.parametrize(
    ("content", "why"), [(None, "is missing"), (LFS_POINTER, "Git LFS")]
)
def test_absent_data_means_made_up_weights(content, why):
    shard = Path(checkpoint(trained) + ".data-00000-of-00001")
    if content:
        shard.write_text(content)
    else:
        shard.unlink()
    found = result("model_prof", ".", "--steps", 1)
    assert found["weights"] == "made up" and why in found["warnings"][0]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("sharded", [False, True])
def test_partitioned_and_v1_checkpoints(version, sharded):
    def build():
        rows = v1.random_uniform_initializer(0.5, 0.5)
        w = v1.get_variable(
            "w",
            [4, 5],
            initializer=rows,
            partitioner=v1.fixed_size_partitioner(2),
        )
        return placeholder([1, 4]) @ tf.convert_to_tensor(w)

    assert restored(
        checkpoint(build, write_version=version, sharded=sharded).split("-")[0]
        + ".meta"
    )


def test_no_initializer_reads_the_authors_disk():
    def build():
        start = tf.raw_ops.RestoreV2(
            prefix="/their/ckpt",
            tensor_names=["w"],
            shape_and_slices=[""],
            dtypes=[tf.float32],
        )
        return placeholder([1, 3]) @ v1.Variable(
            tf.ensure_shape(start[0], [3, 5])
        )

    assert (
        result("model_prof", graph_file(build), "--steps", 1)["weights"]
        == "made up"
    )


def lookup(path):
    table = v1.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), -1
    )
    x = placeholder([1], dtype=tf.string)
    return {"in": x}, table.lookup(x)


def test_tables_and_assets():
    Path("words.txt").write_text("0\n1\n")
    assets = {
        "assets_collection": lambda: v1.get_collection(
            v1.GraphKeys.ASSET_FILEPATHS
        )
    }
    saved_model_v1(lambda: lookup(os.path.abspath("words.txt")), **assets)
    path = graph_file(lambda: lookup("/their/words.txt")[1])
    assert computed(path)[0] == [1]  # found beside the graph
    os.remove("words.txt")
    assert computed("saved")[0] == [1]
    (y,), job = computed(path)
    assert y == -1 and "table is empty" in job.warnings[0]


def test_weights_of_another_model_are_refused():
    def build():
        v1.train.create_global_step()
        return dense() + variable("rate", [])

    other = save_tensors("./other", v=[1.0], rate=1.0)
    said = error("model_prof", checkpoint(build) + ".meta", "--model", other)
    assert "has none of the model's weights" in said
