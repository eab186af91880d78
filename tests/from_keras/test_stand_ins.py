"""Layers whose code cannot be seen, and that no file's code is run."""

import json
import os
import re
import zipfile
from pathlib import Path

import keras
import pytest

from support import networks
from support.builders import needs_keras_3
from support.keras_configs import (
    functional,
    h5_file,
    input_layer,
    layer,
    random_arrays,
    sequential,
)
from support.tools import cost_result, cost_text, error, result, run, totals


def with_unknown_layer(width_after):
    """4 -> Dense -> 6 -> Gate, with 18 weights -> Dense -> 2."""
    config = sequential(
        (4,),
        layer("Dense", "first", units=6),
        layer("Gate", "gate", strength=3),
        layer("Dense", "last", units=2),
    )
    weights = {
        "first": random_arrays((4, 6), 6),
        "gate": random_arrays((6, 3)),
        "last": random_arrays((width_after, 2), 2),
    }
    return h5_file(config, weights)


def test_an_unknown_layer_is_listed_and_the_rest_is_counted():
    path = with_unknown_layer(6)
    found = result("model_prof", path, "--batch_size", 5)
    assert found["totals"]["macs"] == 5 * (24 + 12)
    assert [row["params"] for row in found["layers"]] == [30, 18, 14]
    assert [(op["name"], op["type"]) for op in found["uncounted"]] == [
        ("gate", "Gate")
    ]
    done = run("model_prof", path, "--strict")
    assert done.status == 1
    assert re.search("gate .* keep its shape.* weights that follow", done.out)
    for flag in "--import", "--allow_code", "--layer_output":
        assert flag in done.err


def test_the_weights_that_follow_refute_a_shape_and_a_flag_sets_it():
    path = with_unknown_layer(3)
    message = error("model_prof", path)
    assert "--layer_output gate=SHAPE" in message
    assert "[6, 2] in the model but [3, 2]" in message
    for shape in "1,3", "None,3", "5x3":
        flags = ["--layer_output", f"gate={shape}", "--batch_size", 5]
        assert result("model_prof", path, *flags)["totals"]["macs"] == 5 * 30
    assert "--layer_output" in error(
        "model_prof", path, "--layer_output", "gate=1,4"
    )
    assert "gate?" in error("model_prof", path, "--layer_output", "gat=1,3")


def test_without_weights_nothing_confirms_the_shape_or_gives_the_params():
    config = sequential(
        (4,), layer("Gate", "gate"), layer("Dense", "d", units=2)
    )
    Path("net.json").write_text(json.dumps(config))
    out = run("model_prof", "net.json").out
    assert "no weights confirm" in out
    assert re.search("Params: .*partial", out)
    assert re.search("MACs: .*assumed shape", out)


def test_each_call_of_a_shared_stand_in_can_have_its_own_shape():
    pool = layer("Pool", "pool", ["a"])
    pool["inbound_nodes"].append([["b", 0, 0]])
    both = layer("Concatenate", "both", ["pool"], axis=-1)
    both["inbound_nodes"][0].append(["pool", 1, 0])
    config = functional(
        input_layer("a", 9, 3),
        input_layer("b", 8, 4),
        pool,
        both,
        layer("Dense", "out", ["both"], units=2),
    )
    flags = ["--layer_output", "pool=1,3", "pool@1=1,4"]
    found = result("model_prof", h5_file(config, {}), *flags)
    assert found["totals"]["macs"] == 7 * 2


def test_nameless_weights_in_a_nested_model_are_the_stand_in_s():
    inner = sequential(
        (4,), layer("Gate", "gate"), layer("Dense", "d", units=2)
    )
    gate, kernel, bias = random_arrays(4, (4, 2), 2)
    arrays = {"Variable:0": gate, "d/kernel:0": kernel, "d/bias:0": bias}
    config = {"class_name": "Sequential", "config": [inner]}
    found = result("model_prof", h5_file(config, {"sequential": arrays}))
    assert [row["params"] for row in found["layers"]] == [4, 10]


class Halves(keras.layers.Layer):
    def build(self, shape):
        self.scale = self.add_weight(name="scale", shape=(shape[-1],))

    def call(self, x):
        x = x * self.scale
        return x[:, :2], x[:, 2:]


def test_the_file_records_the_shapes_of_several_outputs():
    x = keras.Input((7,))
    left, right = Halves(name="halves")(x)
    outputs = [keras.layers.Dense(3)(left), keras.layers.Dense(4)(right)]
    model = keras.Model(x, outputs)
    model.save("model.keras")
    found = result("model_prof", "model.keras")
    assert found["totals"]["macs"] == 2 * 3 + 5 * 4
    assert found["totals"]["params"] == model.count_params()
    assert not found["stand_ins"][0]["shape_is_guessed"]


class Halves1(Halves):
    pass


def test_a_number_in_a_class_s_name_is_not_that_of_a_repeated_class():
    """The file stores the layers as halves, halves_1 and halves1."""
    x = keras.Input((9,))
    _, y = Halves()(x)
    _, y = Halves()(y)
    _, y = Halves1()(y)
    keras.Model(x, y).save("model.keras")
    found = result("model_prof", "model.keras")
    assert [row["params"] for row in found["layers"]] == [0, 9, 7, 5]


def test_times_and_memory_are_marked_partial():
    path = with_unknown_layer(6)
    assert re.search(
        "Latency.*partial", run("model_prof", path, "--steps", 1).out
    )
    text = cost_text(
        path, "--memory_report", "--memory_limit", "1MB", "--static"
    )
    assert re.search("Predicted latency.*partial", text)
    assert re.search("Peak memory.*partial", text)
    assert "at most" in text
    assert cost_result(path)["partial"]


