"""cost_analysis's rewrite, report and prediction."""

import json
import math
import os
import re
from pathlib import Path

import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.grappler.costs.op_performance_data_pb2 import (
    OpPerformanceList,
)
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from support.builders import (
    checkpoint,
    dense,
    flat_device,
    graph_file,
    placeholder,
    relu_layer,
    repeated_product,
    saved_model_v1,
    trained_with_inputs,
    v1,
    variable,
)
from support.tools import (
    STORED,
    cost_result,
    cost_text,
    error,
    process,
    result,
    run,
)
from tfgauge import common
from tfgauge.commands.cost import calibration, device_files, kernel_families
from tfgauge.core.request import Request


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("form", ["SavedModel", "MetaGraphDef", "GraphDef"])
def test_six_input_forms(form, text):
    saved = SavedModel.FromString(
        Path(saved_model_v1(trained_with_inputs), "saved_model.pb").read_bytes()
    )
    message = {
        "SavedModel": saved,
        "MetaGraphDef": saved.meta_graphs[0],
        "GraphDef": saved.meta_graphs[0].graph_def,
    }[form]
    Path("saved/input").write_bytes(
        str(message).encode() if text else message.SerializeToString()
    )
    found = cost_result("--input", "saved/input", "--fetch", "add")
    assert found["model_format"] == (f"{form} (text)" if text else form)
    assert found["rewrite"]["after"]["flops"] == 35 and found["measured_ms"] > 0


def test_the_originals_report():
    out = cost_text(
        checkpoint(dense),
        "--fetch",
        "y",
        "--per_node_report",
        "--memory_report",
        "--batch_size",
        4,
    )
    for label in (
        "measured in ns (serialized)",
        "measured in ns (actual)",
        "analytical in ns (upper bound)",
    ):
        assert re.search(rf"Total time {re.escape(label)}: +\d+\n", out)
    assert (
        "Op,          Count,  Measured time (ns),    Time percent,     Acc "
        "percent,    Analytical upper," in out
    )
    assert re.search(
        r"MatMul,.*\[\(4, 3\), \(3, 5\).*\], +\w+, +layer/\w+\n", out
    )
    # With oneDNN, a kernel's scratch space is listed before that tensor.
    assert re.search(
        r"Peak usage for device \S+: \d+ bytes\n"
        r"(  scratch uses \d+ bytes\n)?  \S+:0 uses 80 bytes",
        out,
    )
    assert "100.0%" in out and not re.search(r"inf|e\+0|nan", out)


def test_verbose_is_a_proto():
    out = cost_text(checkpoint(dense), "--per_node_report", "--verbose")
    listing = text_format.Parse(
        out.split("per-node report:\n")[1].split("\n\n")[0], OpPerformanceList()
    )
    (product,) = (
        entry for entry in listing.op_performance if "MatMul" in entry.op.op
    )
    assert [d.size for d in product.op.inputs[1].shape.dim] == [3, 5]


def test_only_the_asked_rewrite_is_applied():
    path = graph_file(
        lambda: placeholder([2, 3]) @ (tf.ones([3, 4]) @ tf.ones([4, 5]))
    )
    for config, after in (
        ('optimizers: "constfold"', 60),
        ('optimizers: "pruning" optimize_tensor_layout: true', 180),
    ):
        found = cost_result(path, "--rewriter_config", config)
        assert [
            found["rewrite"][side]["flops"] for side in ("before", "after")
        ] == [180, after]
        assert all(op["time_us"] > 0 for op in found["ops"] if op["flops"])
    assert "constfld. Did you mean constfold" in error(
        "cost_analysis", path, "--rewriter_config", 'optimizers: "constfld"'
    )
    assert "malformed" in error(
        "cost_analysis", path, "--rewriter_config", "optimizers {"
    )


def test_default_is_the_training_op():
    def build():
        v1.train.GradientDescentOptimizer(0.1).minimize(dense(), name="train")

    assert cost_result(checkpoint(build))["outputs"] == ["train"]


def test_prediction_is_the_devices_arithmetic():
    found = cost_result(graph_file(relu_layer), "--batch_size", 64, "--static")
    # 1 ns for each multiply-add and each element, and 100 us for the call.
    assert found["predicted_ms"] == pytest.approx(
        (64 * 256 * 256 + 64 * 256) / 1e6 + 0.1, 1e-3
    )
    assert found["measured_ms"] is None and not found["partial"]
    assert {op["type"]: op["bound"] for op in found["ops"] if op["flops"]} == {
        "MatMul": "compute",
        "Relu": "memory",
    }
    assert (
        cost_result("graph.pb", "--batch_size", 64)["predicted_ms"]
        == found["predicted_ms"]
    )


def test_rates_are_interpolated_by_shape():
    device = device_files.load(flat_device())
    for case in device["families"]["matmul"]:
        case["us"] /= math.sqrt(case["sizes"][0])  # taller is more efficient
    assert device_files.Rates(device).kernel_us(
        "matmul", (64, 300, 200)
    ) == pytest.approx(64 * 300 * 200 / 1000 / 8, 1e-3)


def test_unknown_trip_count_is_partial():
    path = graph_file(repeated_product)
    assert "partial" in cost_text(path, "--static")
    assert not cost_result(path, "--static", "--set", "n=3")["partial"]


def test_grapplers_estimate_has_the_batch_size():
    args = (
        graph_file(relu_layer),
        "--static",
        "--estimator",
        "grappler",
        "--batch_size",
    )
    small, large = (
        result("cost_analysis", *args, n)["upper_bound_ms"] for n in (100, 1000)
    )
    assert large / small == pytest.approx(10, 0.15)


@pytest.mark.slow
def test_calibration_is_cached_and_rebuilt(monkeypatch):
    for family, grid in kernel_families.GRIDS.items():
        monkeypatch.setitem(kernel_families.GRIDS, family, grid[:1])
    cache = Path(calibration.cache_path(common.session_config(Request())))
    cache.unlink(missing_ok=True)
    assert (
        "Calibrating" in run("cost_analysis", "--save_device", "here.json").err
    )
    assert device_files.load("here.json") == json.loads(cache.read_text())
    args = "cost_analysis", graph_file(dense), "--static"
    assert "Calibrating" not in run(*args).err
    cache.write_text(cache.read_text().replace('"us"', '"ms"'))
    assert "Calibrating" in run(*args).err
    assert "Calibrating" in run(*args, "--recalibrate").err
    Path("here.json").write_text(cache.read_text().replace('"us": ', '"us": -'))
    assert "damaged" in error(*args, "--device", "here.json")


def test_stored_device_file_still_opens():
    stored = STORED / "device-v1.json"
    assert (
        result(
            "cost_analysis", graph_file(dense), "--static", "--device", stored
        )["predicted_ms"]
        > 0
    )


@pytest.mark.slow
def test_a_convolution_that_only_onednn_fuses():
    def build():
        x = tf.cast(placeholder([1, 8, 8, 3]), tf.bfloat16)
        kernel = tf.cast(variable("w", [3, 3, 3, 4]), tf.bfloat16)
        bias = tf.cast(variable("b", [4]), tf.bfloat16)
        convolved = tf.nn.conv2d(x, kernel, 1, "VALID")
        return tf.nn.relu(tf.nn.bias_add(convolved, bias))

    done = process(
        "cost_analysis",
        *(graph_file(build), "--device", flat_device(), "--json", "-"),
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"},
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["measured_ms"] > 0
    assert not any("not known" in each for each in found["warnings"])
    outputs = 6 * 6 * 4
    assert found["rewrite"]["after"]["flops"] == outputs * (2 * 27 + 2)
