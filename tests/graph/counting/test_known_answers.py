"""Counts that were worked out from layer shapes, or published."""

import math

import keras
import pytest
import tensorflow as tf
from keras import layers

from support import networks
from support.builders import export, graph_file, placeholder, saved_function, v1
from support.tools import totals

# Trainable params and MACs of keras.applications at 224 x 224 with 1,000
# classes. The exact figures are sums over the layers' shapes, which
# macs_from_layer_shapes() does again. Beside each stands the published one.
NETWORKS = {
    "ResNet50": (25_583_592, 3_857_973_248),  # 3.8 G in He et al. 2015 (v1)
    "VGG16": (138_357_544, 15_470_264_320),  # torchvision: 15.47 G
    "MobileNet": (4_231_976, 568_740_352),  # TF-Slim: 569 M
    "MobileNetV2": (3_504_872, 300_774_272),  # torchvision: 0.301 G
    "DenseNet121": (7_978_856, 2_834_161_664),  # torchvision: 2.834 G
    "ConvNeXtTiny": (28_589_128, 4_455_531_264),  # torchvision: 4.456 G
}
# The input's shape, the batch size, the layer, and its MACs.
LAYERS = {
    # 8 x 8 positions of 2 filters, each of 3 x 3 x 3.
    "Conv2D": (
        (10, 10, 3),
        1,
        lambda x: layers.Conv2D(2, 3)(x),
        8 * 8 * 2 * 27,
    ),
    # Four projections between 16 and 2, then 10 x 10 scores and their use.
    "attention": (
        (10, 16),
        1,
        lambda x: layers.MultiHeadAttention(1, 2)(x, x),
        4 * (10 * 16 * 2) + 2 * (10 * 10 * 2),
    ),
    # 3 x 5 steps, each from 10 inputs and 20 states to 4 gates of 20.
    "LSTM": (
        (5, 10),
        3,
        lambda x: layers.LSTM(20)(x),
        3 * 5 * (10 + 20) * 4 * 20,
    ),
    # A transposed convolution goes by its input: each element meets a kernel.
    "transposed": (
        (1, 1, 32),
        1,
        lambda x: layers.Conv2DTranspose(1, 3)(x),
        32 * (3 * 3 * 1),
    ),
    "transposed 3D": (
        (4, 4, 4, 3),
        1,
        lambda x: layers.Conv3DTranspose(2, 2, 2)(x),
        (4 * 4 * 4 * 3) * (2 * 2 * 2 * 2),
    ),
    # 8 x 8 positions of 8 filters, each of which sees 8 / 4 channels.
    "grouped": (
        (10, 10, 8),
        1,
        lambda x: layers.Conv2D(8, 3, groups=4)(x),
        8 * 8 * 8 * (3 * 3 * 2),
    ),
}


def macs_from_layer_shapes(model):
    """Each layer's kernel is applied once at each position of its output."""
    macs = 0
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            macs += macs_from_layer_shapes(layer)
        elif isinstance(
            layer, layers.Conv2D | layers.DepthwiseConv2D | layers.Dense
        ):
            positions = math.prod(layer.output.shape[1:-1])
            macs += positions * math.prod(layer.weights[0].shape)
    return macs


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_network(name):
    model = networks.application(name)
    assert macs_from_layer_shapes(model) == NETWORKS[name][1]
    found = totals(export(model), "--static")
    assert (found.trainable_params, found.macs) == NETWORKS[name]
    assert found.params == model.count_params()


@pytest.mark.slow
def test_bert_base():
    found = totals(export(networks.transformer(12, 768, 12, 128)), "--static")
    tokens = 128
    width = 768
    # A block has four projections and a feed-forward pair four times as wide,
    # then the attention scores and their use. The pooler takes one token.
    block = 12 * tokens * width**2 + 2 * tokens**2 * width
    assert found.macs == 12 * block + width**2 == 11_174_215_680
    # Each product has a bias, and each layer norm a scale and an offset.
    embeddings = (30522 + 512 + 2) * width + 2 * width
    block = 12 * width**2 + (4 + 4 + 1) * width + 2 * 2 * width
    pooler = width**2 + width
    assert (
        found.trainable_params
        == embeddings + 12 * block + pooler
        == 109_482_240
    )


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
        assert found.params == (10 + 20 + 1) * 4 * 20


def test_initializers_are_left_out_and_twice_is_the_same():
    def build():
        a, b = (v1.Variable(tf.random.normal(s)) for s in ([25, 16], [16, 9]))
        tf.matmul(a, b)

    path = graph_file(build)
    assert [totals(path).flops for _ in range(2)] == [2 * 25 * 16 * 9] * 2


def test_einsum():
    spec = tf.TensorSpec([1, 100, 100])
    path = saved_function(
        lambda a, b: tf.einsum("bij,bjk->bik", a, b), spec, spec
    )
    assert totals(path).macs == 100 * 100 * 100


@pytest.mark.parametrize("flow", [1, 2])
def test_cond(flow):
    def build():
        x = placeholder([3, 4])
        return (
            tf.cond(placeholder([], "p", tf.bool), lambda: x - 2, lambda: x * 3)
            + 3
        )

    # One side of the branch, and the sum after it, on 3 x 4 elements.
    assert totals(graph_file(build, flow=flow)).flops == 2 * 12
