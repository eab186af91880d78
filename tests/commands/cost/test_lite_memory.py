"""A TFLite model's arena, against arithmetic."""

import subprocess
import sys
from importlib.util import find_spec

import keras
import pytest
import tensorflow as tf
from keras import layers as kl

import cost_analysis
from support.lite_models import Draft, filled, from_keras, two_layers
from support.tools import result, run


def peak(path, *flags):
    return result("cost_analysis", path, "--memory_report", "--static", *flags)


def test_the_arena_holds_an_ops_inputs_and_outputs_and_no_weights():
    found = peak(two_layers(), "--batch_size", 10)
    assert found["arena_bytes"] == 10 * 4 * (3 + 5)
    assert found["peak_by_kind"]["weights"] == 4 * 25
    assert found["peak_bytes"] == 320 + 100
    assert [step["bytes"] for step in found["memory_timeline"]] == [420, 380]
    assert found["peak_op"] == "net/hidden/MatMul"
    assert found["predicted_ms"] is None
    text = run("cost_analysis", "model.tflite", "--memory_report").out
    assert "Arena:    32 bytes" in text
    assert "No latency is predicted" in text


@pytest.mark.parametrize(
    ("order", "floats"), [("wide first", 202), ("by branch", 103)]
)
def test_the_files_own_order_decides(order, floats):
    draft = Draft()
    x = draft.input([1, 2])
    if order == "wide first":
        wide = [draft.dense(x, 1, 2, 100) for _ in range(2)]
        narrow = [draft.dense(each, 1, 100, 1) for each in wide]
    else:
        narrow = [
            draft.dense(draft.dense(x, 1, 2, 100), 1, 100, 1) for _ in range(2)
        ]
    draft.op("ADD", narrow, [draft.tensor([1, 1])])
    assert peak(draft.save())["arena_bytes"] == 4 * floats


def test_state_lasts_and_a_branch_adds_its_own_peak():
    draft = Draft()
    x = draft.input([1, 2])
    state = draft.tensor([1, 3], isVariable=True)
    weights = [draft.weights(3, 2), draft.weights(3, 3), draft.weights(3)]
    y = draft.op("RNN", [x, *weights, state], [draft.tensor([1, 3])])
    options = filled("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    choice = draft.constant(True, "bool")
    draft.op("IF", [choice, y], [draft.tensor([1, 3])], options)
    for width in 10, 1000:
        draft.subgraph()
        wide = draft.dense(draft.input([1, 3]), 1, 3, width)
        draft.dense(wide, 1, width, 3)
    by_kind = peak(draft.save())["peak_by_kind"]
    assert (by_kind["state"], by_kind["activations"]) == (12, 4 * (6 + 13))


def test_the_largest_batch_is_of_the_arena():
    path = two_layers()
    found = peak(path, "--memory_limit", "1000")
    assert found["max_batch_size"] == 1000 // 32
    assert found["batch_search"]["bytes_per_sample"] == 32
    assert cost_analysis.largest_batch(path, memory_limit=31) == 0

    draft = Draft()
    draft.dense(draft.input([2, 3]), 2, 3, 5)
    assert cost_analysis.largest_batch(draft.save(), memory_limit=64) == 2
    assert cost_analysis.largest_batch(draft.save(), memory_limit=63) == 0


def least_arena(path):
    """The smallest that TFLite Micro accepts, in a process of its own, since
    it has another copy of some of TensorFlow's code."""
    code = """if True:
        import bisect, sys
        from tflite_micro.python.tflite_micro.runtime import Interpreter
        def fits(size):
            try:
                return bool(Interpreter.from_file(sys.argv[1], arena_size=size))
            except RuntimeError:
                return False
        sizes = range(8192, 2**21, 16)
        print(sizes[bisect.bisect(sizes, False, key=fits)])
    """
    command = [sys.executable, "-c", code, path]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.skipif(not find_spec("tflite_micro"), reason="it is not installed")
@pytest.mark.parametrize(
    ("layer", "kind"),
    [
        (lambda: kl.Conv2DTranspose(4, 2, 2), "int8"),
        (lambda: kl.Conv2DTranspose(4, 2, 2), "float"),
        (lambda: kl.Lambda(lambda x: tf.reduce_mean(x, 1)), "int8"),
        (lambda: kl.Conv2D(4, 3), "int8"),
    ],
)
def test_the_arena_grows_as_that_of_tflite_micro(layer, kind):
    """Its own records are the same at both sizes."""
    ours = []
    theirs = []
    for width in 512, 1024:
        model = keras.Sequential([keras.Input((4, width, 4), 1), layer()])
        path = from_keras(model, kind=kind)
        ours.append(peak(path)["arena_bytes"])
        theirs.append(least_arena(path))
    assert ours[0] <= theirs[0]
    assert ours[1] - ours[0] == pytest.approx(theirs[1] - theirs[0], abs=64)
    found = peak(path, "--memory_limit", "1MiB")
    assert found["batch_search"]["is_upper_bound"]
