"""A random Keras model has the same MACs as its TFLite conversions."""

import random

import keras
import numpy as np
import tensorflow as tf

import model_prof
from support import lite_models
from support.random_models import seeds
from tfgauge import common
from tfgauge.core.request import Request
from tfgauge.lite import counting

layers = keras.layers


def on_an_image(rng, x):
    size = rng.randint(1, 3)
    window = {"padding": "same", "strides": rng.randint(1, 2)}
    if min(x.shape[1:3]) > 4 and rng.random() < 0.5:
        window["padding"] = "valid"
    filters = rng.randint(2, 6)
    choices = [
        lambda: layers.Conv2D(filters, size, activation="relu", **window)(x),
        lambda: layers.Conv2D(filters, 3, padding="same", dilation_rate=2)(x),
        lambda: layers.DepthwiseConv2D(size, depth_multiplier=2, **window)(x),
        lambda: layers.SeparableConv2D(filters, size, **window)(x),
        lambda: layers.Conv2DTranspose(filters, size + 1, **window)(x),
        lambda: layers.MaxPooling2D(size, **window)(x),
        lambda: layers.BatchNormalization()(layers.Dense(filters)(x)),
        lambda: layers.Add()([x, layers.Conv2D(x.shape[-1], 1)(x)]),
        lambda: layers.Concatenate()([x, layers.Conv2D(filters, 1)(x)]),
        lambda: layers.UpSampling2D()(x),
    ]
    return rng.choice(choices)()


def on_a_sequence(rng, x):
    width = rng.randint(2, 6)
    choices = [
        lambda: layers.Conv1D(width, 3, padding="causal", dilation_rate=3)(x),
        lambda: layers.Conv1D(width, 2, strides=2, padding="same")(x),
        lambda: layers.MultiHeadAttention(2, width)(x, x),
        lambda: layers.LayerNormalization()(layers.Dense(width, "tanh")(x)),
    ]
    return rng.choice(choices)()


def random_model(seed):
    rng = random.Random(seed)
    x = image = keras.Input((rng.randint(6, 11), rng.randint(6, 11), 3))
    for _ in range(rng.randint(2, 4)):
        x = on_an_image(rng, x)
    x = layers.Reshape((x.shape[1], -1))(x)
    for _ in range(rng.randint(1, 2)):
        x = on_a_sequence(rng, x)
    return keras.Model(image, layers.Dense(3)(layers.Flatten()(x)))


def check_shapes(path, batch_size):
    """Each tensor's shape, against what the interpreter makes."""
    request = Request(path, batch_size=batch_size)
    job = common.prepare(common.load_model(request), request)
    inferred = counting.from_shapes(job).tensors[0]
    interpreter = tf.lite.Interpreter(
        path,
        experimental_op_resolver_type=tf.lite.experimental.OpResolverType.BUILTIN_REF,
    )
    (feed,) = job.feeds
    interpreter.resize_tensor_input(int(feed.node), feed.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(int(feed.node), np.ones(feed.shape, "float32"))
    interpreter.invoke()
    made = {
        t["index"]: tuple(t["shape"]) for t in interpreter.get_tensor_details()
    }
    for index, operand in inferred.items():
        assert operand.shape == made[index]


@seeds(2, 40)
def test_conversions_keep_the_macs(seed):
    model = random_model(seed)
    expected = model_prof.profile_model(model).macs
    for kind in "float", "int8":
        path = lite_models.from_keras(model, f"{kind}.tflite", kind)
        for batch_size in 1, 3:
            profile = model_prof.profile_model(
                path, batch_size=batch_size, static=True
            )
            assert (profile.macs, profile.partial) == (
                batch_size * expected,
                False,
            )
    check_shapes("float.tflite", batch_size=3)
