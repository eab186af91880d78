"""tfprof's views, against tfprof itself where it is right."""

import json
import logging
import random
import re
import subprocess
import sys
from pathlib import Path

import keras
import pytest
import tensorflow as tf
from tensorflow.core.profiler.tfprof_log_pb2 import OpLogProto

from model_prof import (
    FLOAT_OPS_OPTIONS,
    TRAINABLE_VARS_PARAMS_STAT_OPTIONS,
    print_model_analysis,
)
from support import networks
from support.builders import checkpoint, dense, placeholder, v1
from support.tools import ROOT, error, result, run

Builder = v1.profiler.ProfileOptionBuilder
EVERYTHING = {"account_type_regexes": [".*"], "output": "none"}


def graph_of(build):
    with tf.Graph().as_default() as graph:
        build()
    return graph


def traced(graph, fetches, feed=None):
    recorded = v1.RunMetadata()
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = -1
    with graph.as_default(), v1.Session(config=config) as session:
        session.run([v.initializer for v in v1.global_variables()])
        session.run(fetches, feed, v1.RunOptions(trace_level=3), recorded)
    return recorded


def test_648_parameters():
    with tf.Graph().as_default() as graph, tf.device("/cpu:0"):
        start = v1.random_normal_initializer(stddev=0.001)
        image = tf.zeros([2, 6, 6, 3])
        kernel = v1.get_variable(
            "DW", [6, 6, 3, 6], initializer=start, use_resource=False
        )
        tf.nn.conv2d(image, kernel, [1, 2, 2, 1], "SAME")
    options = (
        TRAINABLE_VARS_PARAMS_STAT_OPTIONS
        | EVERYTHING
        | {"device_regexes": [".*"], "viz": False}
    )
    root = print_model_analysis(graph, tfprof_options=options)
    assert (root.name, root.total_parameters) == ("_TFProfRoot", 648)
    assert [(c.name, c.parameters) for c in root.children] == [
        ("Conv2D", 0),
        ("DW", 648),
        ("zeros", 0),
    ]
    assert [c.name for c in root.children[1].children] == [
        "DW/Assign",
        "DW/Initializer",
        "DW/read",
    ]
    # The convolution, and no initializer.
    assert root.total_float_ops == 2 * (2 * 3 * 3 * 6) * (6 * 6 * 3)
    for regex, params in (".*cpu.*", 648), (".*gpu.*", 0):
        assert (
            print_model_analysis(
                graph, tfprof_options=options | {"device_regexes": [regex]}
            ).total_parameters
            == params
        )


def random_graph(rng):
    """Only ops that tfprof counts rightly."""
    tensors = []
    for i in range(rng.randint(2, 4)):
        with tf.name_scope(rng.choice(["a/", "a/b/", "c/", ""])):
            value = tf.constant(0.5, shape=[3, 3])
            tensors.append(
                v1.Variable(
                    value, rng.random() < 0.7, name=f"v{i}", use_resource=False
                )
            )
    for _ in range(rng.randint(2, 7)):
        op = rng.choice(
            [
                tf.matmul,
                tf.add,
                tf.multiply,
                lambda a, b: tf.nn.softmax(a),
                lambda a, b: tf.transpose(a),
            ]
        )
        with tf.name_scope(rng.choice(["a/", "a/b/", "c/", "c/d/e/", ""])):
            tensors.append(op(rng.choice(tensors), rng.choice(tensors)))
    return tensors


def random_options(rng):
    names = ["a.*", ".*b.*", "c/.*", ".*Mul.*", ".*v1", "Add.*", "Variable.*"]
    choices = {
        "max_depth": [1, 2, 3, 4],
        "min_params": [1],
        "min_float_ops": [1, 10],
        "min_occurrence": [1, 2],
        "order_by": ["params", "float_ops", "occurrence"],
        "account_displayed_op_only": [True],
        "account_type_regexes": [
            ["_trainable_variables"],
            ["MatMul", "Var.*"],
            ["Identity", "Add.*"],
        ],
        "min_output_bytes": [1, 40],
        **{
            f"{k}_name_regexes": [rng.sample(names, 2)]
            for k in ("start", "trim", "show", "hide")
        },
    }
    options = (
        Builder().with_empty_output().select(["params", "float_ops"]).build()
    )
    return options | {
        key: rng.choice(choices[key])
        for key in rng.sample(sorted(choices), rng.randint(0, 4))
    }


