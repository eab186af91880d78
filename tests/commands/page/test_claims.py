"""The page claims no more than a partial, failed or unusual result shows."""

import json
import os
import re
from pathlib import Path

import pytest

from support.browsers import assert_quiet, show
from support.builders import save_tensors
from support.tools import run, stored
from tfgauge.commands.page.subjects import section_of
from tfgauge.core import results


def section(result):
    results.bring_up_to_date(result)
    return section_of(result)


def answer(result):
    return " ".join(section(result)["answer"])


def tile(result, place=0):
    return section(result)["figures"][place]


def sizes(*arguments):
    return json.loads(run("checkpoint_sizes", *arguments, "--json", "-").out)


def profile(model="m", macs=(100,), **changes):
    layers = [{"name": f"l{i}", "macs": each} for i, each in enumerate(macs)]
    found = stored("model_prof") | {"model": model, "layers": layers}
    found["totals"]["macs"] = sum(macs)
    return found | changes


def setting(intra, ms, p99_ms=1, **changes):
    row = stored("thread_bench")["best"] | {"intra_op_threads": intra}
    row |= {"median_ms": ms, "p99_ms": p99_ms, "throughput": 1000 / ms}
    return row | {"tie": False} | changes


def threads(*rows, **changes):
    """The first row is the starred one."""
    found = {"results": list(rows), "best": rows[0], "objective": "latency"}
    return stored("thread_bench") | found | changes


def test_a_clean_checkpoint_is_not_blamed_for_the_newest():
    os.mkdir("run")
    for step in 1, 2:
        save_tensors(f"run/ckpt-{step}", w=[1.0])
    Path("run/ckpt-2.index").write_bytes(b"cut off")
    words = answer(sizes("run", "--check"))
    assert "Check of run/ckpt-2: failed" in words
    assert "figures here are of run/ckpt-1" in words
    listed = sizes("run", "--all")
    assert "data was not read" in answer(listed)
    assert "ckpt-2 is damaged" in section(listed)["warnings"][0]


def test_absent_data_has_no_size_on_disk():
    path = save_tensors("ckpt", w=[1.0])
    os.remove("ckpt.data-00000-of-00001")
    found = sizes(path)
    assert tile(found)["title"] == "Size in the index"
    assert "--check" not in answer(found)


def test_a_diff_into_nan_does_not_look_clean():
    old = save_tensors("old", w=[1.0, 2.0])
    new = save_tensors("new", w=[1.0, float("nan")])
    found = sizes(old, "--diff", new, "--check")
    assert answer(found).startswith("new has NaN or Inf in w.")
    assert section(found)["has_failed"] and tile(found, -1)["has_failed"]


def test_a_filtered_diff_says_so():
    old = save_tensors("old", a=[1.0], b=[1.0])
    new = save_tensors("new", a=[1.0], b=[2.0])
    words = answer(sizes(old, "--diff", new, "--include", "a"))
    assert "1 unchanged." in words and "selected tensors only" in words
    assert "not read" not in words


def test_uncounted_and_untimed_ops_are_not_taken_for_nothing():
    found = profile(macs=[0], uncounted=[{"name": "x"}], untimed=["y", "z"])
    assert "The model does no" not in answer(found)
    assert "the trace lacks 2 ops" in answer(found)


def test_equal_layers_share_the_first_place():
    words = answer(profile(macs=[40, 20, 40]))
    assert "l0, like l2, is the layer with the most MACs: 40.0%" in words


def test_a_setting_does_not_beat_a_faster_one_over_the_limit():
    found = threads(setting(1, 10), setting(2, 5, p99_ms=99), max_p99_ms=50)
    assert "1 setting missed the limit" in answer(found)
    assert "nothing" not in answer(found | {"tuned": True})


def test_a_tie_names_the_fastest():
    found = threads(setting(1, 12, tie=True), setting(2, 10, tie=True))
    assert "The fastest gave 10 ms (inter 1, intra 2)" in answer(found)


def test_interrupted_tuning_concludes_nothing():
    rows = [setting(1, 5, searched=True), setting(0, 50, searched=True)]
    assert "ended before" in answer(threads(*rows, tuned=True))


def test_a_slow_op_of_unknown_work_is_named():
    found = stored("cost_analysis")
    slow = {"type": "Mystery", "flops": 0, "bytes": 0, "bound": "overhead"}
    found["op_types"].insert(0, slow | {"lower_us": 0, "time_us": 1e6})
    found["time_by_bound"] = {"overhead": 0.75, "compute": 0.25}
    found["measured_ms"] = found["serialized_ms"] = 1333
    assert "75% of the time, most of all in Mystery" in answer(found)


def test_a_prediction_names_its_source_and_a_partial_one_has_no_error():
    times = {"predicted_ms": 3, "measured_ms": 4, "estimator": "a server's"}
    found = stored("cost_analysis") | times
    assert "a server's" in answer(found) and "(-25%)" in answer(found)
    assert "25%" not in answer(found | {"partial": True})


