"""Each formula on small, unequal sizes, with the arithmetic beside it."""

import math
from pathlib import Path

import pytest
import tensorflow as tf

from support.builders import graph_file, placeholder, v1, variable
from support.tools import result, run, totals
from tfgauge.core.formulas import rules

raw = tf.raw_ops


def x(*shape, dtype=tf.float32):
    return placeholder(shape, dtype=dtype)


def lstm_block(op, **steps):
    return op(
        **steps,
        cs_prev=x(2, 5),
        h_prev=x(2, 5),
        w=x(3 + 5, 4 * 5),
        wci=x(5),
        wcf=x(5),
        wco=x(5),
        b=x(4 * 5),
    ).h


def quantized_product():
    a, b = (
        tf.quantization.quantize(x(*s), 0.0, 1.0, tf.quint8)
        for s in ((2, 3), (3, 5))
    )
    return raw.QuantizedMatMul(
        a=a[0], b=b[0], min_a=a[1], max_a=a[2], min_b=b[1], max_b=b[2]
    ).min_out


def gradient(build, *shapes):
    inputs = [x(*shape) for shape in shapes]
    y = build(*inputs)
    return tf.add_n(
        [tf.size(y) * 0]
        + [
            tf.cast(g, tf.int32)[(0,) * g.shape.rank]
            for g in tf.gradients(y, inputs)
        ]
    )


def conv(padding="VALID", strides=1, **options):
    return lambda a, b: tf.nn.convolution(a, b, strides, padding, **options)


