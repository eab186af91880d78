"""Graphs that can't be walked or inlined."""

from pathlib import Path

import pytest
import tensorflow as tf

from support.builders import graph_file, placeholder, v1
from support.tools import error, result, totals
from tfgauge.readers.protos.nodes import make_node, make_placeholder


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


@pytest.mark.parametrize("source", ["gone", "first:1"])
def test_an_input_that_no_node_makes(source):
    nodes = [
        make_placeholder("x", 1, (2, 2)),
        make_node("first", "MatMul", ["x", "x"], T={"type": 1}),
        make_node("second", "MatMul", [source, "x"], T={"type": 1}),
    ]
    Path("graph.pb").write_bytes(v1.GraphDef(node=nodes).SerializeToString())
    assert "lacks" in error("model_prof", "graph.pb")
    assert "lacks" in error("model_prof", "graph.pb", "-o", "second")
    assert totals("graph.pb", "-o", "first").macs == 8


def test_a_size_that_wraps_around_is_not_counted_with():
    def build():
        x = placeholder([None, None])
        rows = tf.reshape(x, [tf.reduce_prod(tf.shape(x)), -1])
        return tf.matmul(rows, rows, transpose_a=True)

    path = graph_file(build)
    assert totals(path, "-i", "x=4,8").macs == 32
    # In an int32 this product is 65,536, which would divide the true size.
    found = result("model_prof", path, "-i", "x=65536,65537", "--static")
    assert [op["type"] for op in found["uncounted"]] == ["MatMul"]
