"""Graphs that can't be walked or inlined."""

from pathlib import Path

import pytest

from support.builders import v1
from support.tools import error
from tfgauge.graphdef.nodes import make_node, make_placeholder


@pytest.mark.parametrize(
    ("input_of", "words"),
    [({"a": "b", "b": "a"}, "needs itself"), ({"a": "b"}, "lacks")],
)
def test_broken_graphs(input_of, words):
    nodes = [
        make_node(name, "Neg", [source], T={"type": 1})
        for name, source in input_of.items()
    ]
    Path("graph.pb").write_bytes(v1.GraphDef(node=nodes).SerializeToString())
    assert words in error("model_prof", "graph.pb", "-o", "a")


def test_an_op_that_claims_a_million_outputs():
    x = make_placeholder("x", 1, (2,))
    parts = make_node("y", "Unpack", ["x"], T={"type": 1}, num={"i": 10**6})
    Path("graph.pb").write_bytes(
        v1.GraphDef(node=[x, parts]).SerializeToString()
    )
    assert "claims 1,000,000 tensors" in error(
        "model_prof", "graph.pb", "-o", "y"
    )
