"""compare_runs on two models' outputs, and the files of --samples."""

import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import lite_models
from support.builders import export
from support.tools import error, result, run
from tfgauge.commands.compare import two_models

Spec = tf.TensorSpec
X = np.array([[1, 2], [-4, 3], [0.5, 0]], "float32")


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(two_models, "_ROUND_SECONDS", 0.001)
    np.save("x.npy", X)


def saved(path, function, shape=(None, 2), names="x"):
    specs = [Spec(shape, name=name) for name in names]
    signature = tf.function(function).get_concrete_function(*specs)
    tf.saved_model.save(tf.Module(), path, signature)
    return path


def outcome(*args):
    done = run("compare_runs", *args, "--json", "r.json")
    return done.status, json.loads(Path("r.json").read_text()), done.out


@pytest.mark.parametrize("batch_size", [1, 2])
def test_the_gate(batch_size):
    old = saved("old", lambda x: x)
    new = saved("new", lambda z: z + [0.0, 1.0], names="z")
    flags = old, new, "--samples", "x.npy", "--batch_size", batch_size
    status, found, text = outcome(*flags, "--max_error", 0.2)
    assert (found["output_error"], found["top1_agreement"]) == (1 / 4, 2 / 3)
    assert status == 1 and "Failed: the outputs" in text
    assert outcome(*flags, "--max_error", 0.25)[0] == outcome(*flags)[0] == 0


def test_outputs_are_paired_by_name_or_by_shape_and_never_by_order():
    old = saved("old", lambda x: {"a": x, "b": -x, "sum": tf.reduce_sum(x, 1)})
    same = saved("same", lambda x: {"b": -x, "a": x, "0": tf.reduce_sum(x, 1)})
    other = saved("other", lambda x: [x, -x, tf.reduce_sum(x, 1)])
    assert (
        result("compare_runs", old, same, "--max_error", 0)["output_error"] == 0
    )
    status, found, text = outcome(old, other, "--max_error", 9)
    assert (status, found["output_error"]) == (1, None)
    assert "outputs cannot be paired" in text
    assert outcome(old, other)[0] == 0


@pytest.mark.parametrize("dtype", [tf.int8, tf.uint8])
def test_quantized_inputs_and_outputs_are_compared_as_real_values(dtype):
    x = np.random.default_rng(0).uniform(100, 200, (20, 2)).astype("float32")
    np.save("x.npy", x)
    old = saved("old", lambda x: tf.matmul(x, [[1.0, 0.5], [-0.25, 1]]))
    converter = tf.lite.TFLiteConverter.from_saved_model(old)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[x]]
    converter.inference_input_type = converter.inference_output_type = dtype
    Path("q.tflite").write_bytes(converter.convert())
    for pair in [old, "q.tflite"], ["q.tflite", old]:
        found = result("compare_runs", *pair, "--samples", "x.npy")
        assert 0 < found["output_error"] < 3 / 255  # a few roundings to 8 bits


def test_samples_give_both_models_their_free_sizes():
    old = saved("old", lambda x: x, shape=(None, None))
    new = saved("new", lambda z: 2 * z, shape=(None, None), names="z")
    assert (
        result("compare_runs", old, new, "--samples", "x.npy")["output_error"]
        == 1
    )


def test_a_keras_model_agrees_with_its_conversion_but_not_on_made_up_weights():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    model.save("m.keras")
    Path("m.json").write_text(model.to_json())
    lite = lite_models.from_keras(model)
    assert outcome("m.keras", lite, "--max_error", 1e-5)[0] == 0
    status, _, text = outcome("m.json", "m.json", "--max_error", 1)
    assert status == 1 and "made up" in text


def test_a_list_of_outputs_is_paired_with_its_export():
    x = keras.Input((2,))
    model = keras.Model(x, [keras.layers.Dense(3, name=n)(x) for n in "ba"])
    model.save("m.keras")
    if keras.__version__ >= "3":  # Keras 2 keeps the names
        found = result("compare_runs", export(model, "m"), "m.keras")
        assert [row["new_name"] for row in found["outputs"]] == ["b", "a"]
    assert outcome("m.keras", export(model, "n"), "--max_error", 1e-5)[0] == 0


def test_forms_of_samples():
    old = saved("old", lambda x: x)
    new = saved("new", lambda x: x + 1)
    np.save("doubles.npy", np.asfortranarray(X.astype(">f8")))
    np.save("batches.npy", X[:, None])
    np.savez("unnamed.npz", X)
    np.savez_compressed("labelled.npz", x=X, y=[0, 1, 0])
    np.savez("test.npz", y_test=[0, 1, 0], x_test=X)
    for path in (
        "test.npz",
        "doubles.npy",
        "batches.npy",
        "unnamed.npz",
        "labelled.npz",
    ):
        found = result("compare_runs", old, new, "--samples", path)
        assert (found["output_error"], found["judged_samples"]) == (1 / 4, 3)


def test_bad_samples():
    path = saved("m", lambda a, b: a + b, names="ab")
    np.savez("half.npz", a=X)
    np.savez("uneven.npz", a=X, b=X[:2])
    np.savez("empty.npz", a=X[:0], b=X[:0])
    np.savez("wide.npz", a=X.T, b=X.T)
    np.savez("text.npz", a=X.astype(str), b=X)
    np.savez("objects.npz", a=X.astype(object), b=X)
    Path("pickled.npy").write_bytes(pickle.dumps(X))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-5])
    for samples, words in {
        "x.npy": "do not name the model's inputs (a, b)",
        "half.npz": "no array named b",
        "uneven.npz": "differ in their first size",
        "empty.npz": "no samples",
        "wide.npz": "do not fit",
        "text.npz": "takes float32",
        "objects.npz": "pickles are never opened",
        "pickled.npy": "pickles are never opened",
        "cut.npy": "not a whole",
        "absent.npy": "absent.npy: no such file",
    }.items():
        assert words in error("compare_runs", path, path, "--samples", samples)
    flags = "--static", "--max_error", 1
    assert "never runs" in error("compare_runs", path, path, *flags)
