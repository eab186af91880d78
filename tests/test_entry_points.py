"""One model has one count and one verdict, whichever way it is asked for."""

import json
import pickle
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import builders, lite_models, xla_modules
from support.builders import flat_device, placeholder, variable
from support.networks import stack
from support.tools import result, run
from tfgauge import largest_batch, profile_model
from tfgauge.errors import UserError

# Each model is one product, of [4, 4] by [4, 4].
MACS = 4 * 4 * 4
KERNEL = np.arange(16, dtype="float32").reshape(4, 4)
SPEC = tf.TensorSpec([4, 4], name="x")


def finished(y, is_partial):
    """There is no rule for a matrix's square root."""
    return tf.linalg.sqrtm(y) if is_partial else y


def frozen_graph(is_partial):
    return builders.graph_file(
        lambda: finished(placeholder([4, 4]) @ KERNEL, is_partial)
    )


def checkpoint(is_partial):
    return builders.checkpoint(
        lambda: finished(
            placeholder([4, 4]) @ variable("w", [4, 4]), is_partial
        )
    )


def saved_model(is_partial):
    return builders.saved_function(
        lambda x: finished(x @ KERNEL, is_partial), SPEC
    )


def keras_file(is_partial):
    x = keras.Input((4,), batch_size=4, name="x")
    y = keras.layers.Dense(4, use_bias=False)(x)
    if is_partial:
        y = keras.layers.Lambda(lambda y: y * y)(y)
    keras.Model(x, y).save("model.keras")
    return "model.keras"


def own_code(is_partial):
    Path("defined.py").write_text(
        "import tensorflow as tf\n"
        "W = tf.Variable(tf.eye(4))\n"
        "@tf.function(input_signature=[tf.TensorSpec([4, 4])])\n"
        f"def model(x): return {'tf.linalg.sqrtm' * is_partial}(x @ W)\n"
    )
    return "defined.py:model"


def tflite(is_partial):
    draft = lite_models.Draft()
    y = draft.dense(draft.input([4, 4]), 4, 4, 4)
    if is_partial:
        draft.op("Mystery", [y], [draft.tensor([4, 4])], custom=b"")
    return draft.save()


def xla_module(is_partial):
    """Weights that are baked into a module cannot all be seen."""
    if is_partial:
        return xla_modules.compiled(lambda x: x @ KERNEL, SPEC)
    return xla_modules.compiled(lambda x: x @ x, SPEC)


FORMATS = [
    frozen_graph,
    checkpoint,
    saved_model,
    keras_file,
    own_code,
    tflite,
    pytest.param(xla_module, marks=xla_modules.needs_stablehlo),
]


def stored(tool, *words):
    done = run(tool, *words, "--static", "--json", "-")
    return done.status, json.loads(done.out)


@pytest.mark.parametrize("is_partial", [False, True])
@pytest.mark.parametrize("make", FORMATS)
def test_one_count_and_one_verdict(make, is_partial):
    path = make(is_partial)
    verdict = int(is_partial)

    status, found = stored("model_prof", path, "--strict")
    assert (found["totals"]["macs"], status) == (MACS, verdict)
    assert ("partial" in run("model_prof", path).out) == is_partial

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        profile = profile_model(path)
    assert (profile.macs, profile.partial) == (MACS, is_partial)
    assert any("partial" in str(each.message) for each in caught) == is_partial

    other = lite_models.two_layers("other.tflite")
    status, table = stored("model_prof", path, other, "--strict")
    assert (table["results"][0]["totals"]["macs"], status) == (MACS, verdict)
    assert ("partial" in run("model_prof", path, other).out) == is_partial

    budgets = "--max_increase", "macs=0", "params=0"
    status, compared = stored("compare_runs", path, path, *budgets)
    assert (compared["metrics"][0]["new"], status) == (MACS, verdict)

    Path("r.json").write_text(json.dumps(found))
    assert run("compare_runs", "r.json", "r.json", *budgets).status == verdict
    page = run("html_report", "r.json", "-o", "-").out
    assert ('"is_partial":true' in page) == is_partial

    device = [] if make is tflite else ["--device", flat_device()]
    _, cost = stored("cost_analysis", path, "--memory_report", *device)
    if make is tflite:
        assert bool(cost["unsized"]) == is_partial
    else:
        assert cost["rewrite"]["before"]["flops"] == found["totals"]["flops"]
        # XLA's own kernels are never predicted.
        assert cost["partial"] == (is_partial or make is xla_module)


RULE = """
from tfgauge.rules import Cost, rule

@rule("MatMul")
def product(op):
    rows, inner = op.input(0)
    return Cost(macs=10 * rows * inner * op.input(1)[1])
"""


