"""Graphs that can't be walked or inlined."""

from pathlib import Path

from support.builders import v1
from support.tools import error
from tfgauge.graphdef.nodes import make_node


def test_broken_graphs():
    for words, nodes in {"needs itself": ["ab", "ba"], "lacks": ["ab"]}.items():
        graph = v1.GraphDef(
            node=[make_node(n, "Neg", [i], T={"type": 1}) for n, i in nodes]
        )
        Path("graph.pb").write_bytes(graph.SerializeToString())
        assert words in error("model_prof", "graph.pb", "-o", "a")
