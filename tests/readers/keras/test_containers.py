"""The files that a Keras model and its weights come in."""

import json
import os
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from support import keras_configs, networks
from support.builders import LFS_POINTER, needs_keras_3
from support.tools import computed, error, result, run, sizes_result
from tfgauge.readers.checkpoints.hdf5 import H5Store


@pytest.fixture
def model():
    return networks.stack(
        (3,),
        keras.layers.Dense(200, name="wide"),
        keras.layers.Dense(100, name="middle"),
        keras.layers.Dense(2, name="out"),
    )


def assert_restored(model, path, **options):
    (found,), job = computed(path, **options)
    assert job.warnings == []
    np.testing.assert_allclose(found, model(np.ones((1, 3))), atol=1e-5)


def test_an_architecture_alone_has_its_counts(model):
    Path("net.json").write_text(model.to_json())
    found = result("model_prof", "net.json")
    assert found["totals"]["macs"] == 600 + 20_000 + 200
    assert found["totals"]["params"] == model.count_params()
    assert found["weights"] == "made up"


@pytest.mark.parametrize("name", ["net.weights.h5", "epoch_9.weights.h5"])
def test_weights_are_found_beside_an_architecture(model, name):
    Path("net.json").write_text(json.dumps(model.to_json()), "utf-16")
    model.save_weights(name)
    assert_restored(model, "net.json")
    assert_restored(model, ".")


def test_in_a_folder_a_whole_model_comes_before_an_architecture(model):
    model.save("net.h5")
    other = networks.stack((3,), keras.layers.Dense(7))
    Path("old.json").write_text(other.to_json())
    assert_restored(model, ".")


def test_weights_by_order_when_the_layers_were_named_anew(model):
    Path("net.json").write_text(json.dumps(model.get_config()))
    arrays = {f"dense_{i}": e.get_weights() for i, e in enumerate(model.layers)}
    os.mkdir("run")
    with h5py.File("run/old.h5", "w") as file:
        keras_configs.write_weights(file, arrays)
    assert_restored(model, "net.json", weights="run/old.h5")


def test_keras_2_13_numbered_its_layers_by_twos(model):
    Path("net.json").write_text(model.to_json())
    with h5py.File("net.weights.h5", "w") as file:
        for layer, suffix in zip(model.layers, ["", "_2", "_4"], strict=True):
            group = f"_layer_checkpoint_dependencies/dense{suffix}/vars"
            for number, array in enumerate(layer.get_weights()):
                file[f"{group}/{number}"] = array
    assert_restored(model, "net.json")


def test_weights_of_another_model(model):
    Path("net.json").write_text(model.to_json())
    other = networks.stack((3,), keras.layers.Dense(7, name="wide"))
    other.save_weights("other.weights.h5")
    message = error("model_prof", "net.json", "--model", "other.weights.h5")
    assert "[3, 200] in the model but [3, 7]" in message
    found = result("model_prof", "net.json")
    assert found["weights"] == "made up"
    assert "does not fit" in found["warnings"][0]


def test_weights_that_are_only_a_pointer(model):
    Path("net.json").write_text(model.to_json())
    Path("net.h5").write_text(LFS_POINTER)
    found = result("model_prof", "net.json")
    assert found["weights"] == "made up"
    assert "git lfs pull" in found["warnings"][0]


def test_a_file_that_was_read_can_be_saved_again(model):
    model.save("net.h5")
    _, job = computed("net.h5")
    model.layers[-1].bias.assign([1, 2])
    model.save("net.h5")
    assert_restored(model, "net.h5")
    assert job.outputs == ["output_0"]  # it was alive all along


def test_weights_alone_are_named_as_such(model):
    model.save_weights("net.weights.h5")
    assert "weights but no model" in error("model_prof", "net.weights.h5")


def test_an_unzipped_archive_and_a_compressed_one(model):
    model.save("net.keras")
    with zipfile.ZipFile("net.keras") as archive:
        archive.extractall("folder")
    assert_restored(model, "folder")
    with zipfile.ZipFile("small.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in Path("folder").iterdir():
            archive.write(path, path.name)
    assert_restored(model, "small.keras")
    assert "is an input" in error(
        "model_prof", "folder", "--json", "folder/model.weights.h5"
    )


@needs_keras_3
def test_sharded_weights(model):
    Path("net.json").write_text(model.to_json())
    model.save_weights("net.weights.json", max_shard_size=80_500 / 2**30)
    shards = sorted(Path().glob("net_*.weights.h5"))
    assert len(shards) > 1
    assert_restored(model, "net.json")
    assert_restored(model, "net.json", weights="net.weights.json")
    shards[0].unlink()
    message = error("model_prof", "net.json", "--model", "net.weights.json")
    assert f"{shards[0]}, a shard of net.weights.json, is missing" in message


def write_tfjs(model):
    """With the last kernel in bytes, and the shards cut inside a number."""
    out = model.layers[-1]
    steps = np.arange(200, dtype="uint8").reshape(100, 2)
    out.set_weights([steps * 0.01 - 1, np.ones(2)])
    entries = []
    data = b""
    for layer in model.layers:
        for name, array in zip(
            ["kernel", "bias"], layer.get_weights(), strict=True
        ):
            entry = {
                "name": f"{layer.name}/{name}",
                "shape": array.shape,
                "dtype": "float32",
            }
            if entry["name"] == "out/kernel":
                entry["quantization"] = {
                    "dtype": "uint8",
                    "scale": 0.01,
                    "min": -1,
                }
                array = steps
            entries.append(entry)
            data += array.tobytes()
    Path("shard1").write_bytes(data[:1001])
    Path("shard2").write_bytes(data[1001:])
    content = {
        "modelTopology": {"model_config": json.loads(model.to_json())},
        "weightsManifest": [
            {"paths": ["shard1", "shard2"], "weights": entries}
        ],
    }
    Path("model.json").write_text(json.dumps(content))


def test_a_tfjs_layers_model(model):
    write_tfjs(model)
    assert_restored(model, ".")
    listed = sizes_result(".", "--check")
    assert listed["inference_bytes"] == 4 * (21_102 - 200) + 200
    (kernel,) = [t for t in listed["tensors"] if t["name"] == "out/kernel"]
    assert kernel["stats"]["max"] == pytest.approx(199 * 0.01 - 1)
    Path("shard2").write_bytes(b"\0")
    assert run("checkpoint_sizes", ".", "--check").status == 1
    assert "cut off" in error("model_prof", "model.json")
    os.remove("shard2")
    found = result("model_prof", "model.json")
    assert found["weights"] == "made up"
    assert "shard2 is missing" in found["warnings"][0]


@pytest.mark.parametrize("path", ["net.keras", "net.h5"])
def test_counting_neither_reads_nor_makes_the_weights(model, path, monkeypatch):
    model.save(path)
    made = []
    initializer = keras.initializers.GlorotUniform
    make = initializer.__call__

    def note(self, shape, *args, **kwargs):
        if tf.executing_eagerly():  # a trace allocates nothing
            made.append(tuple(shape))
        return make(self, shape, *args, **kwargs)

    monkeypatch.setattr(initializer, "__call__", note)
    monkeypatch.delattr(H5Store, "array")
    assert result("model_prof", path)["totals"]["params"] == 21_102
    assert made == [(3, 200), (100, 2)]  # only the small ones
