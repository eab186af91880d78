"""Each tool's text on a small model, against a stored copy.

The model is support.builders.dense: [4, 3] x [3, 5] + [5] is 60 MACs and
2 x 60 + 20 = 140 FLOPs, with 20 params of 4 bytes, and a result of 80 bytes.
People parse these reports, so change a copy only on purpose.
"""

import json
import re

import numpy as np
import tensorflow as tf

from support.builders import (
    checkpoint,
    dense,
    flat_device,
    placeholder,
    save_tensors,
    variable,
)
from support.tools import STORED, run
from tfgauge.commands.threads import workers
from tfgauge.commands.threads.workers import Slice


def assert_as_stored(name, *args, status=0):
    done = run(*args)
    assert done.status == status, done.err
    assert done.out == (STORED / "reports" / f"{name}.txt").read_text()


def test_model_prof():
    args = "--batch_size 4 --print-flops --print-params".split()
    assert_as_stored("model_prof", "model_prof", checkpoint(dense), *args)


def test_checkpoint_sizes():
    path = save_tensors(
        **{
            "w": np.full((512, 256), 2, "f4"),
            "w/Adam": np.zeros((512, 256), "f4"),
            "b": np.array([1, 3, np.nan], "f2"),
            "global_step": np.int64(7),
        }
    )
    args = "-stats 1 --check".split()
    assert_as_stored(
        "checkpoint_sizes", "checkpoint_sizes", path, *args, status=1
    )


def test_cost_analysis():
    """Here a multiply-add or an element takes 1 us, and a call 100."""
    assert_as_stored(
        "cost_analysis",
        "cost_analysis",
        checkpoint(dense),
        *"--batch_size 4 --static --per_node_report --memory_report".split(),
        *"--memory_limit 1KiB".split(),
        "--rewriter_config=disable_meta_optimizer: true",
        "--device",
        flat_device(micros_per_unit=1),
    )


def test_thread_bench(monkeypatch):
    """A run is made to take 4 ms on one thread, and 2 ms on two."""

    def time_slice(worker, runs):
        threads = worker.setting.intra_op_threads
        seconds = 0.004 / threads
        return Slice(
            samples_ms=[1000 * seconds] * runs,
            wall_seconds=seconds * runs,
            cpu_seconds=seconds * runs * threads,
            probe_ms=1,
            rss=None,
            process_seconds=0,
        )

    monkeypatch.setattr(workers.Worker, "time_slice", time_slice)
    args = "--intra_op_threads 1,2 --batch_size 4 --steps 5".split()
    assert_as_stored("thread_bench", "thread_bench", checkpoint(dense), *args)


def test_compare_runs():
    """Against it, a layer of 6 units in place of 5: 20% more of everything."""

    def wider():
        x = placeholder([None, 3])
        product = tf.matmul(
            x, variable("layer/w", [3, 6]), name="layer/product"
        )
        return tf.add(product, variable("layer/b", [6]), "layer/sum")

    for name, build in [("old", dense), ("new", wider)]:
        run("model_prof", checkpoint(build, name), "--json", f"{name}.json")
    args = "old.json new.json --max_increase macs=20% params=3".split()
    assert_as_stored("compare_runs", "compare_runs", *args, status=1)


def test_html_report():
    """Its text is the data that the page draws."""
    run("model_prof", checkpoint(dense), "--json", "result.json")
    page = run("html_report", "result.json", "-o", "-").out
    (subject,) = json.loads(re.search(r'"application/json">(.*)</', page)[1])
    (section,) = subject["sections"]
    section["facts"].pop()  # this machine
    copy = (STORED / "reports" / "html_report.json").read_text()
    assert section == json.loads(copy)
