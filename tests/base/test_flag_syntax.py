"""Flags as people type them, and as their editors save them."""

import os
from pathlib import Path

import pytest

from support.builders import checkpoint, dense, export, graph_file
from support.tools import error, result, run, totals
from support.trained import classifier


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "--feed=x=4,3\n--static\n",
        "# Four samples.\r\n-i x=4,3\r\n",
        "  --batch_size 4  # samples\n",
        "--batch_size=4 --static\n",
        "-i 'x=[4, 3]' \\\n--static",
        "--batch_size\n4\n",
        '--feed="x=4,3"',
        "--batch_size=4  # samples",
        "--batch_size 4  #samples",
        "--batch_size=4 -i x=1,3",
    ],
)
def test_a_flag_file(text, encoding):
    Path("flags").write_bytes(text.encode(encoding))
    assert totals(graph_file(dense), "--flagfile", "flags").macs == 4 * 15


def test_spaces_and_backslashes_in_a_flag_file():
    graph_file(dense, "my graph.pb")
    Path("inner").write_text('--json "a\\b c.json"')
    Path("flags").write_text("my graph.pb\n--flagfile=inner")
    Path("absl").write_text("--meta=my graph.pb")
    assert run("model_prof", "--flagfile=flags").status == 0
    assert os.path.exists("a\\b c.json")
    assert totals("--flagfile=absl").macs == 15
    graph_file(dense, "g.pb")
    for line in '"my graph.pb" --batch_size 4', "--batch_size=4 g.pb":
        Path("flags").write_text(line)
        assert totals("--flagfile=flags").macs == 4 * 15


@pytest.mark.parametrize(
    ("text", "words"),
    [("--flagfile=flags", "includes itself"), ("-o 'y", "closing quotation")],
)
def test_a_bad_flag_file(text, words):
    Path("flags").write_text(text)
    assert words in error("model_prof", "--flagfile=flags")


def test_a_served_model_after_a_switch():
    for version in "1", "2":
        export(classifier(), version)
    graph_file(dense)
    assert totals("--static", 1).params == 403
    assert totals("--static", 1, "graph.pb").params == 20
    assert totals("--static", 1, "--meta", "graph.pb").params == 20
    assert len(result("model_prof", "--static", 1, 2)["results"]) == 2
    assert result("compare_runs", "--static", 1, 2)["passed"]
    for words in "2 -stats 1", "-stats 1 2", "-n 2 -stats 1":
        found = result("checkpoint_sizes", *words.split())
        assert found["model"].startswith("2/") and "zero_share" in found


def test_a_path_with_an_equals_sign_after_a_list():
    os.mkdir("lr=0.1,bs=32")
    prefix = checkpoint(dense, "lr=0.1,bs=32/model.ckpt-5").removeprefix("./")
    assert totals("-i", "x=2,3", prefix).macs == 2 * 15
    assert "no such file" in error("model_prof", "-i", "x=2,3", prefix + "0")
