"""The params, MACs and FLOPs of TFLite files, against arithmetic."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers
from tensorflow.lite.python import schema_py_generated as generated

import model_prof
from support import lite_models
from support.lite_models import Draft, filled, two_layers
from support.networks import stack
from support.tools import ROOT, error, result, run, totals
from tfgauge.lite import costs
from tfgauge.readers.protos.nodes import make_node
from tfgauge.readers.tflite import schema
from tfgauge.readers.tflite.schema import Operator

layers = keras.layers
Spec = tf.TensorSpec
W = np.arange(9, dtype="float32").reshape(3, 3) / 9


def small_network():
    model = stack(
        (8, 8, 16),
        layers.Conv2D(16, 3, activation="relu", name="stem"),
        layers.GlobalAveragePooling2D(name="pool"),
        layers.Dense(128, name="head"),
    )
    rng = np.random.default_rng(0)
    model.set_weights([rng.random(each.shape) for each in model.get_weights()])
    return model


@pytest.mark.parametrize(
    ("kind", "dtype", "weight_bytes"),
    [
        ("float", "float32", 4 * (4352 + 144)),
        ("float16", "float32 x float16", 2 * (4352 + 144)),
        ("hybrid", "float32 x int8", 4352 + 4 * 144),
        ("int8", "int8", 4352 + 4 * 144),
    ],
)
def test_each_kind_of_weights(kind, dtype, weight_bytes):
    path = lite_models.from_keras(small_network(), kind=kind)
    found = result("model_prof", path)
    stem = 6 * 6 * 16 * 9 * 16
    head = 16 * 128
    assert found["macs_by_dtype"] == {dtype: stem + head}
    assert found["totals"]["params"] == 9 * 16 * 16 + 16 + head + 128
    assert found["weight_bytes"] == weight_bytes
    others = 2 * 576 + 576 + 128  # bias and ReLU, the mean, bias
    if kind == "int8":
        others += 2 * (1024 + 128)  # to int8 and back
    assert found["totals"]["flops"] == 2 * (stem + head) + others
    if kind == "float":
        # Some versions of Keras 3 number the scope of every call.
        rows = {
            row["name"].split("/")[-1].removesuffix("_1"): row
            for row in found["layers"]
        }
        assert (rows["stem"]["macs"], rows["stem"]["params"]) == (stem, 2320)
        assert rows["head"]["output_shape"] == [1, 128]
    assert dtype in run("model_prof", path).out


def test_a_dense_layer_on_a_sequence_whose_stored_shapes_are_wrong():
    model = stack((None, 4), layers.Dense(5), layers.Dense(2))
    path = lite_models.from_keras(model)
    assert "Pass -i" in error("model_prof", path)
    name = next(
        iter(result("model_prof", path, "--list_io")["signatures"].values())
    )["inputs"][0]["name"]
    found = totals(path, "-i", f"{name}=1,7,4", "--batch_size", 3)
    assert (found.macs, found.method) == (3 * 7 * (20 + 10), "shapes")
    assert "wrong rank" in error("model_prof", path, "-i", f"{name}=1,4")
    assert "cannot take" in error("model_prof", path, "-i", f"{name}=1,7,3")


def test_a_fixed_size_can_be_resized_as_in_the_interpreter():
    draft = Draft()
    draft.dense(draft.input([1, 3]), 1, 3, 5)
    path = draft.save()
    assert totals(path, "-i", "x=4,3").macs == 60
    assert "fixes x at [1, 3]" in run("model_prof", path, "-i", "x=4,3").err
    assert "no effect" in run("model_prof", path, "--batch_size", 4).err
    assert "Did you mean x" in error("model_prof", path, "-i", "xx=4,3")


def test_3d_convolutions_and_batched_products():
    def function(video, a, b):
        kernel = tf.ones([2, 2, 2, 3, 4])
        y = tf.nn.conv3d(video, kernel, [1] * 5, "VALID")
        y = tf.nn.conv3d_transpose(y, kernel, [1, 6, 6, 6, 3], 2, "VALID")
        return y, tf.matmul(a, b, transpose_a=True)

    specs = [Spec([1, 4, 4, 4, 3]), Spec([2, 5, 3]), Spec([2, 5, 7])]
    path = lite_models.from_function(function, *specs)
    assert totals(path).macs == 2 * 27 * 96 + 2 * 3 * 7 * 5


# The fused recurrent ops. Steps x batch is 10, with 3 inputs and 4 units.


def lstm_inputs(draft, gates=4, projection=None):
    state = projection or 4

    def by_gate(*shape):
        return [-1] * (4 - gates) + [
            draft.weights(*shape) for _ in range(gates)
        ]

    projecting = draft.weights(projection, 4) if projection else -1
    return [
        *by_gate(4, 3),
        *by_gate(4, state),
        -1,
        -1,
        -1,
        *by_gate(4),
        projecting,
        -1,
    ]


def states(draft, count):
    return [draft.tensor([2, 4], isVariable=True) for _ in range(count)]


def fused_op(op_type, inputs, shape=(2, 5, 3), outputs=1, options=None):
    draft = Draft()
    x = draft.input(shape)
    made = [draft.tensor([1]) for _ in range(outputs)]  # as stale as can be
    draft.op(op_type, [x, *inputs(draft)], made, options)
    found = result("model_prof", draft.save())
    assert found["uncounted"] == []
    (op,) = [op for op in found["ops"] if op["type"] == op_type]
    return found["totals"], op["output_shapes"]


@pytest.mark.parametrize("adj_x", [False, True])
@pytest.mark.parametrize("adj_y", [False, True])
def test_a_batched_product_of_transposed_operands(adj_x, adj_y):
    left = (2, 3, 5) if adj_x else (2, 5, 3)
    right = (2, 7, 3) if adj_y else (2, 3, 7)
    found, shapes = fused_op(
        "BATCH_MATMUL",
        lambda draft: [draft.constant(np.ones(right))],
        shape=left,
        options=filled("BatchMatMulOptions", adjX=adj_x, adjY=adj_y),
    )
    assert (found["macs"], shapes) == (2 * 5 * 3 * 7, [[2, 5, 7]])


def test_sequence_lstm():
    found, shapes = fused_op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", lambda d: lstm_inputs(d) + states(d, 2)
    )
    assert (found["macs"], found["params"]) == (10 * 16 * 7, 16 * 7 + 16)
    assert found["flops"] == 2 * found["macs"] + 10 * 4 * 13
    assert shapes == [[2, 5, 4]]


def test_lstm_with_three_gates_and_a_projection():
    found, shapes = fused_op(
        "LSTM", lambda d: lstm_inputs(d, 3, 2) + states(d, 2), shape=(2, 3)
    )
    assert (found["macs"], shapes) == (2 * (12 * 5 + 8), [[2, 2]])


def test_bidirectional_lstm():
    found, shapes = fused_op(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        lambda d: lstm_inputs(d) + lstm_inputs(d) + states(d, 4) + [-1] * 9,
        options=filled("BidirectionalSequenceLSTMOptions", mergeOutputs=True),
    )
    assert (found["macs"], shapes) == (2 * 10 * 16 * 7, [[2, 5, 8]])
    assert found["flops"] == 2 * found["macs"] + 10 * 8 * 13


def rnn_inputs(d):
    return [d.weights(4, 3), d.weights(4, 4), d.weights(4), *states(d, 1)]


def test_rnns_and_svdf():
    assert fused_op("RNN", rnn_inputs, (2, 3))[0]["macs"] == 2 * 28
    assert fused_op("UNIDIRECTIONAL_SEQUENCE_RNN", rnn_inputs)[0]["macs"] == 280
    found, shapes = fused_op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        lambda d: rnn_inputs(d) + rnn_inputs(d) + [-1] * 3,
        outputs=2,
    )
    assert (found["macs"], shapes) == (560, [[2, 5, 4]] * 2)
    found, shapes = fused_op(
        "SVDF",
        lambda d: [d.weights(8, 3), d.weights(8, 6), -1, *states(d, 1)],
        shape=(2, 3),
        options=filled("SVDFOptions", rank=2),
    )
    assert (found["macs"], shapes) == (2 * (24 + 48), [[2, 4]])


# Subgraphs.


@pytest.mark.parametrize(("kind", "batch"), [("float", 3), ("flex", None)])
def test_a_keras_lstm_however_it_is_converted(kind, batch):
    x = keras.Input((5, 10), batch_size=batch)
    y = layers.Dense(2)(layers.LSTM(20, return_sequences=True)(x))
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(x, y))
    path = lite_models.written(converter, "model.tflite", kind)
    assert totals(path, "--batch_size", 3, "--static").macs == 36_000 + 15 * 40


def test_loops_and_branches_follow_their_constants_or_else_a_run():
    def function(x, n):
        def turn(i, x):
            return i + 1, tf.cond(i < 2, lambda: x @ W, lambda: tf.tanh(x))

        x = tf.while_loop(lambda i, x: i < 5, turn, (0, x))[1]
        x = tf.cond(n > 1, lambda: x @ W.T, lambda: -x)
        return tf.while_loop(
            lambda i, x: i < n, lambda i, x: (i + 1, x @ (2 * W)), (0, x)
        )[1]

    path = lite_models.from_function(
        function, Spec([2, 3], name="x"), Spec([], tf.int32, name="n")
    )
    assert totals(path, "--set", "n=1000000").macs == 18 * (2 + 1 + 1_000_000)
    assert totals(path, "--set", "n=0").macs == 18 * 2
    found = totals(path)  # on a made-up 1
    assert (found.macs, found.method) == (18 * 3, "a run of the interpreter")
    assert "made-up" in run("model_prof", path).err
    partial = result("model_prof", path, "--static")
    assert partial["totals"]["macs"] == 18 * 2
    assert "how often" in partial["uncounted"][0]["reason"]
    assert run("model_prof", path, "--static", "--strict").status == 1


def test_a_shape_that_depends_on_the_data_comes_from_a_run():
    def function(x):
        return tf.gather(x, tf.where(x[:, 0] > 0)[:, 0]) @ W

    path = lite_models.from_function(function, Spec([4, 3], name="x"))
    np.save("x.npy", np.float32([[1] * 3, [-1] * 3, [2] * 3, [3] * 3]))
    assert totals(path, "-i", "x=@x.npy").macs == 3 * 9
    assert totals(path).macs == 4 * 9
    assert result("model_prof", path, "--static")["uncounted"]


def test_signatures_and_variables():
    module = tf.Module()
    module.kernel = tf.Variable(W)
    module.other = tf.Variable(W[:2] + 1)

    @tf.function(input_signature=[Spec([None, 3], name="x")])
    def infer(x):
        return x @ module.kernel

    @tf.function(input_signature=[Spec([3, 3], name="x")])
    def update(x):
        module.kernel.assign(x @ x)
        return module.other.assign(module.other @ x)

    path = lite_models.from_module(module, {"infer": infer, "update": update})
    assert "--signature" in error("model_prof", path)
    found = totals(
        path, "--signature", "infer", "--batch_size", 2, "--steps", 2
    )
    assert (found.macs, found.params) == (18, 9)
    assert totals(path, "--signature", "update", "--steps", 2).macs == 27 + 18


@pytest.mark.skipif(
    not hasattr(generated, "StableHLOCompositeOptionsT"), reason="no composites"
)
def test_a_composite_counts_by_its_decomposition_each_time():
    draft = Draft()
    x = draft.input([2, 3])
    options = filled("StableHLOCompositeOptions", decompositionSubgraphIndex=1)
    for _ in range(2):
        x = draft.op(
            "STABLEHLO_COMPOSITE", [x], [draft.tensor([2, 3])], options
        )
    draft.subgraph()
    draft.dense(draft.input([2, 3]), 2, 3, 3)
    found = totals(draft.save())
    assert (found.macs, found.params) == (36, 9)


# Ops with no rule.


def test_a_custom_op_is_uncounted_unless_it_has_a_rule():
    draft = Draft()
    settings = flexbuffers.Dumps({"taps": 7})
    y = draft.op(
        "Filter", [draft.input([1, 3])], [draft.tensor([1, 4])], custom=settings
    )
    y = draft.op("of a later schema", [y], [draft.tensor([1, 4])], 5000)
    draft.dense(y, 1, 4, 2)
    path = draft.save()
    found = result("model_prof", path)
    assert [op["type"] for op in found["uncounted"]] == [
        "Filter",
        "BUILTIN_5000",
    ]
    assert found["totals"]["macs"] == 8
    Path("mine.py").write_text(
        "from tfgauge.rules import Cost, rule\n"
        "rule('Filter')(lambda op: Cost(op.out_size() * op.attr('taps')))\n"
        "rule('BUILTIN_5000')(lambda op: Cost())\n"
    )
    assert totals(path, "--rules", "mine.py").macs == 8 + 28


def test_flex_ops_go_by_tensorflows_rules_and_shapes():
    def function(x):
        return tf.linalg.cholesky(tf.math.erf(x)) @ W

    path = lite_models.from_function(function, Spec([None, 3, 3]), kind="flex")
    found = totals(path, "--batch_size", 2, "--static")
    assert (found.macs, found.flops) == (54, 108 + 18 + 2 * 27 // 3)


def test_an_accelerators_program_and_scratch_space_are_no_params():
    draft = Draft()
    program = draft.constant(np.arange(2000) % 251, "uint8")
    scratch = draft.tensor([5000], "uint8")
    x = draft.input([1, 3])
    draft.op("npu", [program, scratch, x], [draft.tensor([1, 2])])
    found = result("model_prof", draft.save())
    assert (found["totals"]["params"], found["params_partial"]) == (0, True)
    sized = result("cost_analysis", "model.tflite", "--static")
    assert sized["peak_by_kind"]["weights"] == 2000


def test_a_flex_op_that_tensorflow_lacks_is_uncounted():
    draft = Draft()
    node = make_node("op", "Tokenize").SerializeToString().decode()
    made = draft.tensor([1], shapeSignature=[-1])
    options = flexbuffers.Dumps(["Tokenize", node])
    draft.op("FlexTokenize", [draft.input([1, 3])], [made], custom=options)
    (op,) = result("model_prof", draft.save(), "--static")["uncounted"]
    assert op["type"] == "FlexTokenize"


def test_the_builtin_ops_with_no_rule_are_few_and_known():
    unknown = []
    for op_type in schema.BUILTIN_OPS:
        try:
            costs.is_free(Operator(op_type, False, (), (), {}, None), True)
        except costs.Unknown:
            unknown.append(op_type)
    assert (
        unknown
        == """
        LSH_PROJECTION CUSTOM EMBEDDING_LOOKUP_SPARSE DELEGATE
        PLACEHOLDER_FOR_GREATER_OP_CODES STABLEHLO_CUSTOM_CALL STABLEHLO_SCATTER
        STABLEHLO_SORT
    """.split()
    )


# Ways to ask.


def test_counting_imports_neither_tensorflow_nor_an_interpreter():
    code = f"""
