"""Layers that the installed Keras may lack, written out in TensorFlow.

Most were removed after Keras 1 or 2; a few came only with Keras 3.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tfgauge.from_keras.keras_private import mask_of, with_mask
from tfgauge.from_keras.layers.activations import Activation
from tfgauge.from_keras.layers.blocks import (
    Block,
    Context,
    Unreadable,
    scope_name,
    sizes_of,
)
from tfgauge.readers.keras.network import Call, LayerSpec


class FormulaBlock(Block):
    """A formula asks for its weights in the order in which they are stored."""

    def __init__(self, spec: LayerSpec, activation: Activation) -> None:
        super().__init__(spec)
        self.settings = spec.settings
        self.activation = activation
        self.variables: dict[str, Any] = {}

    def weights(self) -> list[Any]:
        return list(self.variables.values())

    def trainable_weights(self) -> list[Any]:
        trainable = [weight for weight in self.weights() if weight.trainable]
        return trainable if self.spec.trainable else []

    def weight(
        self, name: str, shape: Sequence[int], trainable: bool = True
    ) -> Any:
        import tensorflow as tf

        if name not in self.variables:
            self.variables[name] = tf.Variable(
                lambda: tf.zeros(shape),
                name=name,
                shape=shape,
                dtype="float32",
                trainable=trainable,
            )
        return self.variables[name]

    def add_bias(self, x: Any, shape: Sequence[int], name: str = "bias") -> Any:
        if not self.settings.get("use_bias", True):
            return x
        return x + self.weight(name, shape)

    def call(self, call: Call, context: Context) -> Any:
        import tensorflow as tf

        kwargs = {
            key: value
            for key, value in call.kwargs.items()
            if key not in ("training", "mask") and value is not None
        }
        with tf.name_scope(scope_name(self.spec.name)):
            return FORMULAS[self.spec.kind](self, *call.args, **kwargs)


def _highway(block: FormulaBlock, x: Any) -> Any:
    import tensorflow as tf

    width = x.shape[-1]
    transformed = x @ block.weight("kernel", [width, width])
    gate = x @ block.weight("carry_kernel", [width, width])
    transformed = block.activation(block.add_bias(transformed, [width]))
    gate = tf.sigmoid(block.add_bias(gate, [width], "carry_bias"))
    return transformed * gate + (1 - gate) * x


def _maxout_dense(block: FormulaBlock, x: Any) -> Any:
    import tensorflow as tf

    pieces = block.settings["nb_feature"]
    units = block.settings["units"]
    kernel = block.weight("kernel", [pieces, x.shape[-1], units])
    each = block.add_bias(tf.einsum("bi,piu->bpu", x, kernel), [pieces, units])
    return tf.reduce_max(each, axis=1)


def _per_unit_shape(block: FormulaBlock, x: Any) -> list[int]:
    shared = block.settings.get("shared_axes") or []
    sizes = enumerate(x.shape[1:], start=1)
    return [1 if axis in shared else size for axis, size in sizes]


def _s_relu(block: FormulaBlock, x: Any) -> Any:
    import tensorflow as tf

    shape = _per_unit_shape(block, x)
    left = block.weight("t_left", shape)
    left_slope = block.weight("a_left", shape)
    right = left + tf.abs(block.weight("t_right", shape))
    right_slope = block.weight("a_right", shape)
    below = tf.minimum(x - left, 0) * left_slope
    above = tf.maximum(x - right, 0) * right_slope
    return tf.minimum(tf.maximum(x, left), right) + below + above


def _parametric_softplus(block: FormulaBlock, x: Any) -> Any:
    import tensorflow as tf

    shape = _per_unit_shape(block, x)
    alphas = block.weight("alphas", shape)
    return alphas * tf.nn.softplus(block.weight("betas", shape) * x)


def _thresholded_relu(block: FormulaBlock, x: Any) -> Any:
    import tensorflow as tf

    is_over = x > block.settings.get("theta", 1.0)
    return with_mask(x * tf.cast(is_over, x.dtype), mask_of(x))


def _input_normalization(block: FormulaBlock, x: Any) -> Any:
    """Keras 1's batch norm: mode 1 is over a sample, and 2 over the batch."""
    import tensorflow as tf

    axes = list(range(x.shape.rank))
    channel = axes[block.settings.get("axis", -1)]
    width = x.shape[channel]
    sizes = [width if axis == channel else 1 for axis in axes]
    gamma = tf.reshape(block.weight("gamma", [width]), sizes)
    beta = tf.reshape(block.weight("beta", [width]), sizes)
    for unused in "running_mean", "running_std":
        block.weight(unused, [width], trainable=False)
    axes.remove(channel)
    over = [-1] if block.settings["mode"] == 1 else axes
    mean, variance = tf.nn.moments(x, over, keepdims=True)
    epsilon = block.settings["epsilon"]
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)