MACS = {
    "transposed product": (
        lambda: tf.matmul(x(3, 2), x(5, 3), True, True),
        2 * 3 * 5,
    ),
    "broadcast product": (
        lambda: x(7, 1, 2, 3) @ x(4, 3, 5),
        7 * 4 * 2 * 3 * 5,
    ),
    "adjoint product": (
        lambda: tf.matmul(x(4, 3, 2), x(4, 3, 5), adjoint_a=True),
        4 * 2 * 3 * 5,
    ),
    "integer product": (
        lambda: x(2, 3, dtype=tf.int32) @ x(3, 5, dtype=tf.int32),
        30,
    ),
    "quantized product": (quantized_product, 2 * 3 * 5),
    "einsum": (
        lambda: tf.einsum("bij,bjk->bik", x(1, 100, 100), x(1, 100, 100)),
        10**6,
    ),
    "einsum with dots": (
        lambda: tf.einsum("...ij,...jk->...ik", x(7, 1, 2, 3), x(4, 3, 5)),
        7 * 4 * 30,
    ),
    "einsum that sums first": (
        lambda: tf.einsum("aij,jk->ik", x(7, 2, 3), x(3, 5)),
        30,
    ),
    "einsum that only moves": (lambda: tf.einsum("ij->ji", x(2, 3)), 0),
    "sparse product": (
        lambda: tf.sparse.sparse_dense_matmul(tf.sparse.eye(4), x(4, 5)),
        4 * 5,
    ),
    "1D": (lambda: conv()(x(2, 9, 3), x(4, 3, 5)), 2 * 6 * 4 * 3 * 5),
    "strided": (
        lambda: conv("SAME", 2)(x(1, 7, 9, 3), x(3, 2, 3, 5)),
        4 * 5 * 6 * 3 * 5,
    ),
    "channels first": (
        lambda: conv(data_format="NCHW")(x(1, 3, 7, 9), x(3, 2, 3, 5)),
        5 * 8 * 6 * 3 * 5,
    ),
    "dilated": (
        lambda: conv(dilations=2)(x(1, 9, 11, 3), x(3, 3, 3, 5)),
        5 * 7 * 9 * 3 * 5,
    ),
    "dilated by way of the batch": (
        lambda: v1.nn.atrous_conv2d(x(1, 9, 11, 3), x(3, 3, 3, 5), 2, "VALID"),
        5 * 7 * 9 * 3 * 5,
    ),
    "dilated 1D": (
        lambda: conv(dilations=3)(x(1, 11, 3), x(2, 3, 5)),
        8 * 2 * 3 * 5,
    ),
    "grouped": (lambda: conv()(x(1, 10, 10, 8), x(3, 3, 2, 8)), 9216),
    "depthwise": (
        lambda: tf.nn.depthwise_conv2d(
            x(1, 5, 6, 3), x(2, 2, 3, 2), [1] * 4, "VALID"
        ),
        4 * 5 * 6 * 4,
    ),
    # Padded to 7 x 8, which leaves 5 x 7 positions for a 3 x 2 kernel.
    "fused padding": (
        lambda: raw.FusedPadConv2D(
            input=x(1, 5, 6, 3),
            paddings=[[0, 0], [1, 1], [1, 1], [0, 0]],
            filter=x(3, 2, 3, 4),
            mode="REFLECT",
            strides=[1] * 4,
            padding="VALID",
        ),
        (5 * 7 * 4) * (3 * 2 * 3),
    ),
    # Resized to 8 x 9 and padded to 10 x 11, which leaves 8 x 10 positions.
    "fused resizing and padding": (
        lambda: raw.FusedResizeAndPadConv2D(
            input=x(1, 5, 6, 3),
            size=[8, 9],
            paddings=[[0, 0], [1, 1], [1, 1], [0, 0]],
            filter=x(3, 2, 3, 4),
            mode="REFLECT",
            strides=[1] * 4,
            padding="VALID",
        ),
        (8 * 10 * 4) * (3 * 2 * 3),
    ),
    "3D": (
        lambda: conv()(x(1, 4, 5, 6, 2), x(2, 2, 2, 2, 7)),
        3 * 4 * 5 * 8 * 2 * 7,
    ),
    "transposed": (
        lambda: tf.nn.conv2d_transpose(
            x(1, 4, 5, 3), x(3, 3, 2, 3), [1, 8, 10, 2], 2
        ),
        4 * 5 * 3 * 9 * 2,
    ),
    "gradients": (
        lambda: gradient(conv(strides=2), (1, 7, 9, 3), (3, 3, 3, 5)),
        2 * 3 * 4 * 9 * 3 * 5,
    ),
    "depthwise gradients": (
        lambda: gradient(
            lambda a, b: tf.nn.depthwise_conv2d(a, b, [1] * 4, "VALID"),
            (1, 5, 6, 3),
            (2, 2, 3, 2),
        ),
        2 * 4 * 5 * 6 * 4,
    ),
    "LSTM cell": (lambda: lstm_block(raw.LSTMBlockCell, x=x(2, 3)), 2 * 8 * 20),
    "LSTM block": (
        lambda: lstm_block(
            raw.BlockLSTM, x=x(7, 2, 3), seq_len_max=tf.constant(6, tf.int64)
        ),
        6 * 2 * 8 * 20,
    ),
    "GRU cell": (
        lambda: (
            raw.GRUBlockCell(
                x=x(2, 3),
                h_prev=x(2, 5),
                w_ru=x(8, 10),
                w_c=x(8, 5),
                b_ru=x(10),
                b_c=x(5),
            ).h
        ),
        2 * 8 * 15,
    ),
    "cuDNN, two layers both ways": (
        lambda: (
            raw.CudnnRNN(
                input=x(7, 2, 3),
                input_h=x(4, 2, 5),
                input_c=x(4, 2, 5),
                params=x(1080),
                direction="bidirectional",
            ).output
        ),
        7 * 2 * 2 * 20 * ((3 + 5) + (10 + 5)),
    ),
}
FLOPS = {
    "integers": (lambda: x(3, 4, dtype=tf.int32) + 1, 0),
    "relu": (lambda: tf.nn.relu(x(3, 4)), 12),
    "batch norm": (
        lambda: v1.nn.fused_batch_norm(
            x(1, 2, 3, 4), x(4), x(4), x(4), x(4), is_training=False
        )[0],
        2 * 24 + 6 * 4,
    ),
    "loss": (
        lambda: (
            raw.SoftmaxCrossEntropyWithLogits(
                features=x(3, 4), labels=x(3, 4)
            ).loss
        ),
        8 * 12,
    ),
    "resize": (lambda: tf.image.resize(x(1, 2, 2, 3), [4, 5]), 9 * 4 * 5 * 3),
    "FFT": (
        lambda: tf.signal.fft(x(3, 16, dtype=tf.complex64)),
        3 * 5 * 16 * 4,
    ),
    "real FFT": (lambda: tf.signal.rfft2d(x(3, 4, 8)), 3 * 2.5 * 32 * 5),
    # 2 channels of (40 - 12) // 7 + 1 = 5 frames. Each is windowed, padded to
    # 16 points for a real FFT of 2.5 N log2 N, and has 9 magnitudes of 3 FLOPs.
    "spectrogram": (
        lambda: raw.AudioSpectrogram(input=x(40, 2), window_size=12, stride=7),
        2 * 5 * (12 + 2.5 * 16 * 4 + 9 * 3),
    ),
    # 2 x 3 frames. Each of 9 bins has a root and two weighted sums, each of 6
    # filters a logarithm, and the cosine transform is a 6 x 4 product.
    "MFCC": (
        lambda: raw.Mfcc(
            spectrogram=x(2, 3, 9),
            sample_rate=16000,
            filterbank_channel_count=6,
            dct_coefficient_count=4,
        ),
        2 * 3 * (9 * (1 + 2 * 2) + 6 + 2 * 6 * 4),
    ),
    # Each element is squared, and has 4 sums over its window of 5, then a
    # scale, a bias, a power and a division.
    "local response normalization": (
        lambda: tf.nn.local_response_normalization(x(1, 2, 3, 7), 2),
        2 * 3 * 7 * (1 + 4 + 4),
    ),
    # Each of 4 x 6 x 3 inputs is weighed and added; 2 x 2 x 3 sums are scaled.
    "resize by area": (
        lambda: raw.ResizeArea(images=x(1, 4, 6, 3), size=[2, 2]),
        2 * (4 * 6 * 3) + 2 * 2 * 3,
    ),
    "3D pool": (
        lambda: tf.nn.max_pool3d(x(1, 4, 4, 6, 3), 2, 2, "VALID"),
        2 * 2 * 3 * 3 * 8,
    ),
}
LIKE_TFPROF = [
    lambda: tf.math.rsqrt(x(3, 4)) - tf.math.log(x(4)) / tf.square(x(3, 1)),
    lambda: tf.nn.softmax(tf.nn.bias_add(x(3, 4), x(4))),
    lambda: (
        tf.nn.l2_loss(x(3, 4))
        + tf.reduce_sum(x(3, 4), 1) * tf.reduce_mean(x(3, 5), 1)
    ),
    lambda: tf.argmax(tf.add_n([x(3, 4), x(3, 4), x(3, 4)]), 1),
    lambda: (
        tf.math.squared_difference(x(3, 4), x(4)) > tf.maximum(-x(3, 4), x(4))
    ),
    lambda: tf.nn.max_pool2d(
        tf.nn.avg_pool2d(x(1, 8, 9, 2), 3, 1, "SAME"), 2, 2, "VALID"
    ),
    lambda: raw.MaxPoolGrad(
        orig_input=x(1, 4, 6, 2),
        orig_output=x(1, 2, 3, 2),
        grad=x(1, 2, 3, 2),
        ksize=[1, 2, 2, 1],
        strides=[1, 2, 2, 1],
        padding="VALID",
    ),
    lambda: raw.AvgPoolGrad(
        orig_input_shape=[1, 4, 6, 2],
        grad=x(1, 2, 3, 2),
        ksize=[1, 2, 2, 1],
        strides=[1, 2, 2, 1],
        padding="VALID",
    ),
    lambda: raw.BiasAddGrad(out_backprop=raw.RsqrtGrad(y=x(3, 4), dy=x(3, 4))),
    lambda: tf.nn.dilation2d(
        x(1, 5, 6, 2), x(2, 3, 2), [1] * 4, "VALID", "NHWC", [1] * 4
    ),
]


