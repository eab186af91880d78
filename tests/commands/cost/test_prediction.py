"""Overlap, dtypes, drift and bad calibrations; the advice and the bounds."""

import json
from pathlib import Path

import keras
import pytest
import tensorflow as tf

from support.builders import (
    checkpoint,
    dense,
    flat_device,
    graph_file,
    placeholder,
    variable,
)
from support.networks import stack
from support.tools import error, job_of, result, run, slow
from tfgauge import common
from tfgauge.base.machine import Patience, Window
from tfgauge.commands.cost import (
    advice,
    calibration,
    device_files,
    network_benchmarks,
    network_factors,
)
from tfgauge.commands.cost.prediction import KernelsAlone
from tfgauge.core.request import Request

PRODUCT_US = 128 * 256 * 256 / 1000  # on a flat device


def device(path="device.json", **changes):
    """A flat one of two cores, on which all but products is next to free."""
    content = json.loads(Path(flat_device(path)).read_text())
    content["machine"]["cores"] = 2
    content["families"]["convolution"][0]["us"] /= 10  # its best rate
    Path(path).write_text(json.dumps(content | changes))
    return path


def products(count=1, dtype=tf.float32):
    def build():
        x = placeholder([128, 256], dtype=dtype)
        for number in range(count):
            w = variable(f"w{number}", [256, 256], dtype=dtype)
            tf.matmul(x, w, name=f"branch{number}")

    return graph_file(build)


def predicted(path, *flags):
    return result("cost_analysis", path, "--static", *flags)


@pytest.mark.parametrize(("inter_op", "in_series"), [(0, 2), (1, 3)])
def test_branches_overlap(inter_op, in_series):
    """Of three, one is the longest path, and two share the two cores."""
    found = predicted(
        products(3), "--device", device(inter_op_threads=inter_op)
    )
    assert 1000 * found["predicted_ms"] == pytest.approx(
        100 + in_series * PRODUCT_US, 1e-3
    )


def test_a_slow_dtype_is_priced_and_blamed():
    four_times = [{"sizes": [32, 512, 512], "us": 4 * 32 * 512 * 512 / 1000}]
    flags = ["--device", device(dtypes={"float16": {"matmul": four_times}})]
    path = products(dtype=tf.float16)
    found = predicted(path, *flags)
    assert 1000 * found["predicted_ms"] == pytest.approx(
        100 + 4 * PRODUCT_US, 1e-3
    )
    assert found["wins"][0]["advice"] == "use float32 on this CPU"
    assert found["wins"][0]["gain_us"] == pytest.approx(3 * PRODUCT_US, 1e-3)
    report = run("cost_analysis", path, "--static", *flags).out
    assert "float16 makes it slow" in report and "4.0 times" in report
    assert not found["partial"]
    found = predicted(path, "--device", device())
    (warning,) = [each for each in found["warnings"] if "float16" in each]
    assert found["partial"] and "priced as float32" in warning


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_shape_among_its_inputs_does_not_set_an_op_s_dtype(dtype):
    def build():
        x = placeholder([1, 8, 8, 4], dtype=tf.as_dtype(dtype))
        w = variable("w", [3, 3, 4, 4], dtype=tf.as_dtype(dtype))
        tf.nn.conv2d_transpose(x, w, [1, 16, 16, 4], strides=2)

    found = predicted(graph_file(build), "--device", device())
    warnings = " ".join(found["warnings"])
    assert "int32" not in warnings
    assert ("Conv2DBackpropInput in float16" in warnings) == (
        dtype == "float16"
    )


def test_a_device_file_that_was_made_under_load():
    found = predicted(products(), "--device", device(run_us=8000))
    assert any("calibrated under load" in each for each in found["warnings"])
    assert 1000 * found["predicted_ms"] < PRODUCT_US + 1000
    found = predicted(products(), "--device", device())
    assert not any("under load" in each for each in found["warnings"])


