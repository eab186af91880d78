"""Graphs that can't be walked or inlined."""

from pathlib import Path

from support.builders import v1
from support.tools import error
from tfgauge.graphdef.nodes import make_node, make_placeholder


def test_broken_graphs():
    for words, nodes in {"needs itself": ["ab", "ba"], "lacks": ["ab"]}.items():
        graph = v1.GraphDef(
            node=[make_node(n, "Neg", [i], T={"type": 1}) for n, i in nodes]
        )
        Path("graph.pb").write_bytes(graph.SerializeToString())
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
