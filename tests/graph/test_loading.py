"""Reading model files as people have them."""

import os
from pathlib import Path

import h5py
import keras
import pytest

from support import networks
from support.builders import (
    LFS_POINTER,
    checkpoint,
    dense,
    edit_meta,
    export,
    graph_file,
    needs_keras_3,
    placeholder,
    saved_model_v1,
    trained,
    trained_with_inputs,
    v1,
)
from support.tools import computed, error, restored, totals
from tfgauge.readers.protos.nodes import by_name, make_constant


def test_version_folders_tags_and_signatures():
    saved_model_v1(lambda: ({"in": (x := placeholder([1]))}, -x), "export/9")
    saved_model_v1(trained_with_inputs, "export/10", tags=["odd"], key="only")
    assert restored("export") and restored("export/10/saved_model.pb")
    assert totals("export", "-i", "in=2,3", "-o", "out").macs == 30
    assert "--tags odd" in error("model_prof", "export", "--tags", "serve")


@pytest.mark.parametrize("path", ["model.keras", "model.h5", "exported"])
def test_keras_weights_are_the_saved_ones(path):
    half = keras.initializers.Constant(0.5)
    model = networks.stack(
        (3,),
        keras.layers.Dense(5, kernel_initializer=half, bias_initializer=half),
    )
    if path == "exported":
        export(model)
    else:
        model.save(path)
    os.rename(path, "misnamed.pb")
    assert restored("misnamed.pb")


@needs_keras_3
def test_keras_lookup_table_and_named_inputs():
    inputs = {
        "word": keras.Input((1,), dtype="string", name="word"),
        "size": keras.Input((2,), name="size"),
    }
    ids = keras.layers.StringLookup(vocabulary=["0", "1"])(inputs["word"])
    keras.Model(inputs, [ids, keras.layers.Dense(3)(inputs["size"])]).save(
        "model.keras"
    )
    (found,), _ = computed("model.keras", outputs=["output_0"])
    assert found == 2  # "1", after the unknown word and "0"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"hello", "not a TensorFlow model"),
        (b"\x80\x04K\x01.", "pickle"),
        (LFS_POINTER.encode(), "git lfs pull"),
        (b"node { name: ", "cut off"),
        (b"PK\x03\x04", "cut-off"),
        (b"\x89HDF\r\n\x1a\n", "cut off or damaged"),
        (b"\x08\x07\x12\x07pytorch\x1a\x031.9", "an ONNX model"),
        (b'\x40\0\0\0\0\0\0\0{"a": {"dtype": "F32"}}', "weights but no graph"),
        (b'{"modelTopology": {"node": []}}', "TF.js graph model"),
        (b"backend: tensorflow\nclass_name: Sequential\n", "YAML"),
        (b'{"accuracy": 0.9}', "not a Keras or TF.js model"),
        (b'{"class_name": "Sequential", "conf', "not valid JSON"),
        (b'{"class_name": "Sequential", "config": []}', "has no layers"),
        (b"m.pb".ljust(257, b"\0") + b"ustar\0", "a tar archive"),
        (b"\x0a\x8f\x01\x08\x01\x12\x09/host:CPU", "profiler"),
        (b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "chunked SavedModel"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (None, "cut off"),
    ],
)
def test_wrong_files(content, words):
    whole = Path(graph_file(dense)).read_bytes()
    Path("model.pb").write_bytes(whole[:-30] if content is None else content)
    assert words in error("model_prof", "model.pb")


def test_stale_shapes_pins_versions_and_collections():
    def spoil(meta):
        meta.meta_info_def.tensorflow_version = "0.12.head"
        meta.collection_def["variables"].node_list.value.append("y:0")
        for node in meta.graph_def.node:
            node.device = "/job:worker/device:GPU:7"
            if node.op == "MatMul":
                for shape in node.attr["_output_shapes"].list.shape:
                    shape.dim[1].size = 99

    edit_meta(checkpoint(trained) + ".meta", spoil)
    assert restored(".")


def test_an_empty_shape_in_an_old_graph_is_unknown():
    def age(meta):
        meta.graph_def.versions.producer = 15
        meta.graph_def.node[0].attr["shape"].shape.Clear()
        del meta.graph_def.node[0].attr["_output_shapes"]

    edit_meta(checkpoint(trained) + ".meta", age)
    assert totals(".", "-i", "x=2,3").macs == 30


@needs_keras_3
def test_h5_with_options_that_keras_2_wrote():
    networks.stack((5, 10), keras.layers.LSTM(20)).save("model.h5")
    with h5py.File("model.h5", "r+") as file:
        config = file.attrs["model_config"].replace(
            '"units"', '"time_major": false, "units"'
        )
        file.attrs["model_config"] = config
    assert totals("model.h5").macs == 5 * 30 * 80


def test_frozen_graph_that_still_updates_a_constant():
    def build():
        mean = v1.Variable([3.0], name="mean", use_resource=False)
        return v1.assign_sub(mean, placeholder([1]))

    graph = v1.GraphDef.FromString(Path(graph_file(build)).read_bytes())
    by_name(graph)["mean"].CopyFrom(make_constant("mean", [3.0]))
    Path("graph.pb").write_bytes(graph.SerializeToString())
    assert computed("graph.pb", outputs=["y"])[0] == [2]


def test_a_keras_file_under_another_backend(monkeypatch):
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save("m.keras")
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    assert "KERAS_BACKEND=tensorflow" in error("model_prof", "m.keras")