@pytest.fixture
def machine(monkeypatch):
    """Calibrates in no time, and its probe takes what the test says."""

    class Machine:
        probe_us = 1000
        run_us = 100
        is_busy = False
        calibrations = 0

    def measure(timer):
        timer.was_busy = Machine.is_busy
        Machine.calibrations += 1
        changes = {"probe_us": Machine.probe_us, "run_us": Machine.run_us}
        changes |= {"in_networks": {}, "warm_run_us": 100}
        return device_files.load(device("measured.json", **changes))

    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    monkeypatch.setattr(calibration, "measure", measure)
    monkeypatch.setattr(
        calibration.DriftProbe,
        "sample",
        lambda probe, seconds=0: probe.samples_us.append(Machine.probe_us),
    )
    return Machine


def test_the_probe_corrects_for_drift(machine):
    before = predicted(products())["predicted_ms"]
    machine.probe_us = 1300
    after = predicted(products())
    assert after["predicted_ms"] == pytest.approx(1.3 * before)
    assert after["drift"] == 1.3 and machine.calibrations == 1
    machine.probe_us = 3000
    assert "3.0 times slower" in " ".join(predicted(products())["warnings"])


def test_a_stale_or_bad_calibration_is_made_again(machine):
    predicted(products())
    machine.probe_us = 300  # so the first was made under load
    predicted(products())
    assert machine.calibrations == 2
    cache = calibration.cache_path(common.session_config(Request()))
    for changes in {"run_us": 8000, "probe_us": 300}, {}:  # {} has no probe
        device(cache, **changes)
        count = machine.calibrations
        predicted(products())
        assert machine.calibrations == count + 1


@pytest.mark.parametrize(
    ("sign", "value", "attempts"), [("run_us", 8000, 2), ("is_busy", True, 1)]
)
def test_a_calibration_under_load_is_not_kept(machine, sign, value, attempts):
    setattr(machine, sign, value)
    assert "not cached" in " ".join(predicted(products())["warnings"])
    assert machine.calibrations == attempts
    assert "was busy" in error("cost_analysis", "--save_device", "here.json")
    assert "was busy" in error("cost_analysis", products(), "--recalibrate")
    assert not Path("cache").exists() and not Path("here.json").exists()


def test_a_disturbed_timing_is_taken_again(monkeypatch):
    verdicts = iter([True, True, False])
    monkeypatch.setattr(Window, "was_busy", lambda *_: next(verdicts))
    timer = calibration.KernelTimer(config=None, needed_cores=2)
    assert timer.when_quiet(iter([900, 800, 100]).__next__) == 100
    assert not timer.was_busy

    verdicts = iter([True])
    timer.patience = Patience(seconds=0)
    assert timer.when_quiet(lambda: 900) == 900 and timer.was_busy


def test_the_bounds_are_those_of_the_manual():
    found = predicted(products(), "--device", device())
    (product,) = [op for op in found["ops"] if op["flops"]]
    rates = found["roofline"]
    c = 2 * 128 * 256 * 256 / rates["peak_gflops"] / 1e6
    b = 4 * (2 * 128 * 256 + 256 * 256) / rates["cache_gbps"] / 1e6
    assert c == pytest.approx(PRODUCT_US / 10 / 1000, 1e-3)
    assert found["upper_bound_ms"] == pytest.approx(c + b)
    assert found["lower_bound_ms"] == pytest.approx(max(c, b))
    assert product["predicted_us"] == pytest.approx(PRODUCT_US, 1e-3)


def test_there_is_no_advice_for_a_plain_product():
    flags = ["--device", device()]
    assert predicted(products(), *flags)["wins"] == []
    assert (
        "save" not in run("cost_analysis", products(), "--static", *flags).out
    )


def test_tflite_is_advised_for_the_time_that_it_avoids():
    """The call takes as long as the product, and a training step gets none."""
    flags = ["--device", device(run_us=PRODUCT_US, op_us=2)]
    path = checkpoint(
        lambda: placeholder([128, 256]) @ variable("w", [256, 256])
    )
    (win,) = predicted(path, *flags)["wins"]
    assert win["gain_us"] == pytest.approx(PRODUCT_US, 1e-2)
    report = run("cost_analysis", path, "--static", *flags).out
    assert "TFLite is likely to save 50% of the time" in report
    stack((3,), keras.layers.Dense(2)).save("m.keras")
    assert predicted("m.keras", *flags)["wins"]
    assert not predicted("m.keras", "--train", *flags)["wins"]


