"""A model's total is all of it: shards, assets, vocabularies and constants."""

import json
import os
from pathlib import Path

import h5py
import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from support.builders import needs_keras_3, save_tensors
from support.tools import error, run, sizes_result
from support.trained import classifier


def size_under(folder):
    paths = Path(folder).rglob("*")
    return sum(path.stat().st_size for path in paths if path.is_file())


@needs_keras_3
def test_sharded_keras_weights_are_one_checkpoint():
    model = classifier()
    model.layers[0].bias.assign([np.nan] * 40)
    os.mkdir("sharded")
    model.save_weights("sharded/m.weights.json", max_shard_size=1e-6)
    shards = sorted(Path("sharded").glob("*.h5"))
    assert len(shards) > 1
    for given in "sharded", "sharded/m.weights.json", shards[-1]:
        found = sizes_result(given)
        assert found["total_bytes"] == 4 * 403
        assert found["disk_bytes"] == size_under("sharded")
        assert "others_in_folder" not in found
        done = run("checkpoint_sizes", given, "--check")
        assert done.status == 1 and "body/bias has 40 NaN" in done.out
    shards[0].unlink()
    assert "is missing" in error("checkpoint_sizes", "sharded")


def test_a_saved_model_is_its_whole_folder():
    Path("words.txt").write_text("word\n" * 1000)
    module = tf.Module()
    module.w = tf.Variable(tf.ones([10]))
    module.words = tf.saved_model.Asset("words.txt")
    table = np.arange(100_000, dtype="f4")
    module.call = tf.function(
        lambda i: tf.gather(tf.constant(table, name="table"), i) * module.w,
        input_signature=[tf.TensorSpec([], tf.int32)],
    )
    tf.saved_model.save(module, "saved")
    for given in "saved", "saved/saved_model.pb":
        found = sizes_result(given)
        assert found["disk_bytes"] == size_under("saved")
        assert sum(found["bytes_by_role"].values()) == size_under("saved")
        constant, asset = found["attachments"]
        assert constant["name"] == "table"
        assert constant["bytes"] == pytest.approx(400_000, abs=100)
        assert (asset["name"], asset["bytes"]) == ("assets/words.txt", 5000)
        assert found["inference_bytes"] == 40 + 5000 + constant["bytes"]
    assert "assets/words.txt" in run("checkpoint_sizes", "saved").out


def test_a_keras_files_vocabulary_is_needed_for_inference():
    words = [f"word{i:06}" for i in range(2000)]
    lookup = keras.layers.StringLookup()
    lookup.adapt(words)
    model = keras.Sequential([keras.Input((1,), dtype="string"), lookup])
    model.add(keras.layers.Embedding(2001, 1))
    model.save("model.keras")
    found = sizes_result("model.keras")
    assert found["disk_bytes"] == os.path.getsize("model.keras")
    assert sum(found["bytes_by_role"].values()) == found["disk_bytes"]
    with_line_ends = 11 * 2000
    assert found["inference_bytes"] == pytest.approx(
        4 * 2001 + with_line_ends, abs=20
    )


def test_what_has_no_known_dtype_is_never_called_clean():
    with h5py.File("model.h5", "w") as file:
        file["halves"] = np.full(64, np.nan, ml_dtypes.bfloat16).view("V2")
    done = run("checkpoint_sizes", "model.h5", "--check")
    assert done.status == 1 and "halves has 64 NaN" in done.out
    with h5py.File("model.h5", "w") as file:
        file["odd"] = np.zeros(4, "V3")
    done = run("checkpoint_sizes", "model.h5", "--check", "--json", "r.json")
    assert "not all checked" in done.out and "clean" not in done.out
    checked = json.loads(Path("r.json").read_text())["checked"]
    assert checked[0]["not_checked"] == ["odd"]


def test_share_of_zeros():
    tensors = {"w": [0.0, 0.0, 0.0, 1.0], "w/Adam": [1.0] * 4, "b": [0.0, 2.0]}
    path = save_tensors(**tensors)
    found = sizes_result(path, "-stats", 1)
    shares = {row["name"]: row["zero_share"] for row in found["tensors"]}
    assert shares == {"w": 0.75, "w/Adam": 0, "b": 0.5}
    report = run("checkpoint_sizes", path, "-stats", 1).out
    assert "Zeros: 40.0% of all values, 66.7% of the weights" in report
    assert "75.0%" in report
