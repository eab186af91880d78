"""A command harms nothing, and its exit status means what it should."""

import logging
import os
import signal
import stat
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support.builders import (
    checkpoint,
    dense,
    flat_device,
    graph_file,
    placeholder,
    relu_layer,
    save_tensors,
)
from support.tools import command, error, run, slow, totals
from tfgauge.base import machine
from tfgauge.core.formulas import rules
from tfgauge.graph.counting import counting

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def test_a_failed_check_exits_with_1_through_a_closed_pipe():
    path = save_tensors(w=np.array([np.nan]))
    read_end, write_end = os.pipe()
    os.close(read_end)
    words = command("checkpoint_sizes", path, "--check")
    done = subprocess.run(words, stdout=write_end, stderr=write_end)
    os.close(write_end)
    assert done.returncode == 1


@on_linux
def test_a_closed_standard_output_is_a_short_error():
    words = command("checkpoint_sizes", save_tensors(w=np.ones(1)))
    done = subprocess.run(
        words, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: os.close(1)
    )
    assert done.returncode == 2
    assert done.stderr == "error: Standard output is closed.\n"


def test_an_unforeseen_error_exits_with_2(monkeypatch):
    monkeypatch.setattr(counting, "count", lambda *args: {}["key"])
    path = graph_file(dense)
    done = run("model_prof", path)
    assert done.status == 2
    assert "KeyError" in done.err
    assert "Traceback" not in done.err
    assert "Traceback" in run("model_prof", path, "--tf_logs").err


def test_main_leaves_the_calling_program_as_it_was():
    Path("mine.py").write_text(
        "from tfgauge.rules import Cost, rule\n"
        "rule('MatMul')(lambda op: Cost())"
    )
    path = graph_file(dense)

    def state():
        logger = logging.getLogger("absl")
        return (
            list(warnings.filters),
            logger.disabled,
            dict(os.environ),
            dict(rules.RULES),
        )

    before = state()
    assert totals(path, "--rules", "mine.py", "--cpu").macs == 0
    assert state() == before


@pytest.mark.parametrize("tool", ["model_prof", "cost_analysis"])
def test_a_vocabulary_is_never_overwritten(tool):
    def build():
        reader = tf.lookup.TextFileInitializer(
            "vocab.txt", tf.string, -2, tf.int64, -1
        )
        table = tf.lookup.StaticHashTable(reader, 0)
        return table.lookup(placeholder([1], dtype=tf.string))

    Path("vocab.txt").write_text("word\n")
    message = error(tool, graph_file(build), "-o", "y", "--json", "vocab.txt")
    assert "is an input" in message
    assert Path("vocab.txt").read_text() == "word\n"


@on_linux
def test_an_output_keeps_the_mode_of_the_file_it_replaces():
    Path("private.json").touch(0o600)
    run(
        "checkpoint_sizes", save_tensors(w=np.ones(1)), "--json", "private.json"
    )
    written = Path("private.json").stat()
    assert written.st_size
    assert stat.S_IMODE(written.st_mode) == 0o600


def test_a_checkpoint_prefix_after_o_is_the_model():
    assert totals("-o", "y", checkpoint(dense)).macs == 15


def test_names_in_a_markdown_check_are_text():
    path = save_tensors(**{"<b>*w*": np.array([np.nan])})
    done = run("checkpoint_sizes", path, "--check", "--format", "markdown")
    assert r"&lt;b&gt;\*w\* has 1 NaN" in done.out


def descendants(pid):
    children = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        children += machine.read_system_file(task).split()
    return children + [pid for child in children for pid in descendants(child)]


def is_running(pid):
    status = machine.read_system_file(f"/proc/{pid}/status")
    return bool(status) and "zombie" not in status


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("It never happened.")


@on_linux
@pytest.mark.parametrize("tool", [slow("cost_analysis"), "thread_bench"])
def test_sigterm_leaves_no_worker_and_no_file(tool, tmp_path_factory):
    args = ["--seconds", 100]
    if tool == "cost_analysis":
        args = ["--memory_limit=64MiB", "--steps=1", "--device", flat_device()]
    temp = tmp_path_factory.mktemp("t")  # short enough for a socket's path
    with subprocess.Popen(
        command(tool, graph_file(relu_layer), *args),
        env=os.environ | {"TMPDIR": str(temp)},
        stderr=subprocess.DEVNULL,
    ) as process:
        # Its own child or server, multiprocessing's tracker, and a worker.
        wait_until(lambda: len(descendants(process.pid)) >= 3)
        started = descendants(process.pid)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    wait_until(lambda: not any(map(is_running, started)))
    assert os.listdir(temp) == []


@on_linux
@pytest.mark.slow
def test_workers_start_where_tmpdir_is_too_long_for_a_socket():
    temp = Path("t" * 120).absolute()
    temp.mkdir()
    done = subprocess.run(
        command("thread_bench", graph_file(relu_layer), "--steps", 2),
        env=os.environ | {"TMPDIR": str(temp)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "AVG Time" in done.stdout