@pytest.mark.parametrize(
    ("runs", "product_us", "gains_us"),
    [(1, 900, [550]), (80, 900, []), (80, 400, [600])],
)
def test_tflite_does_not_overlap_the_products_of_loops(
    runs, product_us, gains_us
):
    """2 ms of ops overlap to take 1 ms, as in a bidirectional layer."""

    def op(kind, bound, us):
        times = {"time_us": us, "predicted_us": us}
        return times | {"type": kind, "bound": bound, "runs": runs}

    ops = [
        op("MatMul", "compute", product_us),
        op("Sigmoid", "overhead", 2000 - product_us),
    ]
    gains = [win["gain_us"] for win in advice.by_tflite(ops, latency_ms=1)]
    assert gains == pytest.approx(gains_us)


@pytest.mark.parametrize(("side", "call_us"), [(10, 31), (256, 100)])
def test_a_call_after_little_work_is_warm(side, call_us):
    """It takes 30 us and the time of the work, or else 100."""
    path = graph_file(
        lambda: placeholder([side, side]) @ variable("w", [side, side])
    )
    found = predicted(path, "--device", device(warm_run_us=30))
    assert 1000 * found["predicted_ms"] == pytest.approx(
        call_us + side**3 / 1000, 1e-2
    )


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        (["--memory_report"], "Peak memory: 208 B"),
        (["--memory_limit", "1KiB"], "Largest batch whose tensors fit"),
    ],
)
def test_memory_is_answered_before_a_calibration(monkeypatch, flags, answer):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(calibration, "this_machine", interrupt)
    done = run(
        "cost_analysis",
        checkpoint(dense),
        "--batch_size",
        4,
        "--static",
        *flags,
    )
    assert done.status == 130 and done.out.startswith(answer)


def test_the_answer_comes_before_the_tables():
    flags = ["--static", "--device", device()]
    lines = run("cost_analysis", products(), *flags).out.split("\n\n")[0]
    time, bound, _, peak = lines.splitlines()
    assert time == f"Predicted latency: {(100 + PRODUCT_US) / 1000:.3f} ms"
    assert (
        bound == "Bound by compute for 100% of the time, most of all in MatMul."
    )
    assert peak.startswith("Peak memory: 512.00 KiB: weights 256.00 KiB,")


def test_what_whole_networks_show_scales_each_kind_of_op():
    def build(kernel):
        x = tf.compat.v1.placeholder(tf.float32, [1, 64, 64, 32], "x")
        return tf.nn.conv2d(x, kernel(), 1, "SAME")

    def convolution_us(path, **factors):
        flags = "--static", "--device", device("d.json", in_networks=factors)
        ops = result("cost_analysis", path, *flags)["ops"]
        return next(op["predicted_us"] for op in ops if op["flops"])

    shape = 3, 3, 32, 32
    frozen = graph_file(lambda: build(lambda: tf.ones(shape)))
    trained = checkpoint(lambda: build(lambda: variable("w", shape)), "b")
    alone = convolution_us(trained)
    factors = {"convolutions": 3, "frozen_convolutions": 2, "products": 9}
    assert convolution_us(trained, **factors) == pytest.approx(
        3 * alone, rel=0.01
    )
    assert convolution_us(frozen, **factors) == pytest.approx(
        2 * alone, rel=0.01
    )


@pytest.mark.parametrize("slower", [slow(0.8), 400])
def test_the_fit_finds_the_factors_that_made_the_times(slower):
    flat = device_files.load(flat_device())
    truth = {"convolutions": slower, "products": 1.5, "beside": 1.5}
    timed = []
    for network in network_benchmarks.NETWORKS[2:9]:
        job = job_of(network.function(), Request())
        alone = KernelsAlone(job.count_as_it_runs(True), job.nodes, flat)
        timed.append(
            network_factors.Timed(alone, alone.in_a_network(truth).latency_ms)
        )
    found = network_factors.fit(timed)
    assert {name: found[name] for name in truth} == pytest.approx(
        truth, rel=0.06
    )