def _cosine_merge(block: FormulaBlock, pair: list[Any]) -> Any:
    import keras
    import tensorflow as tf

    dot = keras.layers.Dot(block.settings["axes"], normalize=True)
    return tf.expand_dims(dot(pair), 1)


def _as_pair(value: Any) -> list[int]:
    """The rows and columns of a window, which in one dimension has one row."""
    sizes = [value] if isinstance(value, int) else list(value)
    return sizes if len(sizes) == 2 else [1, *sizes]


def _locally_connected(block: FormulaBlock, x: Any) -> Any:
    import tensorflow as tf

    settings = block.settings
    is_first = settings.get("data_format") == "channels_first"
    rank = x.shape.rank
    if is_first:
        x = tf.transpose(x, [0, *range(2, rank), 1])
    window = _as_pair(settings["kernel_size"])
    patches = tf.image.extract_patches(
        x if rank == 4 else x[:, None],
        sizes=[1, *window, 1],
        strides=[1, *_as_pair(settings["strides"]), 1],
        rates=[1, 1, 1, 1],
        padding="VALID",
    )
    _, rows, columns, depth = patches.shape
    if is_first:  # then a patch is flattened channel by channel
        patches = tf.reshape(patches, [-1, math.prod(window), x.shape[-1]])
        patches = tf.transpose(patches, [0, 2, 1])
    patches = tf.reshape(patches, [-1, rows * columns, depth])

    filters = settings["filters"]
    kernel = block.weight("kernel", [rows * columns, depth, filters])
    sizes = [rows, columns, filters] if rank == 4 else [columns, filters]
    y = tf.reshape(tf.einsum("bpd,pdf->bpf", patches, kernel), [-1, *sizes])
    if is_first:
        y = tf.transpose(y, [0, rank - 1, *range(1, rank - 1)])
    if settings.get("use_bias", True):  # Keras reshaped it, not transposed
        y += tf.reshape(block.weight("bias", sizes), y.shape[1:])
    return block.activation(y)


def _rms_normalization(block: FormulaBlock, x: Any) -> Any:
    import tensorflow as tf

    axis = block.settings.get("axis", -1)
    axes = [axis] if isinstance(axis, int) else axis
    scale = block.weight("scale", [x.shape[each] for each in axes])
    mean_square = tf.reduce_mean(tf.square(x), axes, keepdims=True)
    return x * tf.math.rsqrt(mean_square + block.settings["epsilon"]) * scale


def _grouped_query_attention(
    block: FormulaBlock,
    query: Any,
    value: Any,
    key: Any = None,
    **options: Any,
) -> Any:
    import tensorflow as tf

    key = value if key is None else key
    size = block.settings["head_dim"]
    heads = block.settings["num_query_heads"]
    groups = block.settings["num_key_value_heads"]
    width = query.shape[-1]

    def project(name: str, x: Any, count: int) -> Any:
        kernel = block.weight(f"{name}/kernel", [x.shape[-1], count, size])
        y = tf.einsum("btm,muh->btuh", x, kernel)
        y = block.add_bias(y, [count, size], f"{name}/bias")
        return tf.repeat(y, heads // count, axis=2)

    # Keras stores the weights in this order: key, output, query, value.
    keys = project("key", key, groups)
    output_kernel = block.weight("output/kernel", [heads, size, width])
    output_bias = block.add_bias(0.0, [width], "output/bias")
    queries = project("query", query, heads) / math.sqrt(size)
    values = project("value", value, groups)

    scores = tf.einsum("bquh,bkuh->buqk", queries, keys)
    if options.get("use_causal_mask"):
        seen = tf.linalg.band_part(tf.ones(sizes_of(scores)[2:], "bool"), -1, 0)
        scores = tf.where(seen, scores, -1e9)
    if "attention_mask" in options:
        seen = tf.cast(options["attention_mask"], "bool")[:, None]
        scores = tf.where(seen, scores, -1e9)
    scores = tf.nn.softmax(scores)
    mixed = tf.einsum("buqk,bkuh->bquh", scores, values)
    y = tf.einsum("bquh,uhm->bqm", mixed, output_kernel) + output_bias
    return [y, scores] if options.get("return_attention_scores") else y


FORMULAS: dict[str, Callable[..., Any]] = {
    "CosineMerge": _cosine_merge,
    "GroupedQueryAttention": _grouped_query_attention,
    "GroupQueryAttention": _grouped_query_attention,
    "Highway": _highway,
    "InputNormalization": _input_normalization,
    "LocallyConnected1D": _locally_connected,
    "LocallyConnected2D": _locally_connected,
    "MaxoutDense": _maxout_dense,
    "ParametricSoftplus": _parametric_softplus,
    "RMSNormalization": _rms_normalization,
    "SReLU": _s_relu,
    "ThresholdedReLU": _thresholded_relu,
}


def check_settings(spec: LayerSpec) -> None:
    is_local = spec.kind.startswith("LocallyConnected")
    if is_local and spec.settings.get("implementation", 1) != 1:
        raise Unreadable("its weights are in a layout that is not read")
