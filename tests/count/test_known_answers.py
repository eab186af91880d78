"""Counts that were worked out from layer shapes, or published."""

import keras
import pytest
import tensorflow as tf
from keras import layers

from support import networks
from support.builders import export, graph_file, placeholder, saved_function, v1
from support.tools import totals

NETWORKS = {
    "ResNet50": (25_583_592, 3_857_973_248),
    "VGG16": (138_357_544, 15_470_264_320),
    "MobileNet": (4_231_976, 568_740_352),
    "MobileNetV2": (3_504_872, 300_774_272),
    "DenseNet121": (7_978_856, 2_834_161_664),
    "ConvNeXtTiny": (28_589_128, 4_455_531_264),
}
LAYERS = {
    "Conv2D": ((10, 10, 3), 1, lambda x: layers.Conv2D(2, 3)(x), 3456),
    "attention": (
        (10, 16),
        1,
        lambda x: layers.MultiHeadAttention(1, 2)(x, x),
        1680,
    ),
    "LSTM": ((5, 10), 3, lambda x: layers.LSTM(20)(x), 36_000),
    "transposed": (
        (1, 1, 32),
        1,
        lambda x: layers.Conv2DTranspose(1, 3)(x),
        288,
    ),
    "transposed 3D": (
        (4, 4, 4, 3),
        1,
        lambda x: layers.Conv3DTranspose(2, 2, 2)(x),
        3072,
    ),
    "grouped": (
        (10, 10, 8),
        1,
        lambda x: layers.Conv2D(8, 3, groups=4)(x),
        9216,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_network(name):
    found = totals(export(networks.application(name)), "--static")
    assert (found.trainable_params, found.macs) == NETWORKS[name]
    if name == "ResNet50":
        assert found.params == 25_636_712


@pytest.mark.slow
def test_bert_base():
    found = totals(export(networks.transformer(12, 768, 12, 128)), "--static")
    assert (found.trainable_params, found.macs) == (109_482_240, 11_174_215_680)


@pytest.mark.parametrize("form", ["SavedModel", "keras"])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, form):
    shape, batch, apply, macs = LAYERS[name]
    x = keras.Input(shape)
    model = keras.Model(x, apply(x))
    path = export(model) if form == "SavedModel" else "model.keras"
    model.save("model.keras")
    found = totals(path, "--batch_size", batch, "--static")
    assert (found.macs, found.params) == (macs, model.count_params())
    if name == "LSTM":
        assert found.params == 2480


def test_initializers_are_left_out_and_twice_is_the_same():
    def build():
        a, b = (v1.Variable(tf.random.normal(s)) for s in ([25, 16], [16, 9]))
        tf.matmul(a, b)

    path = graph_file(build)
    assert [totals(path).flops for _ in range(2)] == [7200, 7200]


def test_einsum():
    spec = tf.TensorSpec([1, 100, 100])
    path = saved_function(
        lambda a, b: tf.einsum("bij,bjk->bik", a, b), spec, spec
    )
    assert totals(path).macs == 1_000_000


@pytest.mark.parametrize("flow", [1, 2])
def test_cond(flow):
    def build():
        x = placeholder([3, 4])
        return (
            tf.cond(placeholder([], "p", tf.bool), lambda: x - 2, lambda: x * 3)
            + 3
        )

    assert totals(graph_file(build, flow=flow)).flops == 24
