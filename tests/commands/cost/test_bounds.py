"""cost_analysis for a device by its data sheet, against arithmetic."""

import json
from pathlib import Path

import keras
import pytest

from support import lite_models
from support.builders import flat_device
from support.networks import stack
from support.tools import error, result, run
from tfgauge.commands.cost import calibration, data_sheets
from tfgauge.graph.running.session import Runner

layers = keras.layers
BY_HAND = "--device", "tflops=0.001,gbps=2,memory=1MiB"
WEIGHTS = 100 * 200 + 200 * 50


@pytest.fixture(autouse=True)
def nothing_runs(monkeypatch):
    monkeypatch.delattr(calibration, "measure")
    monkeypatch.delattr(Runner, "_run")


def two_products():
    model = stack((100,), *(layers.Dense(n, use_bias=False) for n in (200, 50)))
    model.save("m.keras")
    return model


@pytest.mark.parametrize("lite", [False, True])
def test_one_sample_is_bound_by_its_weights(lite):
    model = two_products()
    path = lite_models.from_keras(model) if lite else "m.keras"
    device = "--device", "tflops=1,gbps=2,memory=1MiB"
    found = result("cost_analysis", path, *device)
    least = 4 * (WEIGHTS + 100 + 50)
    assert found["least_ms"] == pytest.approx(least / 2e6)
    assert found["op_by_op_ms"] == pytest.approx((least + 4 * 2 * 200) / 2e6)
    assert (found["bound"], found["fits"]) == ("memory", True)
    assert found["predicted_ms"] is None and found["mfu"] is None


def test_a_large_batch_is_bound_by_compute_and_does_not_fit():
    two_products()
    flags = "m.keras", *BY_HAND, "--batch_size", 1000, "--step_ms", 240
    found = result("cost_analysis", *flags, "--memory_limit", "1MiB")
    assert found["least_ms"] == pytest.approx(2 * WEIGHTS * 1000 / 1e6)
    assert (found["bound"], found["fits"]) == ("compute", False)
    assert found["mfu"] == pytest.approx(0.25)
    assert found["samples_per_second"] == pytest.approx(1e6 / 60)
    assert found["max_batch_size"] == (2**20 - 4 * WEIGHTS) // (4 * 350)

    text = run("cost_analysis", *flags, "--json", "r.json").out
    assert text.startswith("MFU: 25%.") and "predict" not in text.lower()
    assert "at least 60 ms, which compute sets" in text
    assert run("html_report", "r.json", "-o", "r.html").status == 0
    assert "at least 60 ms" in Path("r.html").read_text()
    assert run("compare_runs", "r.json", "r.json").status == 0


@pytest.mark.parametrize(
    ("device", "policy", "tflops"),
    [
        ("A100", "float32", 156),
        ("a100", "mixed_bfloat16", 312),
        ("V100", "float32", 15.7),
        ("v100", "mixed_float16", 125),
        ("t4", "mixed_bfloat16", 8.1),  # which it has no units for
        ("RTX 4090", "float16", 165.2),
    ],
)
def test_each_dtype_gets_its_dense_rate(device, policy, tflops):
    two_products()
    flags = "--device", device, "--dtype_policy", policy, "--step_ms", 1
    found = result("cost_analysis", "m.keras", *flags)
    assert found["mfu"] == pytest.approx(2 * WEIGHTS / tflops / 1e9)


def test_only_the_rows_of_an_embedding_are_read():
    ids = keras.Input((4,), dtype="int32")
    keras.Model(ids, layers.Embedding(1000, 10)(ids)).save("m.keras")
    found = result("cost_analysis", "m.keras", *BY_HAND)
    assert found["least_bytes"] == 4 * (4 + 40 + 40)
    mixed = "--dtype_policy", "mixed_float16"
    found = result("cost_analysis", "m.keras", *BY_HAND, *mixed)
    assert found["least_bytes"] == 4 * (4 + 40) + 2 * 40


def test_a_step_writes_its_weights_and_their_slots():
    two_products()
    found = result("cost_analysis", "m.keras", *BY_HAND, "--train")
    assert found["least_bytes"] == pytest.approx(4 * 6 * WEIGHTS, rel=0.01)


def test_a_step_that_beats_the_bound_is_called_impossible():
    two_products()
    text = run("cost_analysis", "m.keras", *BY_HAND, "--step_ms", 0.01).out
    assert "No such step is possible" in text


def test_a_file_with_a_devices_name_is_a_device_file():
    assert data_sheets.find(flat_device("h100")) is None
    assert json.loads(Path("h100").read_text())["tool"] == "device"


def test_bad_devices():
    two_products()
    for flags, words in [
        ("--device h1000", "none of t4"),
        ("--device tflops=1,gbps=2", "write it as"),
        ("--device tflops=0,gbps=2,memory=1G", "write it as"),
        ("--device tflops=nan,gbps=2,memory=1G", "write it as"),
        ("--device t4 --recalibrate", "does not go with"),
        ("--step_ms 5", "needs --device"),
    ]:
        assert words in error("cost_analysis", "m.keras", *flags.split())
