"""SavedModels that hold an XlaCallModule, as those of jax2tf do."""

import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from support.builders import saved_function

needs_stablehlo = pytest.mark.skipif(
    tuple(map(int, tf.__version__.split(".")[:2])) < (2, 19),
    reason="this TensorFlow does not print StableHLO",
)


def call_module(text, inputs, *output_shapes, platform="CPU"):
    return gen_xla_ops.xla_call_module(
        args=inputs,
        version=6,
        module=text,
        Tout=[tf.float32] * len(output_shapes),
        Sout=output_shapes,
        platforms=[platform],
    )


def compiled(function, *specs, path="compiled"):
    """A function of TensorFlow's with one result, as XLA compiles it."""
    jitted = tf.function(function, jit_compile=True, autograph=False)
    text = jitted.experimental_get_compiler_ir(*specs)(stage="stablehlo")
    shape = jitted.get_concrete_function(*specs).structured_outputs.shape
    return saved_function(
        lambda *inputs: call_module(text, list(inputs), shape),
        *specs,
        path=path,
    )
