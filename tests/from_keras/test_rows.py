"""The rows of a Keras model are the user's layers."""

import math

import keras
import pytest
import tensorflow as tf
from keras import layers as kl

from support import networks
from support.builders import (
    checkpoint,
    export,
    keras_is_at_least,
    needs_keras_3,
    placeholder,
    v1,
)
from support.tools import error, result, run, slow, totals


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
    # Some versions of Keras 3 number the scope of every call.
    assert "net/a/MatMul" in names or "net/a_1/MatMul" in names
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
@pytest.mark.parametrize("mode", ["int4", "ternary", "int8"])
@pytest.mark.parametrize("units", [slow(10), 7])  # an odd number is padded
def test_a_packed_weight_is_a_param(mode, units):
    model = networks.stack((8,), kl.Dense(units))
    try:
        model.quantize(mode)
    except ValueError:
        pytest.skip(f"this Keras has no {mode}")
    others = [w for w in model.weights if w.name != "kernel"]
    expected = 8 * units + sum(math.prod(w.shape) for w in others)
    for path in saved(model), export(model):
        found = result("model_prof", path)
        assert found["totals"]["params"] == expected
        assert found["totals"]["macs"] == 8 * units
        assert "params_partial" not in found


@pytest.mark.skipif(not keras_is_at_least(3, 12), reason="it has no int4")
def test_a_packed_embedding_counts_all_its_rows():
    model = keras.Sequential(
        [keras.Input((3,), dtype="int32"), kl.Embedding(50, 7)]
    )
    model.quantize("int4")
    others = [w for w in model.weights if w.name != "embeddings"]
    expected = 50 * 7 + sum(math.prod(w.shape) for w in others)
    assert totals(saved(model)).params == expected


def test_packing_that_is_not_understood_is_partial():
    def build():
        codes = v1.Variable(tf.ones([4, 4], tf.uint8), name="codes")
        low = tf.cast(tf.bitwise.bitwise_and(codes, 15), tf.float32)
        high = tf.cast(tf.bitwise.right_shift(codes, 4), tf.float32)
        return placeholder([1, 4]) @ tf.concat([low, high], 1)

    assert result("model_prof", checkpoint(build))["params_partial"]


@needs_keras_3
@pytest.mark.parametrize("wrapped_first", [True, False])
def test_a_layer_that_a_wrapper_shares_counts_once(wrapped_first):
    dense = kl.Dense(5)
    layers = [kl.TimeDistributed(dense), dense]
    x = y = keras.Input((7, 5))
    for layer in layers if wrapped_first else reversed(layers):
        y = layer(y)
    found = totals(saved(keras.Model(x, y)))
    assert (found.params, found.macs) == (5 * 5 + 5, 2 * 7 * 5 * 5)


@needs_keras_3
def test_a_cell_that_two_recurrent_layers_share_counts_once():
    cell = kl.SimpleRNNCell(3)
    x = keras.Input((4, 3))
    y = kl.RNN(cell)(kl.RNN(cell, return_sequences=True)(x))
    assert totals(saved(keras.Model(x, y))).params == 2 * 3 * 3 + 3


@needs_keras_3
@pytest.mark.parametrize(
    ("authors", "readers", "shape"),
    [
        ("channels_last", "channels_first", [1, 8, 8, 4]),
        ("channels_first", "channels_last", [1, 16, 8, 8]),
    ],
)
def test_the_file_says_where_an_operations_channels_are(
    authors, readers, shape
):
    try:
        keras.config.set_image_data_format(authors)
        x = keras.Input((16, 12, 4))
        y = kl.Activation("tanh")(keras.ops.image.resize(x, (8, 8)))
        path = saved(keras.Model(x, y))
        keras.config.set_image_data_format(readers)
        found = result("model_prof", path)
    finally:
        keras.config.set_image_data_format("channels_last")
    assert found["layers"][-1]["output_shape"] == shape
    assert found["totals"]["flops"] == (9 + 1) * math.prod(shape)


def test_a_length_that_int32_cannot_hold_is_refused():
    x = keras.Input((None, 4), name="x")
    path = saved(keras.Model(x, kl.LSTM(8)(x)))
    assert "int32" in error("model_prof", path, "-i", "x=1,3000000000,4")
    longest = 2**31 - 1
    assert totals(path, "-i", f"x=1,{longest},4").macs == longest * 12 * 32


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
