"""The rows of a Keras model are the user's layers."""

import keras
import pytest
from keras import layers as kl

from support import networks
from support.builders import export, needs_keras_3
from support.tools import result, run, totals


def saved(model, path="model.keras"):
    model.save(path)
    return path


def oddly_named():
    return networks.stack(
        (6, 6, 2),
        kl.SeparableConv2D(3, 3, name="separable_conv2d"),
        kl.Conv2D(2, 1, name="convolution"),
        kl.Reshape((8, 4), name="Identity"),
        kl.GRU(5, name="while"),
        kl.Dense(4, name="cond"),
        kl.Dropout(0.5, name="moments"),
        kl.Dense(3, name="einsum"),
    )


ODD_MACS = [16 * (18 + 6), 16 * 6, 0, 8 * 9 * 15, 20, 0, 12]


@pytest.mark.parametrize("timing", [[], ["--steps", 1]])
def test_rows_are_those_of_the_summary(timing):
    model = oddly_named()
    found = result("model_prof", saved(model), "--batch_size", 2, *timing)
    rows = [
        (row["name"], row["type"], row["output_shape"], row["params"])
        for row in found["layers"]
    ]
    assert rows == [
        (e.name, type(e).__name__, [2, *e.output.shape[1:]], e.count_params())
        for e in model.layers
    ]
    assert [row["macs"] // 2 for row in found["layers"]] == ODD_MACS
    for key in "flops", "time_us":
        whole = sum(op.get(key, 0) for op in found["ops"])
        by_layer = sum(row.get(key, 0) for row in found["layers"])
        assert by_layer == pytest.approx(whole)


def test_a_saved_model_s_rows_come_near():
    found = result("model_prof", export(oddly_named()))
    rows = [row for row in found["layers"] if row["params"]]
    assert [row["macs"] for row in rows] == [macs for macs in ODD_MACS if macs]
    assert [row["output_shape"] for row in rows][-3:] == [
        [1, 5],
        [1, 4],
        [1, 3],
    ]


@needs_keras_3
def test_a_saved_model_s_attention_and_two_way_rnn_are_one_row_each():
    x = keras.Input((4, 6))
    y = kl.MultiHeadAttention(2, 3)(x, x)
    model = keras.Model(x, kl.Bidirectional(kl.LSTM(2))(y))
    rows = result("model_prof", export(model))["layers"]
    assert [row["params"] for row in rows] == [
        layer.count_params() for layer in model.layers[1:]
    ]


def siamese():
    left = keras.Input((4,), name="left")
    right = keras.Input((4,), name="right")
    tower = keras.Sequential([keras.Input((4,)), kl.Dense(3, name="code")])
    both = kl.Add(name="both")([tower(left), tower(right)])
    heads = [kl.Dense(2, name="a")(both), kl.Dense(5, name="b")(both)]
    return keras.Model([left, right], heads)


def test_a_shared_layer_appears_once_with_its_calls():
    model = siamese()
    found = result("model_prof", saved(model))
    code = f"{model.layers[2].name}/code"
    assert [(r["name"], r["calls"], r["macs"]) for r in found["layers"]] == [
        ("left", 1, 0),
        ("right", 1, 0),
        (code, 2, 2 * 12),
        ("both", 1, 0),
        ("a", 1, 6),
        ("b", 1, 15),
    ]
    assert found["totals"]["params"] == model.count_params()
    assert "Calls" in run("model_prof", "model.keras").out


def test_a_saved_model_s_shared_layer_has_one_row():
    rows = result("model_prof", export(siamese()))["layers"]
    assert sorted(row["macs"] for row in rows if row["macs"]) == [6, 15, 24]


def test_a_file_and_its_export_are_compared_layer_by_layer():
    model = networks.stack((3,), kl.Dense(4, name="a"), kl.Dense(2, name="b"))
    run("model_prof", export(model), "--json", "old.json")
    run("model_prof", saved(model), "--json", "new.json")
    assert result("compare_runs", "old.json", "new.json")["changes"] == []


def test_one_output_has_only_its_own_layers():
    found = result("model_prof", saved(siamese()), "-o", "a")
    assert found["totals"]["params"] == 15 + 8
    assert "b" not in [row["name"] for row in found["layers"]]


def test_any_layer_can_be_the_output():
    found = result("model_prof", saved(oddly_named()), "-o", "convolution")
    assert found["totals"]["macs"] == sum(ODD_MACS[:2])
    assert len(found["layers"]) == 2


def test_ops_and_variables_have_the_names_that_keras_gives_them():
    model = keras.Sequential(
        [keras.Input((3,)), kl.Dense(2, name="a")], name="net"
    )
    names = [op["name"] for op in result("model_prof", saved(model))["ops"]]
    assert "net/a/MatMul" in names
    assert getattr(model.weights[0], "path", "a/kernel") in names


def test_csv_keeps_its_figures_in_their_columns():
    out = run("model_prof", saved(oddly_named()), "--format", "csv").out
    assert out.splitlines()[0] == (
        "Layer,Params,MACs,FLOPs,Output bytes,Type,Output shape,Calls"
    )


def test_channels_first_runs_on_a_cpu():
    first = {"data_format": "channels_first"}
    model = networks.stack(
        (2, 6, 6), kl.Conv2D(3, 3, **first), kl.MaxPooling2D(**first)
    )
    assert totals(saved(model), "--steps", 1).macs == 16 * 18 * 3


@needs_keras_3
def test_packed_weights_are_counted_as_keras_does_and_said_to_be():
    model = networks.stack((8,), kl.Dense(6))
    model.quantize("int4")
    found = result("model_prof", saved(model), "--steps", 1)
    assert found["totals"]["params"] == model.count_params()
    assert found["totals"]["macs"] == 48
    assert ["4-bit" in warning for warning in found["warnings"]] == [True]


@needs_keras_3
def test_unmerged_lora_is_said_to_be_work_on_weights():
    model = networks.stack((8,), kl.Dense(6, name="tuned"))
    model.layers[0].enable_lora(2)
    found = result("model_prof", saved(model))
    assert found["totals"]["params"] == model.count_params()
    assert found["totals"]["trainable_params"] == 16 + 12 + 6
    assert found["totals"]["macs"] == 48 + 8 * 2 * 6
    (warning,) = found["warnings"]
    assert warning.startswith("96 of the MACs") and "tuned" in warning


def test_a_loop_is_no_work_on_weights_alone():
    model = networks.stack(
        (4, 3), kl.LSTM(2, return_sequences=True), kl.LSTM(2), kl.Dense(1)
    )
    assert result("model_prof", saved(model))["warnings"] == []