import sys, checkpoint_sizes, cost_analysis, model_prof
path = {str(Path(two_layers()).resolve())!r}
assert model_prof.main([path, "--batch_size", "2", "--print-flops"]) == 0
assert model_prof.profile_model(path, (4, 3)).macs == 100
assert checkpoint_sizes.main([path, "--check"]) == 0
assert cost_analysis.main([path, "--memory_report", "--static"]) == 0
assert not {{"tensorflow", "ai_edge_litert"}} & sys.modules.keys()
"""
    subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT / "scripts", check=True
    )


def test_from_python_a_model_may_be_its_bytes():
    content = Path(two_layers()).read_bytes()
    profile = model_prof.profile_model(
        content, np.ones((2, 3)), timed=True, steps=2
    )
    assert (profile.macs, profile.params) == (50, 25)
    assert profile.latency_ms > 0
    assert (
        model_prof.print_model_analysis(
            "model.tflite",
            tfprof_cmd="op",
            tfprof_options=model_prof.FLOAT_OPS_OPTIONS,
        ).total_float_ops
        == 50
    )


def test_depth_groups_and_tables():
    path = two_layers()
    found = result("model_prof", path, "--depth", 1, "--group", "head")
    assert [row["name"] for row in found["layers"]] == ["net"]
    assert [group["macs"] for group in found["groups"]] == [10, 15]
    table = result("model_prof", path, "-i", "x=N,3", "--vary", "N=1,4")
    assert [row["totals"]["macs"] for row in table["results"]] == [25, 100]


@pytest.mark.parametrize(
    "words",
    [
        "model_prof --train",
        "model_prof --model other.ckpt",
        "model_prof -o head",
        "model_prof --tags serve",
        "model_prof --import mine.py",
        "model_prof --allow_code",
        "model_prof --layer_output a=1",
        "model_prof --op_library ops.so",
        "model_prof --inter_op_threads 2",
        "model_prof --timeline trace.json",
        "model_prof --save_run_meta run.pb",
        "model_prof --run_meta run.pb",
        "model_prof --op_log log.pb",
        "model_prof --cmd scope --select micros",
        "cost_analysis --rewriter_config x",
        "cost_analysis --estimator grappler",
        "cost_analysis --recalibrate",
        "cost_analysis --save_device device.json",
        "cost_analysis --device device.json",
        "cost_analysis --per_node_report",
        "thread_bench --xla",
        "thread_bench --inter_op_threads 1,2",
        "thread_bench --cpu_num 2",
        "thread_bench --dump_timeline",
    ],
)
def test_a_flag_that_means_nothing_is_an_error(words):
    tool, *flags = words.split()
    assert "means nothing for a TFLite" in error(tool, two_layers(), *flags)


@pytest.mark.parametrize("is_unrolled", [False, True])
def test_a_length_that_is_built_into_a_loop_makes_a_resize_partial(is_unrolled):
    kernel = np.random.default_rng(0).random((4, 4), "float32")

    def function(x):
        def turn(i, state):
            return i + 1, tf.tanh((state + x[:, i]) @ kernel)

        state = 0, x[:, 0]
        if not is_unrolled:
            return tf.while_loop(lambda i, _: i < 5, turn, state)[1]
        for _ in range(5):
            state = turn(*state)
        return state[1]

    path = lite_models.from_function(
        function, tf.TensorSpec([1, 5, 4], name="x")
    )
    assert totals(path).macs == 5 * 16
    assert run("model_prof", path, "-i", "x=1,50,4", "--strict").status == 1
