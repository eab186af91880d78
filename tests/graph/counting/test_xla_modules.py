"""Counting inside XlaCallModule. The modules are written as JAX writes them."""

import numpy as np
import pytest
import tensorflow as tf

from support.builders import saved_function
from support.tools import cost_result, result, run, totals
from support.xla_modules import call_module, compiled, needs_stablehlo
from tfgauge.graph.counting import hlo

pytestmark = needs_stablehlo

Spec = tf.TensorSpec
W = np.arange(16, dtype="float32").reshape(4, 4)

# [b, 4] x [4, 3] in `head`, and then 7 turns of x [3, 3] in `rnn`.
HEAD_AND_SCAN = """
module @jit_f attributes {jax.uses_shape_polymorphism = true} {
  func.func public @main(
      %w: tensor<4x3xf32>, %u: tensor<3x3xf32>, %x: tensor<?x4xf32>
  ) -> tensor<?x3xf32> {
    %h = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<?x4xf32>, tensor<4x3xf32>) -> tensor<?x3xf32>
      loc("jit(f)/head/dot_general")
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %r:2 = stablehlo.while(%i = %zero, %y = %h) : tensor<i32>, tensor<?x3xf32>
    cond {
      %seven = stablehlo.constant dense<7> : tensor<i32>
      %more = stablehlo.compare LT, %i, %seven
        : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %j = stablehlo.add %i, %one : tensor<i32>
      %p = stablehlo.dot_general %y, %u, contracting_dims = [1] x [0]
        : (tensor<?x3xf32>, tensor<3x3xf32>) -> tensor<?x3xf32>
        loc("dot_general")
      %t = stablehlo.tanh %p : tensor<?x3xf32> loc("tanh")
      stablehlo.return %j, %t : tensor<i32>, tensor<?x3xf32>
    } loc("jit(f)/rnn/while")
    return %r#1 : tensor<?x3xf32>
  }
}
"""


def head_and_scan(platform="CPU", text=HEAD_AND_SCAN):
    """A product of TensorFlow's own follows the module."""
    module = tf.Module()
    module.w = tf.Variable(np.tril(W[:, :3] + 1))
    module.u = tf.Variable(W[:3, :3] + 1)

    @tf.function(input_signature=[Spec([None, 4], name="x")])
    def call(x):
        inputs = [module.w, module.u, x]
        (y,) = call_module(text, inputs, [None, 3], platform=platform)
        return tf.matmul(y, y, transpose_b=True, name="after/product")

    tf.saved_model.save(module, "saved", call)
    return "saved"


@pytest.mark.parametrize("platform", ["CPU", "TPU"])
def test_rows_go_by_jaxs_scopes_at_the_fed_batch_size(platform):
    found = result(
        "model_prof", head_and_scan(platform), "--batch_size", 5, "--static"
    )
    rows = {
        row["name"]: (row["params"], row["macs"]) for row in found["layers"]
    }
    assert rows == {"head": (12, 5 * 12), "rnn": (9, 5 * 63), "after": (0, 75)}
    assert found["totals"]["flops"] == 2 * (60 + 315 + 75) + 7 * 15
    assert found["uncounted"] == []


def test_no_time_or_memory_is_made_up_for_the_inside():
    path = head_and_scan()
    found = result("model_prof", path, "--steps", 2)
    timed = {row["name"] for row in found["layers"] if "time_us" in row}
    assert "XlaCallModule" in timed
    assert not timed & {"head", "rnn"}
    assert len(found["untimed"]) == 2
    costs = cost_result(path, "--memory_report")
    assert costs["partial"]
    assert costs["unsized"] == ["XlaCallModule"]
    assert costs["rewrite"]["after"]["flops"] == found["totals"]["flops"]


def test_sparsity_sees_the_weights_that_a_module_takes():
    assert totals(head_and_scan(), "--sparsity").nonzero_macs == 9 + 63 + 3


def test_a_module_that_cannot_be_opened_is_uncounted():
    done = run(
        "model_prof", head_and_scan(text="no module"), "--static", "--strict"
    )
    assert done.status == 1
    assert "cannot open the module" in done.err


def test_only_constants_settle_a_loop_or_a_branch():
    def function(x, n):
        x = tf.cond(n > 2, lambda: x @ W, lambda: -x)
        return tf.while_loop(
            lambda i, x: i < n, lambda i, x: (i + 1, x @ W), (0, x)
        )[1]

    path = compiled(
        function, Spec([2, 4], name="x"), Spec([], tf.int32, name="n")
    )
    assert totals(path, "--set", "n=5").macs == 6 * 32
    assert totals(path, "--set", "n=0").macs == 0
    found = result("model_prof", path)
    assert [op["type"] for op in found["uncounted"]].count("dot") == 2
    assert found["totals"]["params"] == 16  # which is baked in, twice


@pytest.mark.parametrize(
    ("goes_on", "advance", "dtype", "turns"),
    [
        (lambda i: tf.not_equal(i, 6), lambda i: i + 1, tf.int32, 5),
        (lambda i: i < 100, lambda i: i * 2, tf.int32, 7),
        (lambda i: i > -4, lambda i: i - 2, tf.int8, 3),
    ],
)
def test_other_kinds_of_counter(goes_on, advance, dtype, turns):
    def function(x):
        start = (tf.constant(1, dtype), x)
        return tf.while_loop(
            lambda i, x: goes_on(i), lambda i, x: (advance(i), x @ W), start
        )[1]

    assert totals(compiled(function, Spec([2, 4]))).macs == turns * 32


def test_a_transposed_convolution_counts_by_its_input():
    def function(x):
        kernel = np.arange(288, dtype="float32").reshape(3, 3, 1, 32)
        return tf.nn.conv2d_transpose(x, kernel, [1, 3, 3, 1], 1, "VALID")

    assert totals(compiled(function, Spec([1, 1, 1, 32]))).macs == 288


@pytest.mark.parametrize("stride", [1, 2])
def test_both_gradients_of_a_convolution_cost_as_it_does(stride):
    def function(x, kernel):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = tf.nn.conv2d(x, kernel, stride, "SAME")
            loss = tf.reduce_sum(y * y)
        return sum(map(tf.reduce_sum, tape.gradient(loss, [x, kernel])))

    specs = [Spec([2, 8, 8, 3], name="x"), Spec([3, 3, 3, 4], name="kernel")]
    forward = 2 * (8 // stride) ** 2 * 27 * 4
    assert totals(compiled(function, *specs)).macs == 3 * forward
    assert totals(saved_function(function, *specs)).macs == 3 * forward


@pytest.mark.parametrize(
    ("op_name", "outer", "expected"),
    [
        ("jit(f)/jit(main)/block/dense/dot_general", "", "block/dense"),
        ("jit(f)/rnn/while/body/closed_call/cell/add", "rnn", "rnn/cell"),
        ("jit(f)/transpose(jvp(encoder))/ij,jk->ik/dot_general", "", "encoder"),
        ("jit(f)/a/reduce_sum[axes=(0, 1) name=b/c]", "", "a"),
        ("cell/while/body/gate/mul", "rnn/cell", "rnn/cell/gate"),
        ("max", "rnn", None),
    ],
)
def test_jaxs_own_words_are_no_scopes(op_name, outer, expected):
    assert hlo.split(op_name, outer)[0] == expected
