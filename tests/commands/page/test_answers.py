"""What the page says is true of its results, and says whose it is."""

import json
import os

import keras
import numpy as np
import pytest

from support import lite_models
from support.browsers import assert_quiet, show
from support.builders import checkpoint, dense, relu_layer, save_tensors
from support.networks import stack
from support.tools import cost_result, result, run, stored
from tfgauge.base.tables import show_size


def sizes(*arguments):
    """Also of a check that fails."""
    return json.loads(run("checkpoint_sizes", *arguments, "--json", "-").out)


def tiles(find):
    return [tile.text.splitlines() for tile in find(".figures div")]


def answer(find, place=0):
    return find(".answer")[place].text


@pytest.fixture
def with_a_small_nan():
    large = np.ones(1000, "f4")
    return save_tensors(**{"w": large, "w/Adam": large, "tiny": [np.nan]})


def test_a_narrowed_check_keeps_its_verdict(browser, with_a_small_nan):
    find = show(browser, sizes(with_a_small_nan, "--check", "--top", 2))
    assert "tiny has 1 NaN" in answer(find) and "only 2 of 3" in answer(find)
    assert find(".icicle button")[0].text.startswith("2 of 3 tensors")
    assert "tiny has 1 NaN" in find("tbody")[0].text
    find = show(browser, sizes(with_a_small_nan, "--check", "--include", "w"))
    assert "Not all tensors were checked" in answer(find)
    find = show(browser, sizes(with_a_small_nan, "-stats", 1, "--top", 2))
    assert "No tensor is broken" not in answer(find)


def test_a_broken_tensor_can_be_found_and_a_weight_is_no_gap(
    browser, with_a_small_nan
):
    find = show(browser, sizes(with_a_small_nan, "--check"))
    boxes = {box.text.partition(" ·")[0]: box for box in find(".icicle button")}
    assert boxes["w itself"].size == pytest.approx(boxes["Adam"].size, abs=2)
    find("tbody button")[0].click()
    assert browser.switch_to.active_element.text == "⚠ tiny · 4 B"


def test_two_models_are_labelled_and_compared(browser):
    """15 MACs and 20 params, against 65,536 of each."""
    small = result("model_prof", checkpoint(dense, "small"))
    large = result("model_prof", checkpoint(relu_layer, "large"))
    large["warnings"] = ["Look out."]
    find = show(browser, small, large)
    assert [each.text for each in find("header h2")] == ["small", "large"]
    assert find(".warning")[0].text == "large, model_prof: Look out."
    assert "From small to large: Params +328000%" in answer(find)
    first, second = find(".side-by-side .bars .stack div")[:2]
    assert first.size["width"] < 2 < second.size["width"]
    assert_quiet(browser)


def test_one_model_has_one_latency_and_every_figure_a_meaning(browser):
    path = checkpoint(dense)
    timed = result("model_prof", path, "--print-timing", "--steps", 3)
    timed["latency_ms"] |= {"median": 12.5, "spread": 1.5}
    find = show(browser, cost_result(path, "--memory_report"), timed)
    assert all(len(lines) == 3 for lines in tiles(find))
    (latency,) = [lines for lines in tiles(find) if " ms" in lines[1]]
    assert latency[:2] == ["Latency", "12.5 ms"]
    assert "3 runs" in latency[2] and "1.5 ms" in latency[2]
    assert "Bound by" in answer(find)


def test_a_layers_output_bytes_are_the_same_everywhere(browser):
    """[1, 5] floats, which two ops make one after the other."""
    find = show(browser, result("model_prof", checkpoint(dense)))
    find(".bar button")[-1].click()
    assert "layer · 20 B" in [box.text for box in find(".icicle button")]
    assert "20 B" in find("tbody tr")[0].text


def threads_result(**changes):
    found = stored("thread_bench")
    rows = [
        found["best"]
        | {"batch_size": batch, "median_ms": ms, "p99_ms": 2 * ms, "tie": False}
        | {"throughput": 1000 * batch / ms}
        for batch, ms in [(1, 10), (8, 20)]
    ]
    goal = {"objective": "throughput", "results": rows, "best": rows[1]}
    return found | goal | changes


