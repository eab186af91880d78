"""Reading a TFLite file: its schema, its bytes, and its real values."""

import io
import math
import re
import struct
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from tensorflow.lite.python import schema_py_generated as generated

from support import lite_models
from support.lite_models import Draft, filled, scaled, two_layers
from support.networks import stack
from support.tools import error, result, run, sizes_result, totals
from tfgauge.readers.checkpoints.opening import open_store
from tfgauge.readers.tflite import reading, schema


def numbered(enum):
    return {n: name for name, n in vars(enum).items() if name.isupper()}


def test_codes_are_those_of_tensorflows_schema():
    for code, name in numbered(generated.BuiltinOperator).items():
        assert schema.BUILTIN_OPS[code] == name
    for code, name in numbered(generated.TensorType).items():
        assert schema.DTYPES[code] == name.lower()


OPTION_TABLES = """
    ADD:Add CONV_2D:Conv2D DEPTHWISE_CONV_2D:DepthwiseConv2D CONV_3D:Conv3D
    TRANSPOSE_CONV:TransposeConv MAX_POOL_2D:Pool2D SVDF:SVDF RNN:RNN
    FULLY_CONNECTED:FullyConnected BATCH_MATMUL:BatchMatMul GATHER:Gather
    BIDIRECTIONAL_SEQUENCE_RNN:BidirectionalSequenceRNN PACK:Pack UNPACK:Unpack
    BIDIRECTIONAL_SEQUENCE_LSTM:BidirectionalSequenceLSTM ONE_HOT:OneHot
    LOCAL_RESPONSE_NORMALIZATION:LocalResponseNormalization SUM:Reducer
    CONCATENATION:Concatenation RESHAPE:Reshape SQUEEZE:Squeeze
    DEPTH_TO_SPACE:DepthToSpace STRIDED_SLICE:StridedSlice
    STABLEHLO_CONVOLUTION:StablehloConvolution
    STABLEHLO_DOT_GENERAL:StablehloDotGeneral
    STABLEHLO_REDUCE_WINDOW:StablehloReduceWindow
""".split()


@pytest.mark.parametrize("pair", OPTION_TABLES)
def test_each_option_is_read_from_its_own_slot(pair):
    op_type, kind = pair.split(":")
    for name in schema.read_options(op_type, None):
        field = re.sub("_(.)", lambda match: match[1].upper(), name)
        default = getattr(filled(f"{kind}Options"), field)
        value = {type(None): [3, 4], bool: True, int: 3}[type(default)]
        draft = Draft()
        draft.op(op_type, [], [], filled(f"{kind}Options", **{field: value}))
        (operator,) = reading.parse(draft.packed()).subgraphs[0].operators
        expected = schema.read_options(op_type, None)
        expected[name] = tuple(np.ravel(value))
        assert operator.options == expected


def of_one_constant(draft, index):
    draft.op("NEG", [index], [draft.tensor(draft.graph.tensors[index].shape)])
    return draft.save()


def test_every_byte_is_accounted_for():
    draft = Draft()
    kernel = draft.constant(
        np.arange(12).reshape(4, 3),
        "int8",
        quantization=scaled([1] * 4, [0] * 4),
    )
    shared = draft.tensor(
        [4, 3], "int8", buffer=draft.graph.tensors[kernel].buffer
    )
    x = draft.input([1, 3])
    for each in kernel, shared:
        draft.op("FULLY_CONNECTED", [x, each, -1], [draft.tensor([1, 4])])
    draft.op("RESHAPE", [x, draft.constant([3], "int32")], [draft.tensor([3])])
    draft.op("Mine", [x], [draft.tensor([3])], custom=bytes(70))
    draft.buffer(bytes(33))
    draft.model.metadata = [
        filled("Metadata", name="about", buffer=draft.buffer(bytes(21)))
    ]
    labels = io.BytesIO()
    with zipfile.ZipFile(labels, "w") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    Path("model.tflite").write_bytes(draft.packed() + labels.getvalue())

    found = sizes_result("model.tflite")
    assert found["bytes_by_dtype"] == {"int8": 12, "int32": 4}
    assert found["bytes_by_role"]["weights"] == 12
    others = {
        "quantization parameters": 4 * 4 + 4 * 8,
        "custom ops' data": 70,
        "metadata": 21,
        "attached files": len(labels.getvalue()),
        "unused buffers": 33,
    }
    graph = len(draft.packed()) - 16 - 48 - 70 - 21 - 33
    assert found["overhead_by_kind"] == others | {"graph": graph}
    size = Path("model.tflite").stat().st_size
    assert sum(found["bytes_by_role"].values()) == found["disk_bytes"] == size
    assert "attached files" in run("checkpoint_sizes", "model.tflite").out

    Path("cut.tflite").write_bytes(draft.packed() + labels.getvalue()[:-9])
    assert "cut off" in error("checkpoint_sizes", "cut.tflite")


