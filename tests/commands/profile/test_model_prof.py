"""model_prof's result and summary."""

import csv
import json
from pathlib import Path

import keras
import pytest
import tensorflow as tf

from support import networks
from support.builders import (
    checkpoint,
    dense,
    export,
    graph_file,
    placeholder,
    saved_function,
    variable,
)
from support.tools import error, result, run, totals
from tfgauge.core import timing
from tfgauge.graph.running import traces


def test_the_originals_command():
    prefix = checkpoint(dense)
    done = run(
        "model_prof",
        "--meta",
        f"{prefix}.meta",
        "--model",
        prefix,
        "--input",
        "x=4,3",
        "-o",
        "y",
        "--warmup",
        1,
        "--print-flops",
        "--print-params",
        "--print-timing",
    )
    assert "120 float_ops (100.00%, 85.71%)" in done.out  # of 120 + 20
    assert "_TFProfRoot (--/20 params)\n  layer (--/20 params)" in done.out
    assert "layer/w (3x5, 15/15 params)" in done.out
    assert "requested bytes | total execution time" in done.out
    assert "2 x MACs" in done.out


def test_json_and_timeline():
    found = result(
        "model_prof", checkpoint(dense), "--steps", 4, "--timeline", "t.json"
    )
    assert (found["tool"], found["format_version"]) == ("model_prof", 1)
    assert found["inputs"] == {"x": [1, 3]}
    assert found["totals"] == {
        "macs": 15,
        "flops": 35,
        "params": 20,
        "trainable_params": 20,
    }
    assert (
        len(found["latency_ms"]["samples_ms"])
        == len(found["latency_ms"]["probe_ms"])
        == 4
    )
    assert all(
        {"name", "type", "macs", "flops", "runs", "time_us"} <= op.keys()
        for op in found["ops"]
    )
    assert any(
        e["ph"] == "X"
        for e in json.loads(Path("t.json").read_text())["traceEvents"]
    )


def test_fused_op_is_charged_to_the_convolution():
    def build():
        y = tf.nn.conv2d(
            placeholder([1, 32, 32, 8]),
            variable("w", [3, 3, 8, 8]),
            1,
            "SAME",
            name="conv/op",
        )
        return tf.nn.relu(
            tf.nn.bias_add(y, variable("b", [8]), name="bias/op"), "relu/op"
        )

    times = {
        op["name"]: op["time_us"]
        for op in result("model_prof", graph_file(build), "--steps", 1)["ops"]
    }
    assert times["conv/op"] > 0 == times["bias/op"] == times["relu/op"]


def test_layers_hold_their_weights_and_shared_ones_count_once():
    shared = keras.layers.Dense(4, name="twice")
    frozen = keras.layers.Dense(2, name="fixed", trainable=False)
    x = keras.Input((4,))
    model = keras.Model(
        x,
        frozen(keras.layers.BatchNormalization(name="norm")(shared(shared(x)))),
    )
    model.save("model.keras")
    found = result("model_prof", "model.keras")
    assert found["totals"]["params"] == 20 + 16 + 10
    assert found["totals"]["trainable_params"] == 20 + 8
    params = {
        layer["name"]: layer["params"]
        for layer in found["layers"]
        if layer["params"]
    }
    assert params == {"twice": 20, "norm": 16, "fixed": 10}


def test_frozen_graph_counts_its_weights_but_not_its_scalars():
    path = graph_file(
        lambda: (
            (
                placeholder([1, 2]) @ tf.constant([[1.0, 2, 3], [4, 5, 6]])
                + [1.0, 2, 3]
            )
            * 0.5
        )
    )
    assert totals(path).params == 9
    assert "(--/9 params)" in run("model_prof", path, "--print-params").out


def saved_tanh(compiled):
    inner = tf.function(lambda x: tf.tanh(x), jit_compile=compiled)
    return saved_function(
        lambda x: inner(x), tf.TensorSpec([4]), path=str(compiled)
    )


