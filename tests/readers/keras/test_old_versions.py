"""Files of Keras 1 and early Keras 2, against the arithmetic in numpy."""

import numpy as np
import pytest

from support.keras_configs import (
    functional,
    h5_file,
    input_layer,
    layer,
    random_arrays,
    sequential,
)
from support.tools import computed, result, totals


def assert_computes(path, expected, **inputs):
    feeds = []
    for name, array in inputs.items():
        np.save(name, array[None])
        feeds.append(f"{name}=@{name}.npy")
    (found,), job = computed(path, feeds=feeds)
    assert job.weights_note == "in the model"
    assert not job.stand_ins
    np.testing.assert_allclose(found[0], expected, rtol=1e-4, atol=1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def hard_sigmoid(x):
    return np.clip(0.2 * x + 0.5, 0, 1)


def correlate(image, kernel):
    """Both have their channels first; the kernel is (out, in, rows, cols)."""
    windows = np.lib.stride_tricks.sliding_window_view(
        image, kernel.shape[2:], (1, 2)
    )
    return np.einsum("irckl,oikl->orc", windows, kernel)


def test_keras_1_with_channels_first():
    config = sequential(
        (2, 4, 5),
        layer("ZeroPadding2D", "pad", padding=[1, 0]),  # it stores no ordering
        layer(
            "Convolution2D",
            "conv",
            nb_filter=3,
            nb_row=2,
            nb_col=3,
            subsample=[1, 1],
            border_mode="valid",
            dim_ordering="th",
            bias=True,
            init="glorot_uniform",
            W_regularizer={"name": "WeightRegularizer", "l2": 0.1},
        ),
        layer("Dropout", "drop", p=0.5),
        layer("Flatten", "flat"),
        layer("Dense", "out", output_dim=2, input_dim=45, bias=False),
    )
    x, kernel, bias, dense = random_arrays((2, 4, 5), (3, 2, 2, 3), 3, (45, 2))
    path = h5_file(config, {"conv": [kernel, bias], "out": [dense]}, "1.2.2")
    padded = np.pad(x, [(0, 0), (1, 1), (0, 0)])
    features = correlate(padded, kernel) + bias[:, None, None]
    assert_computes(path, features.reshape(-1) @ dense, input_layer=x)
    assert totals(path).macs == 45 * 12 + 45 * 2
    rows = result("model_prof", path)["layers"]
    assert (rows[1]["type"], rows[1]["output_shape"]) == (
        "Convolution2D",
        [1, 3, 5, 3],
    )


def test_keras_1_s_weight_decay_is_part_of_the_loss():
    l2 = {"name": "WeightRegularizer", "l1": 0.0, "l2": 0.1}
    dense = layer("Dense", "dense", output_dim=20, W_regularizer=l2)
    path = h5_file(sequential((10,), dense), {}, "1.2.2")
    ops = result("model_prof", path, "--train")["ops"]
    squares = [op["flops"] for op in ops if op["type"] in ("Square", "L2Loss")]
    assert max(squares) >= 10 * 20


def test_theano_flips_its_kernels():
    config = sequential(
        (3, 3, 1), layer("Conv2D", "conv", filters=1, kernel_size=[2, 2])
    )
    x, kernel = random_arrays((3, 3, 1), (2, 2, 1, 1))
    path = h5_file(config, {"conv": [kernel, [0]]}, backend="theano")
    flipped = kernel[::-1, ::-1].transpose(3, 2, 0, 1)
    expected = correlate(x.transpose(2, 0, 1), flipped).transpose(1, 2, 0)
    assert_computes(path, expected, input_layer=x)


def last_lstm_output(steps, gates, squash):
    """`gates` has W, U and b for each of i, f, c and o."""
    hidden = np.zeros(2)
    cell = np.zeros(2)
    for x in steps:
        i, f, c, o = (x @ w + hidden @ u + b for w, u, b in gates)
        cell = squash(f) * cell + squash(i) * np.tanh(c)
        hidden = squash(o) * np.tanh(cell)
    return hidden


def test_keras_1_stored_each_gate_apart():
    x, *arrays = random_arrays((4, 3), *[(3, 2), (2, 2), 2] * 4)
    i, c, f, o = (arrays[at : at + 3] for at in range(0, 12, 3))
    lstm = layer(
        "LSTM",
        "lstm",
        output_dim=2,
        activation="tanh",
        inner_activation="hard_sigmoid",
        consume_less="cpu",
        dropout_W=0.2,
        forget_bias_init="one",
    )
    path = h5_file(sequential((4, 3), lstm), {"lstm": arrays}, "1.1.0")
    expected = last_lstm_output(x, [i, f, c, o], hard_sigmoid)
    assert_computes(path, expected, input_layer=x)


def as_cudnn_stores(matrices):
    return np.hstack([matrix.T.reshape(matrix.shape) for matrix in matrices])


def test_cudnn_lstm():
    x, *arrays = random_arrays((4, 3), *[(3, 2), (2, 2), 2] * 4)
    bias = np.concatenate(arrays[2::3])
    stored = [
        as_cudnn_stores(arrays[0::3]),
        as_cudnn_stores(arrays[1::3]),
        np.concatenate([bias / 4, 3 * bias / 4]),
    ]
    config = sequential((4, 3), layer("CuDNNLSTM", "lstm", units=2))
    gates = [arrays[at : at + 3] for at in range(0, 12, 3)]
    path = h5_file(config, {"lstm": stored})
    assert_computes(path, last_lstm_output(x, gates, sigmoid), input_layer=x)
    # As count_params() of the model that was saved, with both biases.
    assert totals(path).params == 3 * 8 + 2 * 8 + 16


def test_cudnn_gru():
    x, bias, *arrays = random_arrays((4, 3), (2, 3, 2), *[(3, 2), (2, 2)] * 3)
    kernels = arrays[0::2]
    recurrent = arrays[1::2]
    stored = [*map(as_cudnn_stores, [kernels, recurrent]), bias.reshape(-1)]
    hidden = np.zeros(2)
    for step in x:
        new = [step @ kernels[gate] + bias[0, gate] for gate in range(3)]
        old = [hidden @ recurrent[gate] + bias[1, gate] for gate in range(3)]
        update = sigmoid(new[0] + old[0])
        reset = sigmoid(new[1] + old[1])
        candidate = np.tanh(new[2] + reset * old[2])
        hidden = update * hidden + (1 - update) * candidate
    config = sequential((4, 3), layer("CuDNNGRU", "gru", units=2))
    assert_computes(h5_file(config, {"gru": stored}), hidden, input_layer=x)


@pytest.mark.parametrize(
    ("mode", "function"),
    [
        ("sum", np.add),
        ("mul", np.multiply),
        ("ave", lambda a, b: (a + b) / 2),
        ("max", np.maximum),
        ("concat", np.append),
        ("dot", lambda a, b: [a @ b]),
        ("cos", lambda a, b: [[a @ b / np.sqrt((a @ a) * (b @ b))]]),
    ],
)
def test_merge(mode, function):
    merge = layer("Merge", "merge", ["a", "b"], mode=mode, dot_axes=[1, 1])
    config = functional(input_layer("a", 3), input_layer("b", 3), merge)
    a, b = random_arrays(3, 3)
    np.save("a", a[None])
    np.save("b", b[None])
    path = h5_file(config, {}, "1.2.2")
    (found,), _ = computed(path, feeds=["a=@a.npy", "b=@b.npy"])
    np.testing.assert_allclose(found[0], function(a, b), rtol=1e-5)


def test_a_sequential_that_starts_by_merging_two_others():
    branches = [
        sequential((width,), layer("Dense", name, output_dim=4))
        for name, width in [("left", 3), ("right", 5)]
    ]
    config = {
        "class_name": "Sequential",
        "config": [
            layer("Merge", "merge", mode="concat", layers=branches),
            layer("Dense", "out", output_dim=2),
        ],
    }
    shapes = {"left": (3, 4), "right": (5, 4), "out": (8, 2)}
    weights = {
        name: random_arrays(shape, shape[1]) for name, shape in shapes.items()
    }
    found = totals(h5_file(config, weights, "1.2.0"))
    assert (found.macs, found.params) == (12 + 20 + 16, 48 + 10)


def test_layers_that_went_with_keras_1():
    config = sequential(
        (3,),
        layer("Highway", "highway", activation="relu", bias=True),
        layer("MaxoutDense", "maxout", output_dim=2, nb_feature=4, bias=True),
        layer("ParametricSoftplus", "soft", alpha_init=0.2, beta_init=5.0),
    )
    x, *highway = random_arrays(3, (3, 3), (3, 3), 3, 3)
    maxout = random_arrays((4, 3, 2), (4, 2))
    soft = random_arrays(2, 2)
    weights = {"highway": highway, "maxout": maxout, "soft": soft}
    gate = sigmoid(x @ highway[1] + highway[3])
    y = gate * np.maximum(0, x @ highway[0] + highway[2]) + (1 - gate) * x
    y = (y @ maxout[0] + maxout[1]).max(axis=0)
    y = soft[0] * np.log1p(np.exp(soft[1] * y))
    assert_computes(h5_file(config, weights, "1.2.2"), y, input_layer=x)


@pytest.mark.parametrize(("mode", "axis"), [(1, 1), (2, 0)])
def test_batch_norm_by_the_input_s_own_statistics(mode, axis):
    norm = layer("BatchNormalization", "norm", mode=mode, axis=-1, epsilon=1e-5)
    x, *weights = random_arrays((4, 3), 3, 3, 3, 3)
    path = h5_file(sequential((4, 3), norm), {"norm": weights}, "1.2.2")
    centred = x - x.mean(axis, keepdims=True)
    normal = centred / np.sqrt(x.var(axis, keepdims=True) + 1e-5)
    assert_computes(path, normal * weights[0] + weights[1], input_layer=x)
    assert totals(path).trainable_params == 6


@pytest.mark.parametrize(
    ("border", "size"), [("valid", 9), ("valid", 10), ("same", 7), ("same", 8)]
)
def test_a_deconvolution_gives_the_size_that_it_was_told(border, size):
    deconvolution = layer(
        "Deconvolution2D",
        "up",
        nb_filter=3,
        nb_row=3,
        nb_col=3,
        subsample=[2, 2],
        border_mode=border,
        dim_ordering="tf",
        output_shape=[None, size, size, 3],
    )
    weights = {"up": random_arrays((3, 3, 2, 3), 3)}
    path = h5_file(sequential((4, 4, 2), deconvolution), weights, "1.2.2")
    (row,) = result("model_prof", path)["layers"]
    assert row["output_shape"] == [1, size, size, 3]


def test_a_nested_model_counts_its_own_building_as_a_call():
    inner = functional(
        input_layer("in", 3), layer("Dense", "dense", ["in"], units=2)
    )
    inner |= {"name": "model", "inbound_nodes": [[["x", 0, 0, {}]]]}
    config = functional(input_layer("x", 3), inner)
    config["config"]["output_layers"] = [["model", 1, 0]]
    x, kernel, bias = random_arrays(3, (3, 2), 2)
    weights = {"model": {"dense_7/kernel:0": kernel, "dense_7/bias:0": bias}}
    assert_computes(h5_file(config, weights), x @ kernel + bias, x=x)


def test_a_layer_that_a_nested_model_shares_is_marked_the_second_time():
    inner = functional(
        input_layer("in", 3), layer("Dense", "d", ["in"], units=3)
    )
    inner |= {"name": "model", "inbound_nodes": [[["x", 0, 0]]]}
    again = layer("Dense", "d", ["model"], units=3) | {"shared_object_id": 2}
    x, kernel, bias = random_arrays(3, (3, 3), 3)
    arrays = {"d/kernel:0": kernel, "d/bias:0": bias}
    config = functional(input_layer("x", 3), inner, again)
    path = h5_file(config, {"model": arrays, "d": arrays}, "2.8.0")
    assert totals(path).params == 12
    assert_computes(path, (x @ kernel + bias) @ kernel + bias, x=x)


def test_one_op_as_a_layer():
    node = {
        "name": "ConcatV2",
        "op": "ConcatV2",
        "input": ["a", "b", "axis"],
        "attr": {
            "N": {"i": "2"},
            "T": {"type": "DT_FLOAT"},
            "Tidx": {"type": "DT_INT32"},
        },
    }
    constants = {"0": [[1, 2]], "2": 1}
    config = functional(
        input_layer("x", 3),
        layer(
            "TensorFlowOpLayer", "op", ["x"], node_def=node, constants=constants
        ),
    )
    (found,), _ = computed(h5_file(config, {}, "2.2.4-tf"))
    assert found.tolist() == [[1, 2, 1, 1, 1]]


def test_what_only_training_needs_never_stops_a_model():
    unknown = {"class_name": "MyOwn", "config": {}}
    dense = layer(
        "Dense",
        "dense",
        units=2,
        kernel_initializer=unknown,
        activity_regularizer=unknown,
        bias_constraint="my_function",
    )
    path = h5_file(sequential((3,), dense), {"dense": random_arrays((3, 2), 2)})
    assert totals(path).macs == 6
