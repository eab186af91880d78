"""Keras models to save with one version of Keras and read with another.

    keras_zoo.py write FOLDER    saves each, with what Keras computes from it
    keras_zoo.py check FOLDER    reads them all with tfgauge, and compares

Both Kerases can make the models of BOTH.
"""

import json
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers as kl

from support.networks import stack
from support.tools import computed, result

IS_KERAS_3 = not keras.__version__.startswith("2.")


def images():
    return stack(
        (12, 12, 3),
        kl.RandomFlip(),
        kl.Rescaling(2.0, offset=-1),
        kl.ZeroPadding2D(((1, 0), (0, 2))),
        kl.Conv2D(4, 3, activation="hard_sigmoid"),
        kl.BatchNormalization(trainable=False),
        kl.DepthwiseConv2D(3, depth_multiplier=2, dilation_rate=2),
        kl.LeakyReLU(0.1),
        kl.SeparableConv2D(5, 2),
        kl.ReLU(6.0),
        kl.Conv2DTranspose(2, 3, strides=2),
        kl.PReLU(shared_axes=[1, 2]),
        kl.MaxPooling2D(),
        kl.Dropout(0.5),
        kl.Flatten(),
        kl.Dense(3, activation=kl.ELU()),
    )


def sequences():
    return stack(
        (5, 3),
        kl.Conv1D(4, 2, padding="causal"),
        kl.Bidirectional(
            kl.LSTM(
                3, recurrent_activation="hard_sigmoid", return_sequences=True
            )
        ),
        kl.GRU(4, reset_after=False, return_sequences=True),
        kl.TimeDistributed(kl.Dense(3)),
        kl.RNN([kl.GRUCell(2), kl.SimpleRNNCell(3)]),
    )


def masks_and_states():
    source = keras.Input((6,), dtype="int32", name="source")
    target = keras.Input((4, 2), name="target")
    words = kl.Embedding(4, 3, mask_zero=True)(source)
    _, hidden, cell = kl.LSTM(5, return_state=True)(words)
    decoded = kl.LSTM(5)(target, initial_state=[hidden, cell])
    return keras.Model([source, target], [decoded, kl.Dense(2)(cell)])


def nested_and_shared():
    tower = stack((4,), kl.Dense(4), kl.BatchNormalization(), kl.Dense(3))
    tower.layers[0].trainable = False
    inner = keras.Input((3,))
    head = keras.Model(inner, [kl.Dense(2)(inner), kl.Dense(2)(inner)])
    left, right = (
        keras.Input((4,), name="left"),
        keras.Input((4,), name="right"),
    )
    first, second = head(kl.Subtract()([tower(left), tower(right)]))
    return keras.Model([left, right], kl.Dot(1)([first, second]))


def attention():
    x = keras.Input((4, 6), name="x")
    y = kl.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    y = kl.LayerNormalization()(kl.Add()([x, y]))
    y = kl.Attention(use_scale=True)([y, x])
    return keras.Model(x, kl.GlobalAveragePooling1D()(y))


def operations():
    ops = keras.ops if IS_KERAS_3 else tf
    x = keras.Input((4, 6), name="x")
    y = kl.Dense(6)(x)
    y = ops.abs(2.0 - y[:, 1:, ::2]) * x[:, :3, :3] + 1.5
    y = ops.transpose(ops.reshape(y, (-1, 1, 9)), (0, 2, 1))
    return keras.Model(x, kl.Dense(2)(ops.stack([y, y], axis=1)))


def normalized():
    scaler = kl.Normalization()
    scaler.adapt(np.arange(12.0).reshape(4, 3) ** 2)
    return stack((3,), scaler, kl.Dense(2))


def frames():
    frame = stack((5, 5, 1), kl.Conv2D(2, 3), kl.BatchNormalization())
    return stack((3, 5, 5, 1), kl.TimeDistributed(frame), kl.ConvLSTM2D(2, 2))


def vocabulary():
    lookup = kl.IntegerLookup()
    lookup.adapt(np.array([3, 3, 3, 1, 1, 2]))
    ids = keras.Input((4,), dtype="int64", name="ids")
    return keras.Model(ids, kl.Embedding(4, 2)(lookup(ids)))


def shared_with_a_nested_model():
    shared = kl.Dense(4)
    x = keras.Input((4,), name="x")
    y = stack((4,), shared, kl.SpectralNormalization(kl.Dense(4)))(x)
    return keras.Model(x, shared(y))


def two_way_states():
    ids = keras.Input((5,), dtype="int32", name="ids")
    words = kl.SpatialDropout1D(0.1)(kl.Embedding(4, 3, mask_zero=True)(ids))
    first = kl.LSTM(2, return_sequences=True, return_state=True)
    steps, *states = kl.Bidirectional(first)(words)
    last = kl.Bidirectional(kl.LSTM(2))(steps, initial_state=states)
    return keras.Model(ids, last)