@pytest.mark.parametrize("name", MACS)
def test_macs(name):
    build, macs = MACS[name]
    assert totals(graph_file(build), "-o", "y", "--static").macs == macs


@pytest.mark.parametrize("name", FLOPS)
def test_flops(name):
    build, flops = FLOPS[name]
    assert totals(graph_file(build), "-o", "y", "--static").flops == flops


@pytest.mark.parametrize("build", LIKE_TFPROF)
def test_same_figure_as_tfprof(build):
    with tf.Graph().as_default() as graph:
        build()
    options = v1.profiler.ProfileOptionBuilder.float_operation() | {
        "output": "none"
    }
    theirs = v1.profiler.profile(graph, options=options).total_float_ops
    assert totals(graph_file(build), "-o", "y").flops == theirs > 0


def test_non_max_suppression_counts_the_boxes_that_stay():
    """Of five boxes, two repeat others. The three that stay are three pairs."""
    path = graph_file(
        lambda: tf.image.non_max_suppression(
            placeholder([5, 4], "boxes"), placeholder([5], "scores"), 4
        )
    )
    boxes = [[0, left, 1, left + 1] for left in (0, 2, 4, 0, 2)]
    assert totals(path, "--set", f"boxes={boxes}").flops == 5 + 3 * 12


def test_training_op_counts_backward_pass_and_update():
    def build():
        y = tf.matmul(x(2, 3), variable("a", [3, 5])) @ variable("b", [5, 7])
        v1.train.AdamOptimizer().minimize(
            tf.nn.l2_loss(y), gate_gradients=0, name="train"
        )

    found = result("model_prof", graph_file(build), "-o", "train")
    # The first layer forward and for its weights; the second for its input too.
    assert found["totals"]["macs"] == 2 * (2 * 3 * 5) + 3 * (2 * 5 * 7)
    assert found["totals"]["params"] == 15 + 35  # and none of Adam's slots
    assert (
        sum(op["flops"] for op in found["ops"] if "ApplyAdam" in op["type"])
        == 12 * 50
    )


def test_op_without_rule_is_listed_until_one_is_registered(monkeypatch):
    monkeypatch.setattr(rules, "RULES", dict(rules.RULES))
    path = graph_file(lambda: tf.linalg.sqrtm(x(6, 6)) * 2)
    found = result("model_prof", path)
    assert [op["type"] for op in found["uncounted"]] == ["MatrixSquareRoot"]
    assert "partial" in run("model_prof", path).out
    assert run("model_prof", path, "--strict").status == 1
    Path("mine.py").write_text(
        "from tfgauge.rules import Cost, rule\n"
        "rule('MatrixSquareRoot')(\n"
        "    lambda op: Cost(other=op.input(0)[0] ** 3 // 3))"
    )
    assert (
        totals(path, "--rules", "mine.py", "--strict").flops
        == math.pow(6, 3) / 3 + 36
    )