def outline(node):
    keys = (
        "name parameters total_parameters float_ops total_float_ops "
        "output_bytes total_output_bytes"
    )
    keys += " run_count total_run_count total_definition_count"
    own = [getattr(node, key, None) for key in keys.split()]
    return (
        own,
        [g.name for g in getattr(node, "graph_nodes", ())],
        [outline(c) for c in node.children],
    )


@pytest.mark.parametrize("seed", range(12))
def test_same_nodes_order_and_totals_as_tfprof(seed):
    rng = random.Random(seed)
    with tf.Graph().as_default() as graph:
        tensors = random_graph(rng)
    recorded = (
        traced(graph, [t.op for t in tensors[-1:]]) if seed % 3 == 0 else None
    )
    for view in ["scope", "op", "graph"] * 6:
        options = random_options(rng)
        theirs = v1.profiler.profile(graph, recorded, cmd=view, options=options)
        assert outline(
            print_model_analysis(graph, recorded, None, view, options)
        ) == outline(theirs), (view, options)


@pytest.mark.slow
def test_deep_graph():
    with tf.Graph().as_default() as graph:
        x = placeholder([2])
        for _ in range(5000):
            x = -x
    node = print_model_analysis(graph, None, None, "graph", EVERYTHING)
    depth = 0
    assert node.total_float_ops == 10_000
    while node.children:
        node = node.children[0]
        depth += 1
    assert (node.name, depth) == ("x", 5001)


def test_every_kind_of_model_twice_and_the_host_unchanged():
    model = networks.stack((3,), keras.layers.Dense(5))
    function = tf.function(lambda x: model(x)).get_concrete_function(
        tf.TensorSpec([1, 3])
    )
    graph = graph_of(dense)
    path = checkpoint(dense)
    before = (
        graph.version,
        function.graph.version,
        logging.getLogger("tensorflow").level,
    )
    for thing in 2 * [graph, function, function.graph, model, path, Path(path)]:
        assert print_model_analysis(thing).total_parameters == 20
        assert (
            print_model_analysis(
                thing, tfprof_options=FLOAT_OPS_OPTIONS
            ).total_float_ops
            == 35
        )
    assert before == (
        graph.version,
        function.graph.version,
        logging.getLogger("tensorflow").level,
    )
    assert tf.executing_eagerly()


def test_import_defines_no_flag_and_sets_no_variable():
    code = (
        "import os; from absl import flags; flags.DEFINE_string('model', '', "
        "''); "
    )
    code += "before = set(flags.FLAGS), dict(os.environ); import model_prof; "
    code += "assert before == (set(flags.FLAGS), dict(os.environ))"
    subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT / "scripts", check=True
    )


def test_code_view_and_op_log():
    graph = graph_of(dense)
    options = FLOAT_OPS_OPTIONS | {"output": "file:outfile=out"}

    def text(model, log=None):
        print_model_analysis(model, None, log, "code", options)
        return Path("out").read_text()

    assert re.search(r"builders.py:\d+:dense \(\d+/30 flops", text(graph))
    assert "no Python stacks" in text(checkpoint(dense))
    log = OpLogProto(id_to_string={1: "net.py", 2: "build"})
    entry = log.log_entries.add(name="layer/sum", float_ops=77, types=["mine"])
    entry.code_def.traces.add(file_id=1, lineno=9, function_id=2)
    options["account_type_regexes"] = ["mine"]
    assert "net.py:9:build (77/77 flops)" in text(".", log)


