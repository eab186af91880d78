"""Every op of the installed TensorFlow has a class, and none by default."""

import re

import pytest
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

from tfgauge.core.formulas import op_lists, rules
from tfgauge.graph.running import safety
from tfgauge.readers.protos.nodes import make_node


@pytest.fixture(scope="module")
def every_op():
    buffer = pywrap_tf_session.TF_GetAllOpList()
    listing = op_def_pb2.OpList.FromString(
        pywrap_tf_session.TF_GetBuffer(buffer)
    )
    assert len(listing.op) > 1000
    return listing.op


def is_harmless(name):
    return safety.is_harmless(make_node("op", name, []))


def test_each_op_is_counted_or_listed_as_free_or_unknown(every_op):
    for op in every_op:
        kind = rules.classify(op.name)
        assert kind in ("counted", "free", "unknown")
        assert (kind == "free") == (op.name in op_lists.FREE), op.name


def test_an_op_from_the_future_is_neither_free_nor_harmless():
    assert rules.classify("IdentityV9") == "unknown"
    assert not is_harmless("IdentityV9")


def test_no_op_that_multiplies_or_calls_a_function_is_free(every_op):
    product = re.compile(r"MatMul|Conv[23]D|Conv(V2)?$|Einsum|FFT|XlaDot|LSTM")
    for op in every_op:
        calls = any("func" in attribute.type for attribute in op.attr)
        if product.search(op.name) or (calls and "Dataset" not in op.name):
            assert rules.classify(op.name) != "free", op.name


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (
            "free",
            "XlaDynamicUpdateSlice StatefulUniform StatefulStandardNormalV2 "
            "StatelessShuffle RaggedFillEmptyRows RightShift BitwiseAnd",
        ),
        (
            "counted",
            "CombinedNonMaxSuppression ScaleAndTranslate DenseBincount CTCLoss "
            "ImageProjectiveTransformV3 XlaDotV2 XlaConvV2 FFTND SegmentSumV2 "
            "UniformQuantizedConvolution Cholesky Qr Svd _UnaryOpsComposition "
            "_MklFusedBatchMatMulV2",
        ),
    ],
)
def test_known_classes(kind, names):
    assert {rules.classify(name) for name in names.split()} == {kind}
    assert rules.classify("RandomGammaGrad") != "free"


def test_no_op_with_a_path_or_a_peer_is_harmless(every_op):
    """By the names of their arguments, which the safety check does not use."""
    outside = re.compile(
        r"file_?(name|pattern)s?$|_file$|(^|_)(path|dir|directory|logdir)$|"
        r"_uri$|^address$|^graph_def$|descriptor_source|^group_key$|^token$"
    )
    for op in every_op:
        arguments = [each.name for each in [*op.input_arg, *op.attr]]
        if any(map(outside.search, arguments)) and op.is_stateful:
            assert not is_harmless(op.name), op.name


def test_ops_that_write_or_call_out_are_not_harmless():
    names = """
        WriteFile SaveV2 DumpTensor CalibrationStatisticsSaver DatasetFromGraph
        Skipgram DTensorRestoreV2 NcclAllReduce NcclBroadcast PyFunc Abort
    """
    assert not any(map(is_harmless, names.split()))