def test_statistics_are_of_the_real_values():
    draft = Draft()
    stored = [[10, 20], [30, 1]]
    by_column = scaled([0.5, 2.0], [10, 0], axis=1)
    path = of_one_constant(
        draft, draft.constant(stored, "int8", quantization=by_column)
    )
    (row,) = sizes_result(path, "--check")["tensors"]
    real = np.array([[0, 40], [10, 2]])
    assert row["stats"]["mean"] == real.mean()
    assert row["stats"]["std"] == pytest.approx(real.std())
    assert (row["stats"]["max"], row["stats"]["zeros"]) == (40, 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"values": [1, math.nan], "dtype": "float16"},
        {
            "values": [1, 2],
            "dtype": "int8",
            "quantization": scaled([math.inf], [0]),
        },
        {
            "values": [1, 2],
            "dtype": "int8",
            "quantization": scaled([1] * 3, [0] * 3),
        },
    ],
)
def test_check_fails_on_values_or_scales_that_are_broken(fields):
    draft = Draft()
    path = of_one_constant(draft, draft.constant(**fields))
    assert run("checkpoint_sizes", path, "--check").status == 1


def test_two_int4_values_share_a_byte():
    draft = Draft()
    packed = draft.buffer([0xF7, 0x08])  # 7 and -1, then -8
    index = draft.tensor(
        [3], "int4", buffer=packed, quantization=scaled([2], [0])
    )
    store = open_store(of_one_constant(draft, index))
    assert store.array("t0").tolist() == [14, -2, -16]
    assert store.tensors["t0"].bytes == 2


def test_a_sparse_kernel_has_the_values_that_were_converted():
    model = stack((16,), keras.layers.Dense(8, use_bias=False))
    kernel = np.zeros((16, 8), "float32")
    kernel[4:8, 1] = [1, 2, 3, 4]
    kernel[12:16, 6] = [5, 6, 7, 8]
    model.set_weights([kernel])
    path = lite_models.from_keras(model, kind="sparse")
    store = open_store(path)
    (name,) = [n for n, t in store.tensors.items() if t.shape == (8, 16)]
    assert store.tensors[name].bytes < kernel.nbytes / 4
    assert np.array_equal(store.array(name), kernel.T)
    row = sizes_result(path, "-stats", 1)["tensors"][0]
    assert (row["stats"]["zeros"], row["stats"]["mean"]) == (120, 36 / 128)
    found = totals(path, "--sparsity")
    assert (found.macs, found.nonzero_macs, found.nonzero_params) == (128, 8, 8)


def test_weights_after_the_flatbuffer_as_in_a_large_file():
    draft = Draft()
    draft.model.buffers.append(filled("Buffer", offset=1024, size=8))
    of_one_constant(draft, draft.tensor([2], buffer=1))
    whole = draft.packed().ljust(1024, b"\0") + struct.pack("<2f", 3, 5)
    Path("model.tflite").write_bytes(whole)
    assert open_store("model.tflite").array("t0").tolist() == [3, 5]
    Path("model.tflite").write_bytes(whole[:-1])
    assert "cut off" in error("model_prof", "model.tflite")


