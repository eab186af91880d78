"""thread_bench's variants: converted, judged against the graph, and saved."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support.builders import checkpoint, dense, export, variable
from support.networks import stack
from support.tools import error, result, run
from tfgauge.commands.threads import worker_tasks, workers
from tfgauge.core.result_keys import Variant

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

layers = keras.layers
ONCE = "--steps", 1, "--warmup", 0


def classifier():
    """With kernels large enough for TFLite to quantize them."""
    keras.utils.set_random_seed(0)
    x = keras.Input((64,), name="Features")
    model = keras.Model(x, layers.Dense(32)(layers.Dense(64, "relu")(x)))
    model.save("m.keras")
    samples = np.random.default_rng(0).normal(size=(11, 64))
    np.save("x.npy", samples)
    return model, samples.astype("float32")


def by_variant(found):
    return {row["variant"]: row for row in found["results"]}


def pasted(report, more):
    """What the lines to paste print, with more lines, and without tfgauge."""
    lines = report[report.index("    # Measured with") :]
    program = textwrap.dedent(lines) + "\n" + more
    done = subprocess.run(
        [sys.executable, "-I", "-c", program], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_every_variant_and_the_saved_one():
    model, x = classifier()
    done = run(
        "thread_bench",
        *("m.keras", "--variants", "all", "--samples", "x.npy", *ONCE),
        *("--save_best", "it's.tflite", "--json", "r.json"),
    )
    assert done.status == 0 and done.out.startswith("Best for latency: ")
    assert all(line.startswith("Converting") for line in done.err.splitlines())
    rows = by_variant(json.loads(Path("r.json").read_text()))
    for name in "graph", "xla", "tflite", "eager", "predict":
        assert (
            rows[name]["output_error"] < 1e-5 and "excluded" not in rows[name]
        )
        assert rows[name]["top1_agreement"] == 1
    for name in "tflite_dynamic", "tflite_int8":
        assert 1e-4 < rows[name]["output_error"] < 0.5
        assert rows[name]["excluded"] == "differs"
        assert rows[name]["file_bytes"] < rows["tflite"]["file_bytes"] / 2
    assert rows["tflite"]["judged_samples"] == 11
    assert (
        rows["tflite_int8"]["judged_samples"] == 6
    )  # not the five calibrating
    assert rows["graph"]["file_bytes"] == os.path.getsize("m.keras")
    assert rows["tflite"]["file_bytes"] == os.path.getsize("it's.tflite")

    more = (
        "x = np.load('x.npy').astype('float32')\n"
        "print(serve(Features=x)['output_0'].tolist())"
    )
    np.testing.assert_allclose(pasted(done.out, more), model(x), atol=1e-5)


def test_a_lossy_variant_needs_samples_and_a_limit_that_admits_it():
    model, x = classifier()
    flags = "m.keras", "--variants", "tflite_dynamic", "--max_error", 1, *ONCE
    refused = run("thread_bench", *flags, "--save_best", "q.tflite")
    assert refused.status == 1 and not os.path.exists("q.tflite")
    assert "unproven" in refused.out and "was not written" in refused.err

    flags += "--samples", "x.npy", "--batch_size", 4, "--save_best", "q.tflite"
    row = by_variant(result("thread_bench", *flags))["tflite_dynamic"]
    serve = tf.lite.Interpreter("q.tflite").get_signature_runner()
    ours = np.concatenate([serve(Features=one[None])["output_0"] for one in x])
    expected = np.asarray(model(x))
    true_error = abs(ours - expected).max() / abs(expected).max()
    assert row["output_error"] == pytest.approx(true_error, rel=0.01)
    assert row["top1_agreement"] == np.mean(
        ours.argmax(1) == expected.argmax(1)
    )


def test_a_tensorflow_1_checkpoint_is_saved_with_its_switch_built_in():
    def build():
        v1 = tf.compat.v1
        x = v1.placeholder(tf.float32, [None, 3], "tower/in")
        is_training = v1.placeholder(tf.bool, [], "is_training")
        w = v1.Variable(np.full((3, 2), 0.5, "f"), name="w", use_resource=False)
        at_rest, in_training = tf.raw_ops.Switch(data=x, pred=is_training)
        sides = [tf.matmul(at_rest, w), tf.matmul(-in_training, w)]
        tf.identity(tf.raw_ops.Merge(inputs=sides).output, "tower/out")

    path = checkpoint(build)
    flags = "--variants", "all", "--save_best", "m.tflite", *ONCE
    found = result("thread_bench", path, *flags)
    assert not {"predict", "eager"} & by_variant(found).keys()
    assert not any(row["error"] for row in found["results"])
    serve = tf.lite.Interpreter("m.tflite").get_signature_runner()
    assert serve(tower_in=np.ones((1, 3), "f"))["tower_out"].tolist() == [
        [1.5] * 2
    ]


@pytest.mark.slow
def test_the_graph_is_saved_as_a_saved_model():
    a, b = keras.Input((2,), name="in"), keras.Input((3,), name="b")
    model = keras.Model([a, b], layers.Dense(1)(layers.Concatenate()([a, b])))
    model.save("m.keras")
    done = run("thread_bench", "m.keras", "--save_best", "served/", *ONCE)
    more = (
        "y = serve(in_=[[1.0, 2]], b=[[3.0, 4, 5]])['output_0']\n"
        "print(y.numpy().tolist())"
    )
    expected = model([np.array([[1.0, 2]]), np.array([[3.0, 4, 5]])])
    np.testing.assert_allclose(pasted(done.out, more), expected, atol=1e-5)


def test_a_saved_model_is_converted_and_alike_samples_prove_nothing():
    model, _ = classifier()
    np.save("x.npy", np.zeros((4, 64)))
    flags = "--variants", "tflite_dynamic", "--samples", "x.npy", *ONCE
    row = by_variant(result("thread_bench", export(model, "m"), *flags))
    assert row["tflite_dynamic"]["output_error"] == 0
    assert row["tflite_dynamic"]["excluded"] == "unproven"


@pytest.mark.slow
def test_a_loop_of_tensorflow_1_is_saved():
    def build():
        v1 = tf.compat.v1
        x = v1.placeholder(tf.float32, [4, 3], "x")
        v1.disable_control_flow_v2()
        try:
            return tf.scan(
                lambda total, row: total + row, x * variable("w", [3])
            )
        finally:
            v1.enable_control_flow_v2()

    result(
        "thread_bench", checkpoint(build), "-o", "y", "--save_best", "m", *ONCE
    )
    y = tf.saved_model.load("m").signatures["serving_default"](
        x=tf.ones([4, 3])
    )
    assert y["y"].numpy()[:, 0].tolist() == [0.5, 1, 1.5, 2]


@pytest.mark.slow
def test_a_loop_is_converted_for_its_batch():
    stack((5, 3), layers.LSTM(4)).save("m.keras")
    flags = "--variants", "tflite,xla", "--batch_size", 2, *ONCE
    found = result("thread_bench", "m.keras", *flags, "--save_best", "m.tflite")
    assert [row["output_error"] < 1e-5 for row in found["results"]] == [
        True
    ] * 3
    assert not found["saved"]["has_free_batch"]


def test_inputs_go_by_name_and_code_builds_the_same_weights_in_each_worker():
    Path("net.py").write_text(
        "import keras\n"
        "def build():\n"
        "    z = keras.Input((None,), name='z')\n"
        "    a = keras.Input((2,), name='a')\n"
        "    y = keras.layers.Dense(3)(a)\n"
        "    return keras.Model([z, a], [keras.layers.ReLU()(z), y])\n"
    )
    np.savez("s.npz", a=np.ones((3, 2)), z=np.eye(3, 4), labels=np.arange(3))
    flags = "--variants", "eager", "--samples", "s.npz", *ONCE
    found = result("thread_bench", "net.py:build", *flags)
    assert found["inputs"] == {"z": [1, 4], "a": [1, 2]}
    assert by_variant(found)["eager"]["output_error"] < 1e-6


def test_a_converter_that_crashes_or_lacks_an_op_is_a_row(monkeypatch):
    call = workers.Worker.call

    def sabotaged(worker, task, runs=0):
        is_convert = getattr(task, "func", None) is worker_tasks.convert
        if is_convert and task.args[0] is Variant.TFLITE:
            os.kill(worker.process.pid, signal.SIGSEGV)
        return call(worker, task, runs)

    def build():
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        return tf.math.erfc(x + variable("w", [3]))

    monkeypatch.setattr(workers.Worker, "call", sabotaged)
    flags = "--variants", "tflite,tflite_dynamic,predict", *ONCE
    found = result("thread_bench", checkpoint(build), *flags)
    rows = by_variant(found)
    assert "SIGSEGV" in rows["tflite"]["error"]
    assert "no op for Erfc" in rows["tflite_dynamic"]["error"]
    assert "not a Keras model" in rows["predict"]["error"]
    assert found["best"]["variant"] == "graph"


def test_nan_is_never_agreement():
    # It has no relu, with which oneDNN turns NaN into zero.
    keras.Sequential([keras.Input((64,)), layers.Dense(32)]).save("m.keras")
    np.save("x.npy", [np.ones(64), np.full(64, np.nan)])
    flags = "--variants", "tflite", "--samples", "x.npy", "--max_error", 9
    found = result("thread_bench", "m.keras", *flags, *ONCE)
    assert found["best"]["variant"] == "graph"
    assert [row["output_error"] for row in found["results"]] == [None, None]


def test_side_effects_are_refused_before_anything_is_converted():
    def build():
        y = dense()
        with tf.control_dependencies([tf.io.write_file("written", "x")]):
            tf.identity(y, "z")

    flags = "-o", "z", "--variants", "all"
    done = run("thread_bench", checkpoint(build), *flags)
    assert done.status == 2 and "--allow_side_effects" in done.err
    assert "Converting" not in done.err and not os.path.exists("written")


@pytest.mark.skipif(
    keras.__name__ != "keras" or not hasattr(keras, "ops"), reason="Keras 3"
)
def test_keras_is_not_let_to_import_what_a_file_names():
    classifier()
    Path("planted.py").write_text("open('imported', 'w')")
    with (
        zipfile.ZipFile("m.keras") as old,
        zipfile.ZipFile("n.keras", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(
                name,
                old.read(name).replace(b"keras.initializers", b"planted")
                if name == "config.json"
                else old.read(name),
            )
    found = result("thread_bench", "n.keras", "--variants", "predict", *ONCE)
    assert "from planted" in by_variant(found)["predict"]["error"]
    assert not os.path.exists("imported")


def test_what_is_not_saved():
    model, _ = classifier()
    Path("m.json").write_text(model.to_json())
    stack((2,), layers.Lambda(lambda x: x + 1), layers.Dense(1)).save("l.keras")
    before = set(os.listdir())
    for args, words in [
        ("m.keras --save_best x.npy", "exists"),
        ("m.keras --save_best .", "exists"),
        ("m.keras --save_best no/m", "does not exist"),
        ("m.keras --save_best m.tflite", "add tflite"),
        ("m.keras --save_best r --json r", "two different"),
        ("m.json --save_best m", "made up"),
        ("l.keras --save_best m", "stand-ins"),
        ("m.keras --variants onnx", "has no onnx"),
    ]:
        assert words in error("thread_bench", *args.split())
    assert set(os.listdir()) == before


@pytest.mark.slow
def test_tuning_searches_only_the_variants_that_may_win():
    classifier()
    flags = "--variants", "all", "--samples", "x.npy", "--tune", "--budget", 60
    found = result("thread_bench", "m.keras", *flags)
    assert found["best"]["variant"] == "tflite"
    looks = [row["variant"] for row in found["results"]]
    assert looks.count("predict") == looks.count("eager") == 1