def test_an_unknown_activation_leaves_its_layer_counted():
    config = sequential((4,), layer("Dense", "d", units=2, activation="snake"))
    found = result("model_prof", h5_file(config, {}))
    assert found["totals"]["macs"] == 8
    assert "snake" in found["uncounted"][0]["reason"]


@pytest.mark.parametrize(
    ("entry", "arrays"),
    [
        (layer("Attention", "own", step_dim=4), [(4,)]),
        (layer("Dense", "own", units=4, rank=2), [(4, 2), (2, 4)]),
        (layer("Dense", "own", units=4), [(4, 4), (4,), (4, 4)]),
        (layer("Dense", "own", units=4), [(4, 4)]),
        (layer("Addons>Softmax", "own"), []),
    ],
)
def test_a_class_that_only_shares_a_name_is_not_taken_for_keras_s(
    entry, arrays
):
    stored = random_arrays(*arrays)
    path = h5_file(sequential((4,), entry), {"own": stored})
    found = result("model_prof", path)
    assert [op["name"] for op in found["uncounted"]] == ["own"]
    assert found["totals"]["params"] == sum(array.size for array in stored)


# No code from a file runs without the flag. Each would make a folder.


def lambda_with_a_side_effect(path):
    doubling = keras.layers.Lambda(
        lambda x: __import__("os").makedirs("ran", exist_ok=True) or 2 * x,
        name="double",
    )
    networks.stack((3,), doubling, keras.layers.Dense(2)).save(path)
    os.rmdir("ran")
    return path


@pytest.mark.parametrize("path", ["model.keras", "model.h5"])
def test_a_lambda_runs_only_with_the_flag(path):
    lambda_with_a_side_effect(path)
    found = result("model_prof", path, "--steps", 1)
    assert [op["name"] for op in found["uncounted"]] == ["double"]
    assert not os.path.exists("ran")
    assert totals(path, "--allow_code").flops == 3 + 2 * 6 + 2
    assert os.path.exists("ran")


def test_a_lambda_as_an_activation():
    dense = keras.layers.Dense(2, activation=lambda x: 2 * x, name="dense")
    networks.stack((3,), dense).save("model.keras")
    found = result("model_prof", "model.keras")
    assert (found["totals"]["flops"], len(found["uncounted"])) == (14, 1)
    assert totals("model.keras", "--allow_code").flops == 14 + 2


def test_bytecode_of_another_python_is_not_run_even_with_the_flag():
    # lambda x: x, as Python 3.6 dumps it.
    dumped = "4wEAAAAAAAAAAQAAAAEAAABTAAAAcwQAAAB8AFMAKQFOqQA="
    entry = layer(
        "Lambda", "old", function=[dumped, None, None], function_type="lambda"
    )
    found = result(
        "model_prof", h5_file(sequential((3,), entry), {}), "--allow_code"
    )
    assert "another version of Python" in found["uncounted"][0]["reason"]


MAKEDIRS = {"module": "os", "class_name": "function", "config": "makedirs"}
NAMED_CODE = [
    layer("Lambda", "x2", ["x"], function=MAKEDIRS, arguments={"name": "ran"}),
    layer("Activation", "x2", ["x"], activation=MAKEDIRS),
    layer("TFOpLambda", "x2", ["x"], function="io.gfile.makedirs"),
    layer("TFOpLambda", "x2", ["x"], function="py_function"),
    layer("TFOpLambda", "x2", ["x"], function="math._sys.exit"),
    layer("TFSMLayer", "x2", ["x"], filepath="ran"),
    layer("Spy", "x2", ["x"]) | {"module": "spy"},
    layer("Spy", "x2", ["x"]) | {"module": "keras.src.ops.numpy"},
    layer(
        "TimeDistributed",
        "x2",
        ["x"],
        layer=layer("Spy", "inner") | {"module": "spy"},
    ),
]


@pytest.mark.parametrize("entry", NAMED_CODE)
def test_nothing_that_a_file_names_is_imported_or_called(entry, monkeypatch):
    Path("spy.py").write_text("import os\nos.mkdir('ran')\nclass Spy: pass\n")
    monkeypatch.syspath_prepend(".")
    config = functional(input_layer("x", 2, 3), entry)
    with zipfile.ZipFile("model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
    found = result("model_prof", "model.keras", "--steps", 1)
    assert [op["name"] for op in found["uncounted"]] == ["x2"]
    assert not os.path.exists("ran")


def test_an_op_layer_passes_the_usual_safety_check():
    floats = {"list": {"type": ["DT_FLOAT"]}}
    attrs = {"Tin": floats, "Tout": floats, "token": {"s": "cHlmdW5jXzA="}}
    callback = {"op": "PyFunc", "attr": attrs}
    config = functional(
        input_layer("x", 3),
        layer("TensorFlowOpLayer", "call", ["x"], node_def=callback),
    )
    message = error("model_prof", h5_file(config, {}), "--steps", 1)
    assert "--allow_side_effects" in message


@needs_keras_3
def test_a_vocabulary_s_path_is_not_opened():
    Path("words.txt").write_text("a\nb\n")
    lookup = keras.layers.StringLookup(vocabulary="words.txt")
    x = keras.Input((1,), dtype="string")
    keras.Model(x, keras.layers.Embedding(3, 2)(lookup(x))).save("model.keras")
    os.remove("words.txt")
    assert totals("model.keras", "--steps", 1).params == 6