def test_a_diff_is_of_the_real_values():
    for path, scale in [("a.tflite", 1.0), ("b.tflite", 1.5)]:
        draft = Draft()
        quantization = scaled([scale], [0])
        of_one_constant(
            draft, draft.constant([2, 4], "int8", quantization=quantization)
        )
        draft.save(path)
    (change,) = sizes_result("a.tflite", "--diff", "b.tflite")["diff"][
        "changed"
    ]
    assert change["max_abs"] == 2


@pytest.mark.parametrize(
    "tool", ["model_prof", "checkpoint_sizes", "cost_analysis"]
)
def test_a_file_that_is_cut_off_gets_a_short_error(tool):
    whole = Path(two_layers()).read_bytes()
    for size in range(8, len(whole) - 8, 37):
        Path("cut.tflite").write_bytes(whole[:size])
        assert "cut off or damaged" in error(tool, "cut.tflite")


def looping_calls(draft):
    draft.op(
        "CALL_ONCE", [], [], filled("CallOnceOptions", initSubgraphIndex=0)
    )


def a_huge_constant(draft):
    draft.graph.tensors[draft.constant([1.0])].shape = [2**30, 2**10]


def ops_out_of_order(draft):
    y = draft.dense(draft.input([1, 3]), 1, 3, 3)
    draft.dense(y, 1, 3, 3)
    draft.graph.operators.reverse()


@pytest.mark.parametrize(
    "damage", [looping_calls, a_huge_constant, ops_out_of_order]
)
def test_parts_that_do_not_fit_are_damage(damage):
    draft = Draft()
    damage(draft)
    assert "damaged" in error("model_prof", draft.save())


@pytest.mark.parametrize("stale", [1, 99])
def test_a_signature_that_a_change_of_type_left_behind(stale):
    draft = Draft()
    x = draft.input([1, 16], "float16")
    inner = draft.op("CAST", [x], [draft.tensor([1, 16])])
    y = draft.dense(inner, 1, 16, 4)
    draft.model.signatureDefs = [
        filled(
            "SignatureDef",
            signatureKey="serving_default",
            inputs=[filled("TensorMap", name="key", tensorIndex=stale)],
            outputs=[filled("TensorMap", name="out", tensorIndex=y)],
        )
    ]
    found = result("model_prof", draft.save(), "--steps", 1)
    assert found["totals"]["macs"] == 64
    assert list(found["inputs"]) == ["key" if stale == inner else "x"]


def needs_table(name):
    is_there = hasattr(lite_models.schema, name)
    return pytest.mark.skipif(not is_there, reason="needs a newer schema")


@needs_table("MultiAxisQuantizationT")
def test_a_scheme_that_is_not_decoded_is_no_damage():
    draft = Draft()
    scales = draft.constant(np.ones((2, 2)), "float16")
    details = filled(
        "MultiAxisQuantization",
        scales=scales,
        zeroPoints=-1,
        blockSize=4,
        quantizedDimensions=[0, 1],
    )
    scheme = filled("QuantizationParameters", detailsType=3, details=details)
    w = draft.constant(np.ones((2, 8)), "int8", name="w", quantization=scheme)
    found = sizes_result(of_one_constant(draft, w), "--check")
    assert found["checked"][0]["not_checked"] == ["w"]


@needs_table("ExternalBufferT")
def test_tensors_that_share_an_external_buffer_count_once():
    draft = Draft()
    draft.model.externalBufferGroups = [filled("ExternalBufferGroup", name="w")]
    draft.model.externalBuffers = [
        filled("ExternalBuffer", id=1, offset=0, length=64),
        filled("ExternalBuffer", id=2, offset=64, length=64),
    ]
    y = draft.input([1, 4])
    for name, buffer in ("a", 1), ("b", 2), ("c", 1):
        kernel = draft.tensor([4, 4], name=name, externalBuffer=buffer)
        y = draft.op("FULLY_CONNECTED", [y, kernel, -1], [draft.tensor([1, 4])])
    found = totals(draft.save())
    assert (found.params, found.macs) == (2 * 16, 3 * 16)
    checked = sizes_result("model.tflite", "--check")["checked"]
    assert checked[0]["not_checked"] == ["a", "b", "c"]