def test_compiled_model_is_timed_with_xla(monkeypatch):
    """Each latency is replaced by the number of Tanh kernels that its session
    runs. XLA compiles that op away, so a latency with XLA is one of 0."""

    def tanh_kernels(runner):
        usages = traces.usage_by_op(runner.trace().run_meta)
        return sum(usage.type == "Tanh" for usage in usages.values())

    def count_in_turns(runners, *args):
        pairs = zip(runners, in_turns(runners, *args), strict=True)
        return [each | {"min": tanh_kernels(runner)} for runner, each in pairs]

    in_turns = timing.latencies
    monkeypatch.setattr(timing, "latencies", count_in_turns)
    for compiled, kernels in [(False, 1), (True, 0)]:
        path = saved_tanh(compiled)
        found = result("model_prof", path, "--steps", 1)
        assert found["latency_ms"]["min"] == kernels
        assert any("XLA" in text for text in found["warnings"]) == compiled
        (tanh,) = (op for op in found["ops"] if op["type"] == "Tanh")
        assert tanh["time_us"] > 0  # from a run without XLA


def test_grouped_convolution_can_be_timed():
    """Keras hands it to XLA, since Grappler would fuse it wrongly."""
    path = export(
        networks.stack((6, 6, 4), keras.layers.Conv2D(4, 3, groups=2))
    )
    found = result("model_prof", path, "--steps", 1)
    (convolution,) = (op for op in found["ops"] if op["macs"])
    assert convolution["macs"] == (4 * 4 * 4) * (3 * 3 * 2)
    assert convolution["time_us"] > 0


def test_formats():
    path = checkpoint(dense)
    rows = list(
        csv.reader(run("model_prof", path, "--format", "csv").out.splitlines())
    )
    assert rows[1:] == [
        [name, "20", "15", "35", "20"] for name in ("layer", "Total")
    ]
    assert (
        "| layer | 20 | 15 | 35 | 20 |"
        in run("model_prof", path, "--format", "markdown").out
    )
    assert (
        "layer & 20 & 15 & 35 & 20 \\\\"
        in run("model_prof", path, "--format", "latex").out
    )


def test_list_io():
    assert (
        "x  float32 [?, 3]\n  likely outputs:\n    y"
        in run("model_prof", checkpoint(dense), "--list_io").out
    )
    path = export(networks.stack((3,), keras.layers.Dense(2)))
    assert (
        "Signature serving_default" in run("model_prof", path, "--list_io").out
    )


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("-o layer/prodcut", "Did you mean layer/product"),
        ("-o y:10", "has 1 output"),
        ("-i x=3", "wrong rank. Pass -i x=1,3"),
        ("-i x=1,4", "wrong size"),
        ("-i x=a,b", "not a shape"),
        ("-i x", "NAME=1,224,224,3"),
        ("-i x=1,3 x=2,3", "twice"),
        ("--set x=hello", "float32"),
        ("--print-flop", "Did you mean --print_flops"),
        ("--batch_size 0", "batch_size"),
        (f"--batch_size {10**20}", "larger than any tensor"),
        ("--timeout nan", "finite"),
        ("--signature s", "no signature s"),
        ("--static --print-timing", "never runs"),
        ("--json no/such/folder.json", "does not exist"),
        ("--model nowhere", "no such file"),
    ],
)
def test_bad_usage(args, words):
    assert words in error("model_prof", checkpoint(dense), *args.split())


@pytest.mark.parametrize("path", ["model.keras", "exported"])
def test_frozen_layers_and_rnn_states(path):
    x = keras.Input((5, 3), batch_size=2)
    head = keras.layers.Dense(2)
    model = keras.Model(x, head(keras.layers.LSTM(4, stateful=True)(x)))
    head.trainable = False
    if path == "exported":
        export(model)
    else:
        model.save(path)
    found = totals(path)
    assert (found.params, found.trainable_params) == (128 + 10, 128)


def test_keras_outputs_keep_their_names():
    x = keras.Input((3,))
    a = keras.layers.Dense(2, name="a")(x)
    b = keras.layers.Dense(5, name="b")(x)
    for outputs in [b, a], {"b": b, "a": a}:
        keras.Model(x, outputs).save("model.keras")
        assert totals("model.keras", "-o", "b").macs == 15
    networks.stack((3,), keras.layers.Dense(9)).save("other.keras")
    assert "does not fit" in error(
        "model_prof", "model.keras", "--model", "other.keras"
    )