def test_threads_have_their_goal_their_batch_and_one_scale(browser):
    find = show(browser, threads_result())
    assert "at batch 8: 400.0 samples a second" in tiles(find)[0][2]
    assert "The goal was the most samples a second." in answer(find)
    shades = [cell.get_attribute("style") for cell in find(".heat td")]
    assert " 8%" in shades[0] and "58%" in shades[1]
    find = show(browser, threads_result(best=None, max_p99_ms=5))
    assert "within 5 ms. The nearest needed 20 ms." in answer(find)


def test_sizes_steps_runs_and_diffs_have_pictures(browser):
    x = keras.Input((None, 4), name="x")
    keras.Model(x, keras.layers.Dense(2)(x)).save("m.keras")
    feed = ["-i", "x=1,N,4", "--vary", "N=10,20,30"]
    find = show(browser, result("model_prof", "m.keras", *feed))
    assert "from 80 MACs" in answer(find) and "to 240 MACs" in answer(find)
    assert len(find(".dot")) == 3

    feed = ["-i", "x=1,10,4", "--train"]
    step = result("model_prof", "m.keras", *feed)
    find = show(browser, step, cost_result("m.keras", *feed, "--memory_report"))
    assert "backward" in find(".model_prof .entry")[1].text
    assert "optimizer state" in find(".cost_analysis")[0].text

    os.mkdir("run")
    for number, w in enumerate([[3.0, 4.0], [6.0, 8.0], [np.nan, 0.0]]):
        save_tensors(f"run/ckpt-{number}", w=w)
    find = show(browser, sizes("run", "--all", "--check", "-stats", 1))
    assert answer(find).startswith(
        "Check of 3 checkpoints: 1 failed. It began in run/ckpt-2 (step 2)"
    )
    assert "before it: run/ckpt-1 (step 1)" in answer(find)
    assert len(find(".failed")) == 2  # its tile and its answer
    dots = [dot.get_attribute("textContent") for dot in find(".dot")]
    assert dots == ["ckpt-0: 5", "ckpt-1: 10"]

    find = show(browser, sizes("run/ckpt-0", "--diff", "run/ckpt-1"))
    assert "1 changed" in answer(find) and not find(".failed")
    assert find(".bars .words")[0].text == "100%"
    assert_quiet(browser)


def test_variants_are_set_out_by_speed_and_error(browser):
    found = threads_result(max_error=1e-4, samples="x.npy")
    judged = {"top1_agreement": 1, "file_bytes": 10, "batch_size": 8}
    graph, lossy = found["results"]
    graph |= judged | {"variant": "graph", "output_error": 0}
    lossy |= judged | {"variant": "tflite_int8", "output_error": 0.02}
    lossy["excluded"] = "differs"
    found["best"] = graph
    find = show(browser, found)
    left, right = (dot.rect for dot in find(".dot"))
    assert left["x"] < right["x"] and left["y"] > right["y"]
    assert "tflite_int8 would be" in answer(find)


def test_a_data_sheet_has_its_bounds_and_a_tflite_model_its_flash(browser):
    """At a batch of 10**6: 35 MFLOPs at 1 TFLOPS, and 32 MB at 1 GB/s."""
    sheet = "--device", "tflops=1,gbps=1,memory=1GiB", "--batch_size", 10**6
    find = show(browser, result("cost_analysis", checkpoint(dense), *sheet))
    times = [each.text for each in find(".bars .words")[:2]]
    assert times == ["35 µs", "32 ms"]
    assert find(".bars")[1].text.endswith("1 GiB")
    assert_quiet(browser)

    lite_models.from_keras(stack((3,), keras.layers.Dense(5)), "m.tflite")
    find = show(browser, result("cost_analysis", "m.tflite", "--static"))
    flash = show_size(os.path.getsize("m.tflite"))
    assert answer(find).startswith(
        f"It needs {flash} of flash, and at least {4 * (3 + 5)} B of RAM."
    )