def test_no_batch_fits():
    search = {"limit_bytes": 1024, "is_upper_bound": True}
    found = {"max_batch_size": 0, "batch_search": search, "arena_bytes": 2048}
    batch = tile(stored("cost_analysis") | found, -1)
    assert batch["value"] == "none" and "weights apart" in batch["meaning"]


def test_results_of_one_name_go_by_their_folders():
    files = {
        "old/prof.json": profile(),
        "new/prof.json": profile(),
        "new/sizes.json": stored("checkpoint_sizes") | {"model": "m"},
    }
    for path, found in files.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(json.dumps(found))
    page = run("html_report", *files, "-o", "-").out
    subjects = json.loads(re.search(r'"application/json">(.*)</', page)[1])
    assert {each["label"]: len(each["sections"]) for each in subjects} == {
        "m (old/prof.json)": 1,
        "m (new/prof.json)": 2,
    }


def test_three_models_and_unlike_timings(browser):
    third = profile("c", [4], threads=[1, 8])
    find = show(browser, profile("a", [10_000]), profile("b", [10_000]), third)
    words = find(".answer")[0].text
    assert "From a to b: Params the same" in words
    assert "From a to c: Params the same, MACs \u221299.96%" in words
    assert "8 intra-op threads" in find(".side-by-side .warning")[0].text
    assert "No layer's MACs or params differ" in find(".side-by-side")[0].text
    assert_quiet(browser)


def test_a_partial_bar_and_an_untimed_layer(browser):
    rows = [profile("a", [1]), profile("b", [2], uncounted=[{"name": "x"}])]
    layers = [
        {"name": "timed", "flops": 2000, "time_us": 1},
        {"name": "silent", "flops": 2000, "output_bytes": 1023},
    ]
    find = show(browser, profile("a, b", results=rows), profile(layers=layers))
    assert [each.text for each in find(".bars .words")] == ["1", "at least 2"]
    assert find("tbody tr")[-1].text == "silent 0 - 0 1023 B 2 k -"


@pytest.mark.parametrize("runtime", [{}, {"runtime": "tf.lite"}])
def test_only_tensorflow_has_two_thread_pools(browser, runtime):
    find = show(browser, threads(setting(1, 10), setting(2, 20), **runtime))
    assert ("inter 1" in find(".thread_bench")[0].text) == (not runtime)


def test_the_slowest_stage_is_named_before_the_slowest_layer():
    times = {
        "stem": 40,
        "conv2_a": 30,
        "conv2_b": 25,
        "dense_1": 3,
        "dense_2": 2,
    }
    layers = [{"name": f"net/{name}", "time_us": times[name]} for name in times]
    assert section(profile(layers=layers))["answer"][:2] == [
        "net/conv2_* is the slowest stage, with 55.0% of the time.",
        "net/stem is the slowest layer, with 40.0% of the time.",
    ]


def test_a_backbone_with_nearly_all_the_time_is_no_stage():
    times = {"base/block_1_a": 30, "base/block_1_b": 30, "base/block_12_a": 35}
    times |= {"head": 5}
    layers = [{"name": name, "time_us": times[name]} for name in times]
    assert answer(profile(layers=layers)).startswith(
        "base/block_1_* is the slowest stage, with 60.0% of the time."
    )


def table(**macs_at):
    rows = [
        profile(model, [macs(size)], vary={"N": size})
        for model, macs in macs_at.items()
        for size in (10, 100)
    ]
    for row in rows:
        del row["latency_ms"]
    return profile("all", results=rows)


def test_a_table_says_how_cost_grows_and_which_model_is_cheaper():
    words = answer(table(rnn=lambda n: 50 * n, attention=lambda n: n * n))
    assert words.startswith("The cheapest is attention at N=10; rnn at N=100.")
    assert "500 MACs to 5.00 k MACs, in proportion to N" in words
    assert "100 MACs to 10.00 k MACs, as the square of N" in words
    found = table(a=lambda n: 2 * n, b=lambda n: n)
    assert answer(found).startswith("b is the cheapest at every size")
    for row in found["results"][2:]:
        row["uncounted"] = [{"name": "x"}]
    assert answer(found).startswith("No one model is shown to be the cheapest")


def test_an_epoch_opens_its_section():
    epoch = {"epoch_steps": 600, "epoch_flops": 6e9, "epoch_seconds": 180}
    found = profile(**epoch, input_ms=300, input_bound=True)
    assert answer(found).startswith("Epoch: 3 min, 600 steps, 6.00 G FLOPs.")
    assert "the input pipeline bounds the run" in answer(found)
    assert [tile(found, i)["value"] for i in (0, 1)] == ["3 min", "300 ms"]


def test_a_decode_step_is_kept_apart_from_a_prompt(browser):
    step = profile(what_if={"decode": 4096}, kv_cache_bytes=2**29)
    find = show(browser, stored("cost_analysis") | {"model": "m"}, step)
    assert find("header h2")[1].text == "m, decoding with a cache of 4,096"
    assert "KV cache\n512.00 MiB" in find("header")[1].text
    assert "in one decode step" in find("header")[1].text
