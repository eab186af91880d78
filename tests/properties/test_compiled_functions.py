"""A random function counts the same from its HLO as from its graph."""

import random

import numpy as np
import tensorflow as tf

from support.builders import saved_function
from support.random_models import seeds
from support.tools import totals
from support.xla_modules import compiled, needs_stablehlo


class RandomFunction:
    """Each part takes an image and gives one. Tracing it again repeats it."""

    def __init__(self, seed):
        self.seed = seed

    def weights(self, *shape):
        rng = np.random.default_rng(self.rng.randrange(2**32))
        return rng.random(shape, "float32")

    def window(self, x):
        size = self.rng.randint(1, 3)
        fits = min(x.shape[1:3]) >= size
        padding = self.rng.choice(["SAME", "VALID"]) if fits else "SAME"
        return size, self.rng.randint(1, 2), padding

    def convolution(self, x, depth):
        size, stride, padding = self.window(x)
        groups = self.rng.choice([n for n in (1, 2) if x.shape[-1] % n == 0])
        kernel = self.weights(size, size, x.shape[-1] // groups, 4)
        return tf.nn.conv2d(x, kernel, stride, padding)

    def depthwise(self, x, depth):
        size, stride, padding = self.window(x)
        kernel = self.weights(size, size, x.shape[-1], 2)
        return tf.nn.depthwise_conv2d(
            x, kernel, [1, stride, stride, 1], padding
        )

    def transposed(self, x, depth):
        size, stride, padding = self.window(x)
        more = max(0, size - stride) if padding == "VALID" else 0
        sides = [side * stride + more for side in x.shape[1:3]]
        kernel = self.weights(size, size, 3, x.shape[-1])
        return tf.nn.conv2d_transpose(
            x, kernel, [2, *sides, 3], stride, padding
        )

    def pool(self, x, depth):
        size, stride, padding = self.window(x)
        return tf.nn.max_pool2d(x, size + (padding == "SAME"), stride, padding)

    def product(self, x, depth):
        return tf.einsum("bhwc,cd->bhwd", x, self.weights(x.shape[-1], 5))

    def batched_product(self, x, depth):
        return tf.matmul(x, x, transpose_b=True)

    def elementwise(self, x, depth):
        return tf.maximum(tf.tanh(x) * x, tf.math.rsqrt(tf.exp(x)))

    def reduction(self, x, depth):
        return x - tf.reduce_max(x, self.rng.randint(1, 3), keepdims=True)

    def shape_keeping(self, x, depth):
        kernel = self.weights(x.shape[-1], x.shape[-1])
        x = tf.tanh(tf.einsum("bhwc,cd->bhwd", x, kernel))
        return self.loop(x, depth) if depth and self.rng.random() < 0.5 else x

    def loop(self, x, depth):
        start, step = self.rng.randint(0, 2), self.rng.randint(1, 3)
        stop = self.rng.randint(3, 9)
        return tf.while_loop(
            lambda i, x: i < stop,
            lambda i, x: (i + step, self.shape_keeping(x, max(0, depth - 1))),
            (start, x),
        )[1]

    def call(self, x, depth):
        inner = tf.function(
            lambda x: self.shape_keeping(x, depth), autograph=False
        )
        return inner(inner(x))

    def __call__(self, x):
        self.rng = random.Random(self.seed)
        parts = """
            convolution depthwise transposed pool product batched_product
            elementwise reduction loop call
        """.split()
        for name in self.rng.choices(parts, k=5):
            x = getattr(self, name)(x, depth=2)
        return x


@needs_stablehlo
@seeds(6, 80)
def test_hlo_and_graph_count_the_same(seed):
    spec = tf.TensorSpec([2, 6, 7, 4], name="x")
    function = RandomFunction(seed)
    of_graph = totals(saved_function(lambda x: function(x), spec), "--static")
    of_hlo = totals(compiled(lambda x: function(x), spec), "--static")
    assert (of_hlo.macs, of_hlo.flops) == (of_graph.macs, of_graph.flops)