@pytest.mark.parametrize("make", FORMATS)
def test_a_rule_sees_true_shapes_in_every_tool(make):
    Path("rule.py").write_text(RULE)
    path = make(is_partial=False)
    rules = "--rules", "rule.py"
    assert stored("model_prof", path, *rules)[1]["totals"]["macs"] == 10 * MACS
    _, compared = stored("compare_runs", path, path, *rules)
    assert compared["metrics"][0]["new"] == 10 * MACS
    if make is not tflite:
        _, cost = stored(
            "cost_analysis", path, *rules, "--device", flat_device()
        )
        assert cost["rewrite"]["before"]["flops"] == 20 * MACS
    assert stored("model_prof", path)[1]["totals"]["macs"] == MACS


CONVOLUTION_RULE = """
from tfgauge.rules import Cost, rule

@rule("Conv2D")
def convolution(op):
    assert op.input(0) == (1, 6, 5, 2) and op.output() == (1, 4, 4, 7)
    assert op.input(1) == (3, 2, 2, 7)
    return Cost(macs=1234)
"""


@pytest.mark.parametrize(
    "save",
    [
        builders.saved_function,
        pytest.param(xla_modules.compiled, marks=xla_modules.needs_stablehlo),
        lite_models.from_function,
    ],
)
def test_a_convolution_has_tensorflows_layout_in_every_format(save):
    Path("rule.py").write_text(CONVOLUTION_RULE)
    kernel = np.arange(84, dtype="float32").reshape(3, 2, 2, 7)
    spec = tf.TensorSpec([1, 6, 5, 2])

    def convolve(x):
        return tf.nn.conv2d(x, kernel, 1, "VALID")

    found = result("model_prof", save(convolve, spec), "--rules", "rule.py")
    assert (found["totals"]["macs"], found["uncounted"]) == (1234, [])


BY_BATCH = """
import tensorflow as tf
W = tf.Variable(tf.ones([8, 8]))
def model(x):
    return x @ W @ W if x.shape[0] == 4 else x @ W
"""


@pytest.mark.parametrize("size", ["-i x=4,8", "-i x=1,8 --batch_size 4"])
def test_a_function_that_branches_on_its_batch_size(size):
    Path("branching.py").write_text(BY_BATCH)
    path = "branching.py:model"
    words = size.split()
    macs = 2 * 4 * 8 * 8
    assert stored("model_prof", path, *words)[1]["totals"]["macs"] == macs
    _, compared = stored("compare_runs", path, path, *words)
    assert compared["metrics"][0]["new"] == macs
    _, cost = stored("cost_analysis", path, *words, "--device", flat_device())
    assert cost["rewrite"]["before"]["flops"] == 2 * macs
    _, table = stored("model_prof", path, "-i", "x=N,8", "--vary", "N=3,4")
    rows = [each["totals"]["macs"] for each in table["results"]]
    assert rows == [3 * 8 * 8, macs]


def test_the_flags_for_keras_are_for_the_model_that_has_layers():
    paths = keras_file(is_partial=True), tflite(is_partial=False)
    name = stored("model_prof", paths[0])[1]["stand_ins"][0]["name"]
    flags = "--layer_output", f"{name}=4,4"
    assert stored("compare_runs", *paths, *flags)[0] == 0
    assert stored("model_prof", *paths, *flags)[0] == 0


def test_the_largest_batch_is_one_for_the_same_question():
    def build():
        y = tf.identity(placeholder([None, 8]) @ variable("w", [8, 64]), "out")
        tf.compat.v1.train.AdamOptimizer().minimize(tf.reduce_mean(y * y))

    path = builders.checkpoint(build)

    def by_command(*flags):
        limit = "--memory_limit", "1MiB", "--static", "--device", flat_device()
        _, found = stored("cost_analysis", path, *limit, *flags)
        return found["max_batch_size"], found["batch_search"]["purpose"]

    def by_call(**arguments):
        return largest_batch(
            path, memory_limit="1MiB", static=True, **arguments
        )

    training = by_call(train=True), "training"
    assert by_command() == by_command("--train") == training
    assert by_command("--fetch", "out") == (by_call(), "inference")
    # The weights, and a row of the input and of the output for each sample.
    assert by_call() == (2**20 - 4 * 8 * 64) // (4 * (8 + 64))


def test_a_layer_output_may_be_for_one_of_two_models():
    stack((4,), keras.layers.Lambda(lambda x: x, name="odd")).save("odd.keras")
    stack((4,), keras.layers.Dense(2)).save("plain.keras")
    flags = "--layer_output", "odd=1,4", "--static"
    found = result("compare_runs", "odd.keras", "plain.keras", *flags)
    assert any("odd is not used" in warning for warning in found["warnings"])


def test_an_error_is_made_and_copied_as_any_value_error():
    assert str(UserError(ValueError("why"))) == "why"
    copy = pickle.loads(pickle.dumps(UserError("Why.", "Do this.")))
    assert copy.args == ("Why.\nDo this.",)
    assert (copy.cause, copy.advice) == ("Why.", "Do this.")