def removed_from_keras_3():
    return stack(
        (5, 6, 2),
        kl.LocallyConnected2D(3, (2, 3), strides=(1, 2), activation="tanh"),
        kl.ThresholdedReLU(0.1),
        kl.Reshape((8, 3)),
        kl.LocallyConnected1D(2, 3, use_bias=False),
        kl.Permute((2, 1)),
        kl.LocallyConnected1D(2, 2, data_format="channels_first"),
    )


def time_major():
    x = keras.Input((2, 3), batch_size=4, name="x")
    return keras.Model(x, kl.GRU(2, time_major=True, return_sequences=True)(x))


def tensorflow_functions():
    x = keras.Input((32,), name="x")
    y = tf.abs(tf.signal.stft(x, 8, 4, window_fn=tf.signal.hann_window))
    y = tf.concat([y, tf.reduce_mean(y, -1)[:, :, None]], axis=-1)
    y = tf.reshape(y, [tf.shape(y)[0], 42])
    y = tf.tensordot(y, tf.constant(np.ones((42, 2), "float32")), 1)
    return keras.Model(x, kl.Dense(2)(tf.nn.relu6(y)))


def new_in_keras_3():
    x = keras.Input((4, 6), name="x")
    y = kl.GroupQueryAttention(3, 4, 2)(x, x, use_causal_mask=True)
    return keras.Model(x, kl.RMSNormalization()(y))


BOTH = [
    images,
    sequences,
    masks_and_states,
    nested_and_shared,
    attention,
    operations,
    normalized,
    frames,
    vocabulary,
    shared_with_a_nested_model,
]
KERAS_2 = [
    two_way_states,
    removed_from_keras_3,
    time_major,
    tensorflow_functions,
]
MODELS = BOTH + ([new_in_keras_3] if IS_KERAS_3 else KERAS_2)


def suffixes_of(build):
    """An .h5 file holds no vocabulary, and repeats a layer for each model."""
    if build in (vocabulary, shared_with_a_nested_model):
        return [".keras"]
    return [".keras", ".h5"]


def write(build, folder):
    """Save a model with random weights, and return the paths of its files."""
    rng = np.random.default_rng(0)
    model = build()
    for weight in model.weights:
        is_float = "float" in str(getattr(weight, "dtype", ""))
        if is_float and build is not normalized:
            low = 0.5 if "variance" in weight.name else -0.7
            weight.assign(rng.uniform(low, 0.7, weight.shape).astype("float32"))
    arrays = []
    feeds = []
    for number, tensor in enumerate(model.inputs):
        shape = [size or 2 for size in tensor.shape]
        dtype = tf.as_dtype(tensor.dtype).name
        arrays.append(rng.uniform(0, 3.9, shape).astype(dtype))
        path = folder / f"{build.__name__}_{number}.npy"
        np.save(path, arrays[-1])
        feeds.append(f"{tensor._keras_history[0].name}=@{path}")
    given = arrays if len(arrays) > 1 else arrays[0]
    outputs = tf.nest.flatten(model(given, training=False))
    if len(outputs) > 1:  # tfgauge gives them in the order of their names
        named = dict(zip(model.output_names, outputs, strict=True))
        outputs = tf.nest.flatten(named)
    trainable = sum(np.prod(w.shape) for w in model.trainable_weights)
    expected = {
        "feeds": feeds,
        "outputs": [np.asarray(output).tolist() for output in outputs],
        "params": sum(
            int(np.prod(w.shape)) for w in model.weights if hasattr(w, "assign")
        ),
        "trainable_params": int(trainable),
    }
    (folder / f"{build.__name__}.expected").write_text(json.dumps(expected))
    paths = [folder / (build.__name__ + end) for end in suffixes_of(build)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that .h5 is old
        for path in paths:
            model.save(str(path))
    return paths


def check(path):
    expected = json.loads(path.with_suffix(".expected").read_text())
    outputs, job = computed(path, feeds=expected["feeds"])
    assert job.warnings == [], job.stand_ins or job.warnings
    for found, wanted in zip(outputs, expected["outputs"], strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-5)
    found = result("model_prof", path)
    assert found["uncounted"] == []
    for key in "params", "trainable_params":
        assert found["totals"][key] == expected[key]


def files_in(folder):
    return sorted([*folder.glob("*.keras"), *folder.glob("*.h5")])


if __name__ == "__main__":
    action, where = sys.argv[1], Path(sys.argv[2])
    if action == "write":
        for each in MODELS:
            write(each, where)
    else:
        for file in files_in(where):
            print(file.name, flush=True)
            check(file)
