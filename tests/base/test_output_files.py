"""An output replaces only an empty file, or one of its own kind."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import model_prof
from support.builders import checkpoint, dense, flat_device, graph_file
from support.tools import STORED, command, error, run, stored
from support.trained import classifier
from tfgauge.errors import UserError

BASELINE = STORED / "model_prof-v1.json"
# The input is missing, so that the refusal is seen to come before any work.
OUTPUT_FLAGS = [
    "model_prof missing --json",
    "model_prof missing --timeline",
    "model_prof missing --save_run_meta",
    "model_prof missing --dump_to_file",
    "checkpoint_sizes missing --json",
    "cost_analysis missing --json",
    "cost_analysis missing --save_device",
    "thread_bench missing --json",
    "compare_runs missing missing --json",
    "html_report missing -o",
]


def files_of_the_user():
    model = classifier()
    model.save("model.keras")
    Path("architecture.json").write_text(model.to_json())
    Path("history.json").write_text('{"loss": [{"tool": "model_prof"}]}')
    Path("index.html").write_text("<!doctype html><title>Mine</title>")
    Path("notes.txt").write_text("node names are odd")
    checkpoint(dense)
    graph_file(dense)
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("words", OUTPUT_FLAGS)
def test_no_file_of_another_kind_is_replaced(words):
    before = files_of_the_user()
    for path in before:
        assert "will not be overwritten" in error(*words.split(), path)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "flag", ["--json", "--timeline", "--save_run_meta", "--dump_to_file"]
)
def test_an_empty_file_and_an_earlier_output_are_replaced(flag):
    words = ["model_prof", graph_file(dense), "--steps", 1, flag, "out"]
    Path("out").touch()
    assert run(*words).status == 0
    os.utime("out", (0, 0))
    assert run(*words).status == 0
    assert os.path.getmtime("out") > 0
    os.chmod("out", 0o444)
    assert "read-only" in error(*words)


def test_a_page_replaces_a_page_and_no_result():
    shutil.copy(BASELINE, "a.json")
    assert run("html_report", "a.json", "--title", "<b>").status == 0
    assert run("html_report", "a.json").status == 0
    said = error("html_report", "-o", "a.json", BASELINE)
    assert "will not be overwritten" in said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_that_an_editor_has_saved_is_still_one(encoding):
    text = json.dumps(stored("model_prof"), sort_keys=True, indent=4)
    Path("r.json").write_text(text, encoding)
    assert run("model_prof", graph_file(dense), "--json", "r.json").status == 0
    assert json.loads(Path("r.json").read_text())["totals"]["macs"] == 15


def test_a_comparison_replaces_no_baseline():
    shutil.copy(BASELINE, "a.json")
    said = error("compare_runs", "--json", "a.json", BASELINE, BASELINE)
    assert "will not be overwritten" in said
    for _ in range(2):
        assert not run("compare_runs", "--json=c", BASELINE, BASELINE).status


def test_an_input_of_the_same_kind_is_not_replaced():
    device = flat_device()
    words = ["--device", device, "--save_device", f"./{device}"]
    assert "is an input of" in error("cost_analysis", *words)


def test_outputs_that_no_flag_names():
    Path("timeline.json").write_text("[2019, 2020]")
    said = error("thread_bench", "missing", "--dump_timeline")
    assert "timeline.json is not a Chrome trace" in said
    for options in (
        {"output": "file:outfile=timeline.json"},
        {"dump_to_file": "timeline.json"},
    ):
        with pytest.raises(UserError, match="will not be overwritten"):
            model_prof.print_model_analysis("missing", tfprof_options=options)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev")
def test_streams_are_written_to_and_never_replaced():
    prefix = checkpoint(dense)
    assert run("checkpoint_sizes", prefix, "--json", os.devnull).status == 0
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        words = command("checkpoint_sizes", prefix, "--json", "/dev/stdout")
        subprocess.run(words, stdout=log, check=True)
    text = Path("log").read_text()
    assert text.startswith('earlier\n{\n "tool"') and "Total size" in text
