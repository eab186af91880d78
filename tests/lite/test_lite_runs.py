"""Running TFLite files: latency, threads, safety, and comparing the results."""

import json
import os
import signal
import sys
from pathlib import Path
from types import ModuleType

import keras
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers

from support import lite_models
from support.lite_models import Draft, two_layers
from support.networks import stack
from support.tools import error, process, result, run
from tfgauge.lite import interpreter
from tfgauge.readers.protos.nodes import make_node


def test_latency_names_its_runtime_and_has_no_times_by_op(monkeypatch):
    monkeypatch.setattr(interpreter, "has_litert", lambda: False)
    found = result("model_prof", two_layers(), "--print-timing", "--steps", 3)
    assert found["runtime"] == f"tf.lite {tf.__version__}"
    assert len(found["latency_ms"]["samples_ms"]) == 3
    assert not any("time_us" in row for row in found["ops"] + found["layers"])
    text = run("model_prof", "model.tflite", "--print-timing").out
    assert "Runtime:  tf.lite" in text
    assert "no times by op" in text
    assert "runtime" not in result("model_prof", "model.tflite")


def test_ai_edge_litert_is_taken_where_it_is_installed(monkeypatch):
    threads = []

    def make(**options):
        threads.append(options["num_threads"])
        return tf.lite.Interpreter(**options)

    package = ModuleType("ai_edge_litert")
    package.__version__ = "9.9"
    package.Interpreter = make
    monkeypatch.setitem(sys.modules, "ai_edge_litert", package)
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", package)
    monkeypatch.setattr(interpreter, "has_litert", lambda: True)
    found = result("cost_analysis", two_layers(), "--intra_op_threads", 2)
    assert (found["runtime"], threads) == ("ai_edge_litert 9.9", [2])
    assert found["measured_ms"] > 0


def test_a_model_that_cannot_run_is_still_counted_and_sized():
    draft = Draft()
    y = draft.dense(draft.input([1, 3]), 1, 3, 5)
    draft.op("Accelerated", [y], [draft.tensor([1, 5])], custom=bytes(2000))
    path = draft.save()
    assert result("model_prof", path)["params_partial"]
    assert "--static" in error("model_prof", path, "--steps", 1)
    assert "Accelerated" in error("cost_analysis", path)
    found = result("cost_analysis", path, "--memory_report")
    assert (found["measured_ms"], found["arena_bytes"]) == (None, 40)
    assert found["unsized"] == ["Accelerated"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_an_interpreter_that_aborts_leaves_the_arena(monkeypatch):
    def abort(runner):
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(interpreter.LiteRunner, "run", abort)
    found = result("cost_analysis", two_layers(), "--memory_report")
    assert (found["arena_bytes"], found["latency_ms"]) == (32, None)
    assert "SIGKILL" in found["warnings"][0]


@pytest.mark.parametrize(
    ("code", "op_type", "refusal"),
    [
        ("FlexWriteFile", "WriteFile", "writes files"),
        ("FlexReadFile", "ReadFile", "known only at run time"),
        ("FlexIdentity", "WriteFile", "cannot be checked"),
    ],
)
def test_a_flex_op_with_side_effects_is_not_run(code, op_type, refusal):
    draft = Draft()
    node = make_node("op", op_type).SerializeToString().decode()
    text = draft.input([], "string")
    draft.op(code, [text, text], [], custom=flexbuffers.Dumps([op_type, node]))
    path = draft.save()
    for words in (
        ["model_prof", "--steps", 1],
        ["cost_analysis", "--memory_report"],
    ):
        message = error(*words, path)
        assert refusal in message
        assert "--allow_side_effects" in message
    assert not Path("1").exists()  # which is the text that is made up
    assert run("model_prof", path).status == 0


@pytest.mark.slow
def test_an_endless_loop_is_left_at_the_timeout():
    def function(x):
        return tf.while_loop(lambda x: x[0] < 2, lambda x: (tf.tanh(x),), (x,))

    path = lite_models.from_function(function, tf.TensorSpec([2]))
    done = process("model_prof", path, "--timeout", 0.5, timeout=60)
    assert done.returncode == 2
    assert "--timeout" in done.stderr


def test_thread_bench_gives_each_client_an_interpreter():
    flags = ["--intra_op_threads", "1,2", "--clients", 2, "--batch_size", 3]
    done = run(
        "thread_bench", two_layers(), *flags, "--steps", 2, "--json", "t.json"
    )
    assert done.status == 0, done.err
    assert "num_threads=" in done.out
    assert "TF_NUM_INTRAOP_THREADS" not in done.out
    assert "Runtime:" in done.out
    assert run("html_report", "t.json", "-o", "page.html").status == 0


def test_a_model_beside_its_conversions():
    model = stack((64,), keras.layers.Dense(32, use_bias=False, name="only"))
    model.save("model.keras")
    paths = {
        "keras": "model.keras",
        "float": lite_models.from_keras(model, "float.tflite"),
        "int8": lite_models.from_keras(model, "int8.tflite", "int8"),
    }
    for name, path in paths.items():
        run("model_prof", path, "--steps", 5, "--json", f"{name}.json")
    budgets = ["--max_increase", "macs=0", "bytes=0", "latency=10000%"]

    def compared(old):
        words = [f"{old}.json", "int8.json", *budgets, "--json", "-"]
        found = json.loads(run("compare_runs", *words).out)
        rows = {row["metric"]: row for row in found["metrics"]}
        assert (rows["macs"]["new"], rows["macs"]["change"]) == (2048, 0)
        assert rows["bytes"]["change"] == -0.75
        assert found["macs_by_dtype"]["new"] == {"int8": 2048}
        assert "trainable_params" not in rows
        return found["passed"], rows["latency"]["verdict"]

    assert compared("float") == (True, "ok")
    assert compared("keras") == (False, "not gated: different runtimes")
    assert "MACs by dtype" in run("compare_runs", "float.json", "int8.json").out

    run(
        "cost_analysis", paths["int8"], "--memory_report", "--json", "cost.json"
    )
    run("checkpoint_sizes", paths["int8"], "--json", "sizes.json")
    assert run("compare_runs", "cost.json", "cost.json").status == 0
    results = ["int8.json", "cost.json", "sizes.json"]
    assert run("html_report", *results, "-o", "page.html").status == 0
    assert "of flash, and at least" in Path("page.html").read_text()