def test_builders_dictionaries_with_a_run():
    graph = graph_of(dense)
    recorded = traced(graph, "layer/sum:0", {"x:0": [[1, 2, 3]] * 4})
    options = Builder(Builder.time_and_memory()).select(
        ["peak_bytes", "cpu_micros", "occurrence", "input_shapes"]
    )
    root = print_model_analysis(
        graph, recorded, None, "op", options.order_by("output_bytes").build()
    )
    assert root.total_exec_micros > 0
    assert (
        print_model_analysis(
            graph, recorded, None, "op", FLOAT_OPS_OPTIONS
        ).total_float_ops
        == 4 * 35
    )
    print_model_analysis(
        graph,
        recorded,
        None,
        "graph",
        options.with_timeline_output("t.json").build(),
    )
    assert json.loads(Path("t.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_dept": 1}, "max_depth"),
        ({"order_by": "size"}, "float_ops"),
        ({"select": ["x"]}, "micros"),
        ({"hide_name_regexes": ["("]}, "regular expression"),
        ({"viz": True}, "timeline"),
        ({"output": "pprof:outfile=x"}, "stdout"),
        ({"min_bytes": "a"}, "number"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        print_model_analysis(graph_of(dense), tfprof_options=options)


def test_bad_view():
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="scope, op, graph, code"
    ):
        print_model_analysis(graph_of(dense), tfprof_cmd="tree")


def test_flags():
    path = checkpoint(dense)
    args = (
        "--cmd scope --order_by params --select params,float_ops "
        "--show_name_regexes layer.* --max_depth 3"
    )
    run(
        "model_prof",
        path,
        *args.split(),
        "--hide_name_regexes",
        ".*/b{1,2},.*/[sp].*",
        "--dump_to_file",
        "out",
    )
    assert Path("out").read_text().splitlines()[2:] == [
        "  layer (0/20 params, 0/35 flops)",
        "    layer/w (3x5, 15/15 params, 0/0 flops)",
    ]
    assert "Allowed" in error("model_prof", path, "--order_by", "size")


def test_a_preset_beside_a_view_of_ones_own():
    out = run(
        "model_prof", checkpoint(dense), "--print-flops", "--cmd", "graph"
    ).out
    assert "30 float_ops (100.00%, 85.71%)" in out  # of 30 + 5
    assert "_TFProfRoot (--/20 params, --/35 flops)" in out


def test_recorded_run_counts_a_gpu_kernel_once():
    path = checkpoint(dense)
    run(
        "model_prof",
        path,
        "--batch_size",
        4,
        "--steps",
        1,
        "--save_run_meta",
        "run",
    )
    assert (
        result("model_prof", path, "--run_meta", "run")["totals"]["macs"] == 60
    )
    recorded = v1.RunMetadata()
    for device, micros in (
        ("/job:a/replica:0/task:0/gpu:0", 100),
        ("/gpu:0/stream:all", 7),
        ("/gpu:0/stream:12", 7),
    ):
        stats = recorded.step_stats.dev_stats.add(device=device)
        stats.node_stats.add(
            node_name="layer/product:MatMul",
            all_start_micros=1,
            op_end_rel_micros=micros,
        )
    Path("run").write_text(str(recorded))
    (op,) = (
        op
        for op in result("model_prof", path, "--run_meta", "run")["ops"]
        if op["macs"]
    )
    assert (op["time_us"], op["runs"]) == (107, 1)


def test_a_product_that_the_trace_lacks_is_warned_of():
    graph = graph_of(dense)
    recorded = traced(graph, "layer/sum:0", {"x:0": [[1, 2, 3]]})
    for device in recorded.step_stats.dev_stats:
        for stats in device.node_stats:
            if stats.node_name == "layer/product":
                stats.node_name = "elsewhere"
    with pytest.warns(UserWarning) as caught:
        print_model_analysis(graph, recorded, None, "op", EVERYTHING)
    messages = [str(warning.message) for warning in caught]
    assert any("no time for layer/product" in text for text in messages)
