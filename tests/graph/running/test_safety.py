"""Nothing is harmed, and nothing hangs."""

import os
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
    saved_function,
    saved_model_v1,
    v1,
)
from support.tools import computed, error, run
from tfgauge.base.errors import UserError
from tfgauge.graph.planning import inline
from tfgauge.graph.running import safety
from tfgauge.readers.protos.nodes import make_constant, make_node


def writing(x):
    with tf.control_dependencies([tf.io.write_file("proof", "x")]):
        return -x


def test_writing_needs_permission_also_inside_a_function():
    path = saved_function(lambda x: tf.function(writing)(x), tf.TensorSpec([1]))
    assert run("model_prof", path).status == 0  # nothing runs
    for tool, *args in (
        ("model_prof", "--steps", 1),
        ("cost_analysis", "--device", flat_device()),
    ):
        assert "(WriteFile) writes files" in error(tool, path, *args)
    assert not os.path.exists("proof")
    assert (
        run("model_prof", path, "--steps", 1, "--allow_side_effects").status
        == 0
    )
    assert os.path.exists("proof")


def test_init_op_and_python_are_refused():
    path = saved_model_v1(
        lambda: ({"in": (x := placeholder([1]))}, -x),
        main_op=lambda: tf.io.write_file("proof", "x"),
    )
    assert "WriteFile" in error("model_prof", path, "--steps", 1)
    path = graph_file(
        lambda: v1.py_func(abs, [placeholder([2])], tf.float32, stateful=False)
    )
    assert "calls back into Python" in error("model_prof", path, "--steps", 1)
    assert not os.path.exists("proof")


def test_a_remote_path_is_seen_without_running_anything():
    nodes = [
        make_constant("path", b"nowhere://bucket/file"),
        make_node("read", "ReadFile", ["path"]),
    ]
    with pytest.raises(UserError, match="network"):
        safety.check(nodes, v1.GraphDef())


@pytest.mark.parametrize(
    "flag", ["--json", "--timeline", "--save_run_meta", "--dump_to_file"]
)
@pytest.mark.parametrize(
    "name",
    [
        "model.ckpt.meta",
        "model.ckpt.index",
        "checkpoint",
        "x.npy",
        "link",
        "flags",
    ],
)
def test_no_input_is_overwritten(flag, name):
    checkpoint(dense)
    np.save("x.npy", np.ones((1, 3)))
    os.symlink("model.ckpt.data-00000-of-00001", "link")
    Path("flags").write_text("--input=x=@x.npy\n")
    before = Path(name).read_bytes()
    assert "is an input" in error(
        "model_prof", ".", "--flagfile", "flags", flag, name
    )
    assert Path(name).read_bytes() == before


def test_pickles_are_never_opened():
    np.save("x.npy", np.array([{}], object))
    np.savez("w.npz", w=np.array([{}], object))
    assert "pickle" in error("model_prof", checkpoint(dense), "-i", "x=@x.npy")
    assert "pickle" in error("model_prof", ".", "--model", "w.npz")


def test_limits(monkeypatch):
    assert "free memory" in error(
        "model_prof", graph_file(dense), "--batch_size", 10**12, "--steps", 1
    )
    path = saved_function(tf.function(lambda x: -x), tf.TensorSpec([1]))
    monkeypatch.setattr(inline, "MAX_NODES", 3)
    assert "the limit" in error("model_prof", path)
    monkeypatch.setattr(inline, "MAX_NESTING", 1)
    assert "nest more than" in error("model_prof", path)


@pytest.mark.parametrize(
    ("op", "attribute"),
    [
        ("FixedUnigramCandidateSampler", "vocab_file"),
        ("DecodeProtoV2", "descriptor_source"),
        ("EncodeProto", "descriptor_source"),
        ("Skipgram", "filename"),
    ],
)
def test_a_remote_path_in_an_attribute_is_refused_by_the_check(op, attribute):
    """Only the check is called. TensorFlow never sees this node."""
    node = make_node("reader", op, [], **{attribute: {"s": b"gs://b/file"}})
    with pytest.raises(UserError, match="reader"):
        safety.check([node], v1.GraphDef())


def test_a_saved_model_may_read_its_vocabulary():
    Path("vocab.txt").write_text("a\nb\n")
    module = tf.Module()
    reader = tf.lookup.TextFileInitializer(
        "vocab.txt", tf.string, -2, tf.int64, -1
    )
    module.table = tf.lookup.StaticHashTable(reader, -1)
    module.call = tf.function(
        lambda x: module.table.lookup(x),
        input_signature=[tf.TensorSpec([1], tf.string, "x")],
    )
    tf.saved_model.save(module, "saved", module.call)
    (ids,), _ = computed("saved", values=["x=b"])
    assert list(ids) == [1]


def test_a_path_that_is_put_together_is_refused():
    def build():
        return tf.io.read_file(placeholder([], dtype=tf.string) + ".txt")

    args = graph_file(build), "-o", "y", "--set", "x=a", "--steps", 1
    assert "only at run time" in error("model_prof", *args)
