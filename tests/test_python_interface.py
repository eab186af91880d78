"""What docs/python.md promises."""

import dataclasses
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import tensorflow as tf

import tfgauge.errors
import tfgauge.model
import tfgauge.rules
import tfgauge.runner
from support.builders import (
    checkpoint,
    dense,
    graph_file,
    placeholder,
    variable,
)
from support.tools import ROOT
from tfgauge import common
from tfgauge.core.formulas import rules


def example_checkpoint():
    """x of [?, 32, 32, 3] times 0.5, and summed over each image."""
    checkpoint(
        lambda: tf.reduce_sum(
            placeholder([None, 32, 32, 3]) * variable("w", [3]), [1, 2, 3]
        )
    )


def test_the_example_in_common_runs_as_written():
    example_checkpoint()
    lines = [line for line in common.__doc__.split("\n") if line[:4] == "    "]
    names = {}
    exec(textwrap.dedent("\n".join(lines)), names)
    fed = names["runner"].feed["x:0"]
    assert names["y"] == pytest.approx([0.5 * fed.sum()], rel=1e-4)


def test_the_pages_examples_run_as_written(monkeypatch, capsys):
    monkeypatch.setattr(rules, "RULES", dict(rules.RULES))
    example_checkpoint()
    page = (ROOT / "docs" / "python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.S)
    assert examples
    for example in examples:
        exec(example, {})
    assert "_TFProfRoot (--/3 params)" in capsys.readouterr().out


def test_the_page_lists_every_field_of_a_request():
    page = (ROOT / "docs" / "python.md").read_text()
    for request_field in dataclasses.fields(tfgauge.model.Request):
        assert f"`{request_field.name}`" in page


def test_each_name_imports_from_where_it_always_has():
    request = tfgauge.model.Request(graph_file(dense), feeds=["x=4,3"])
    job = common.prepare(common.load_model(request), request)
    assert isinstance(job, tfgauge.model.Job)
    assert (job.outputs, job.batch_size) == (["y"], 4)
    with tfgauge.runner.Runner(job, common.session_config(request)) as runner:
        assert runner.run()[0].shape == (4, 5)
    with pytest.raises(tfgauge.errors.UserError, match="twice"):
        common.parse_feeds(["x=1", "x=2"], "-i")
    assert tfgauge.rules.Cost(macs=3, other=1).flops == 7


@pytest.mark.slow
def test_a_rule_that_is_registered_first_replaces_ours():
    code = """if True:
        from tfgauge.rules import Cost, rule
        rule("MatMul")(lambda op: Cost(macs=1000))
        import model_prof
        model_prof.main(["graph.pb", "--json", "result.json"])
    """
    graph_file(dense)
    env = os.environ | {"PYTHONPATH": str(ROOT / "scripts")}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    assert json.loads(Path("result.json").read_text())["totals"]["macs"] == 1000
