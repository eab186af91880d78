"""What TFLite's ops cost. Each has the rule of TensorFlow's equivalent op."""

import math
from collections.abc import Callable

from tfgauge.base.tensor_types import Array
from tfgauge.core.formulas import op_lists, product_rules, rules
from tfgauge.core.formulas.product_rules import (
    as_convolution,
    as_general_product,
    as_matmul,
    as_transposed_convolution,
)
from tfgauge.core.formulas.rules import Cost, Op, PlainOp, Unknown
from tfgauge.core.table import OpShapes
from tfgauge.lite import operands
from tfgauge.lite.operands import OpCall
from tfgauge.readers.tflite import weights
from tfgauge.readers.tflite.schema import Operator

# Ops whose inputs and outputs are those of TensorFlow's op.
_SAME_AS = {
    "ABS STABLEHLO_ABS": "Abs",
    "ADD STABLEHLO_ADD": "AddV2",
    "ADD_N": "AddN",
    "ARG_MAX": "ArgMax",
    "ARG_MIN": "ArgMin",
    "ATAN2": "Atan2",
    "BUCKETIZE": "Bucketize",
    "CEIL": "Ceil",
    "COMPLEX_ABS": "ComplexAbs",
    "COS STABLEHLO_COSINE": "Cos",
    "CUMSUM": "Cumsum",
    "DEQUANTIZE": "Dequantize",
    "DIV STABLEHLO_DIVIDE": "RealDiv",
    "ELU": "Elu",
    "EQUAL": "Equal",
    "EXP STABLEHLO_EXPONENTIAL": "Exp",
    "FAKE_QUANT": "FakeQuantWithMinMaxArgs",
    "FLOOR STABLEHLO_FLOOR": "Floor",
    "FLOOR_DIV": "FloorDiv",
    "FLOOR_MOD STABLEHLO_REMAINDER": "FloorMod",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterEqual",
    "LEAKY_RELU PRELU": "LeakyRelu",
    "LESS STABLEHLO_COMPARE": "Less",
    "LESS_EQUAL": "LessEqual",
    "LOG STABLEHLO_LOG": "Log",
    "LOG_SOFTMAX": "LogSoftmax",
    "LOGISTIC STABLEHLO_LOGISTIC": "Sigmoid",
    "MAXIMUM STABLEHLO_MAXIMUM": "Maximum",
    "MEAN": "Mean",
    "MINIMUM STABLEHLO_MINIMUM": "Minimum",
    "MUL STABLEHLO_MULTIPLY": "Mul",
    "MULTINOMIAL": "Multinomial",
    "NEG STABLEHLO_NEGATE": "Neg",
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5": "NonMaxSuppressionV4",
    "NOT_EQUAL": "NotEqual",
    "POW STABLEHLO_POWER STABLEHLO_CBRT": "Pow",
    "QUANTIZE": "QuantizeV2",
    "REDUCE_MAX": "Max",
    "REDUCE_MIN": "Min",
    "REDUCE_PROD": "Prod",
    "RELU": "Relu",
    "RELU6 RELU_0_TO_1 RELU_N1_TO_1": "Relu6",
    "RESIZE_BILINEAR": "ResizeBilinear",
    "RFFT2D": "RFFT2D",
    "ROUND": "Round",
    "RSQRT STABLEHLO_RSQRT": "Rsqrt",
    "SEGMENT_SUM": "SegmentSum",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SOFTMAX": "Softmax",
    "SQRT": "Sqrt",
    "SQUARE": "Square",
    "SQUARED_DIFFERENCE": "SquaredDifference",
    "STABLEHLO_CLAMP": "ClipByValue",
    "SUB STABLEHLO_SUBTRACT": "Sub",
    "SUM STABLEHLO_REDUCE": "Sum",
    "TANH STABLEHLO_TANH": "Tanh",
    "TOPK_V2": "TopKV2",
    "UNSORTED_SEGMENT_MAX": "UnsortedSegmentMax",
    "UNSORTED_SEGMENT_MIN": "UnsortedSegmentMin",
    "UNSORTED_SEGMENT_PROD": "UnsortedSegmentProd",
    "UNSORTED_SEGMENT_SUM": "UnsortedSegmentSum",
}
SAME_AS = {op: like for ops, like in _SAME_AS.items() for op in ops.split()}

# FLOPs for each element, as the ops that the converter fused would have them.
_FUSED_FUNCTIONS = {"GELU": 5, "HARD_SWISH": 4, "L2_NORMALIZATION": 3}

FREE = set(
    """
    ASSIGN_VARIABLE BATCH_TO_SPACE_ND BITCAST BITWISE_XOR BROADCAST_ARGS
    BROADCAST_TO CALL CALL_ONCE CAST CONCAT_EMBEDDINGS CONCATENATION DENSIFY
    DEPTH_TO_SPACE DILATE DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS FILL
    GATHER GATHER_ND HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_LOOKUP
    HASHTABLE_SIZE IF IMAG LOGICAL_AND LOGICAL_NOT LOGICAL_OR MATRIX_DIAG
    MATRIX_SET_DIAG MIRROR_PAD ONE_HOT PACK PAD PADV2 RANDOM_STANDARD_NORMAL
    RANDOM_UNIFORM RANGE RANK READ_VARIABLE REAL REDUCE_ALL REDUCE_ANY RESHAPE
    RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT SCATTER_ND
    SELECT SELECT_V2 SHAPE SKIP_GRAM SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH
    SPARSE_TO_DENSE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNIQUE
    UNPACK VAR_HANDLE WHERE WHILE ZEROS_LIKE STABLEHLO_AND STABLEHLO_OR
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CASE STABLEHLO_COMPOSITE
    STABLEHLO_CONCATENATE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_GATHER STABLEHLO_IOTA STABLEHLO_PAD
    STABLEHLO_RESHAPE STABLEHLO_RNG_BIT_GENERATOR STABLEHLO_SELECT
    STABLEHLO_SHIFT_LEFT STABLEHLO_SLICE STABLEHLO_TRANSPOSE STABLEHLO_WHILE
    MaxUnpooling2D CIRCULAR_BUFFER
""".split()
)

# The other ops' inputs or attributes are first put as TensorFlow has them.

LiteFormula = Callable[[Op, OpCall], Cost]
_FORMULAS: dict[str, LiteFormula] = {}


def _formula(types: str) -> Callable[[LiteFormula], LiteFormula]:
    def register(formula: LiteFormula) -> LiteFormula:
        _FORMULAS.update(dict.fromkeys(types.split(), formula))
        return formula

    return register


def _like(op_type: str, op: Op, **attrs: object) -> Cost:
    """The cost of TensorFlow's op on this op's first input."""
    return rules.cost_as(op_type, op.inputs[:1], op.outputs, attrs)


def _with_bias(cost: Cost, op: Op, call: OpCall, place: int) -> Cost:
    if not call.has(place):
        return cost
    return Cost(cost.macs, cost.other + op.out_size())


@_formula("FULLY_CONNECTED")
def _fully_connected(op: Op, call: OpCall) -> Cost:
    inner = op.input(1)[-1]
    rows = op.size(0) // inner
    cost = as_matmul((), rows, inner, columns=op.size(1) // inner)
    return _with_bias(cost, op, call, 2)


@_formula("BATCH_MATMUL")
def _batch_matmul(op: Op, call: OpCall) -> Cost:
    *batch, rows, columns = op.output()
    inner = op.input(0)[-2 if call.option("adj_x") else -1]
    return as_matmul(tuple(batch), rows, inner, columns)


@_formula("STABLEHLO_DOT_GENERAL")
def _dot_general(op: Op, call: OpCall) -> Cost:
    options = call.operator.options
    return as_general_product(
        op.input(0),
        op.out_size(),
        options["lhs_batching_dimensions"],
        options["lhs_contracting_dimensions"],
    )


@_formula("CONV_2D DEPTHWISE_CONV_2D")
def _convolution(op: Op, call: OpCall) -> Cost:
    first, height, width, last = op.input(1)
    is_depthwise = op.type == "DEPTHWISE_CONV_2D"
    channels = (first, last) if is_depthwise else (last, first)
    kernel = (height, width, *channels)
    cost = as_convolution(op.input(0), kernel, op.output(), is_depthwise)
    return _with_bias(cost, op, call, 2)


@_formula("CONV_3D")
def _convolution_3d(op: Op, call: OpCall) -> Cost:
    cost = as_convolution(op.input(0), op.input(1), op.output())
    return _with_bias(cost, op, call, 2)


def _transposed(op: Op, image: int) -> Cost:
    """A kernel in two dimensions starts with the channels that it makes."""
    kernel = op.input(1)
    if len(kernel) == 4:
        made, height, width, taken = kernel
        kernel = (height, width, made, taken)
    return as_transposed_convolution(op.input(image), kernel, op.output())


@_formula("TRANSPOSE_CONV CONV_3D_TRANSPOSE")
def _transposed_convolution(op: Op, call: OpCall) -> Cost:
    return _with_bias(_transposed(op, image=2), op, call, 3)


@_formula("Convolution2DTransposeBias")
def _mediapipe_transposed_convolution(op: Op, call: OpCall) -> Cost:
    return _with_bias(_transposed(op, image=0), op, call, 2)


@_formula("STABLEHLO_CONVOLUTION")
def _general_convolution(op: Op, call: OpCall) -> Cost:
    """With a dilated input it is a transposed one, which goes by its input."""
    options = call.operator.options
    filters = op.output()[call.option("output_feature_dimension")]
    positions = op.out_size() // filters
    if max(options["lhs_dilation"], default=1) > 1:
        for axis in options["output_spatial_dimensions"]:
            positions //= op.output()[axis]
        for axis in options["input_spatial_dimensions"]:
            positions *= op.input(0)[axis]
    return Cost(macs=positions * op.size(1))


def _kernel_elements(op: Op, call: OpCall) -> int:
    """A kernel that is only a diagonal makes no matrix product."""
    places = filter(call.has, weights.kernel_places(call.operator))
    return sum(op.size(place) for place in places if len(op.input(place)) == 2)


@_formula("""
    LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM
    RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN
""")
def _recurrent(op: Op, call: OpCall) -> Cost:
    """Its kernels tell its MACs: it may lack a gate, or have a projection."""
    rows = math.prod(op.input(0)[:-1])  # the batch times the steps
    is_lstm = "LSTM" in op.type
    if not is_lstm:
        units = op.input(1)[0]
    elif call.has(4):  # a kernel for each gate; input 2 is the forget gate's
        units = op.input(2)[0]
    else:
        units = op.output()[-1]
    if op.type.startswith("BIDIRECTIONAL"):
        backward_kernel = 19 if is_lstm else 5
        units += op.input(backward_kernel)[0]
    mode = "lstm" if is_lstm else "rnn_tanh"
    gates = product_rules.recurrent_cell(mode, rows, 0, units)
    return Cost(macs=rows * _kernel_elements(op, call), other=gates.other)


@_formula("SVDF")
def _svdf(op: Op, call: OpCall) -> Cost:
    cost = Cost(macs=op.input(0)[0] * _kernel_elements(op, call))
    return _with_bias(cost, op, call, 3)


@_formula("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def _pool(op: Op, call: OpCall) -> Cost:
    window = [1, call.option("filter_height"), call.option("filter_width"), 1]
    if op.type == "MAX_POOL_2D":
        return _like("MaxPool", op, ksize=window)
    cost = _like("AvgPool", op, ksize=window)
    if op.type == "L2_POOL_2D":  # which squares too
        return Cost(cost.macs, 2 * cost.other)
    return cost


@_formula("MaxPoolingWithArgmax2D")
def _mediapipe_pool(op: Op, call: OpCall) -> Cost:
    """Its windows do not overlap."""
    return Cost(other=op.size(0))


@_formula("STABLEHLO_REDUCE_WINDOW")
def _reduce_window(op: Op, call: OpCall) -> Cost:
    window = call.operator.options["window_dimensions"]
    return _like("MaxPool", op, ksize=window)


@_formula("REDUCE_WINDOW")
def _reduce_given_window(op: Op, call: OpCall) -> Cost:
    return _like("MaxPool", op, ksize=call.integers(2))


@_formula("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_norm(op: Op, call: OpCall) -> Cost:
    return _like("LRN", op, depth_radius=call.option("radius"))


@_formula(" ".join(_FUSED_FUNCTIONS))
def _fused_function(op: Op, call: OpCall) -> Cost:
    return Cost(other=op.out_size() * _FUSED_FUNCTIONS[op.type])


@_formula("TFLite_Detection_PostProcess")
def _detections(op: Op, call: OpCall) -> Cost:
    """Nominal: 20 to decode each box, and then non-max suppression."""
    decoding = 20 * math.prod(op.input(0)[:-1])
    suppression = rules.cost_as(
        "CombinedNonMaxSuppression", op.inputs, op.outputs, {}
    )
    return Cost(other=decoding + suppression.other)


def _as_op(call: OpCall, shapes: OpShapes, op_type: str) -> Op:
    def values(place: int) -> "Array | None":
        return call.operand(place).values

    settings = operands.CustomOptions(call.file, call.operator)
    return PlainOp(op_type, shapes.inputs, shapes.outputs, settings.get, values)


def is_free(operator: Operator, has_real_numbers: bool) -> bool:
    """It raises Unknown for an op that is neither free nor has a rule."""
    op_type = _rule_type(operator)
    if op_type in rules.RULES:
        return rules.RULES[op_type].floats_only and not has_real_numbers
    if op_type in _FORMULAS:
        return False
    is_of_tensorflow = operator.is_flex or op_type.startswith("TensorList")
    if op_type in (op_lists.FREE if is_of_tensorflow else FREE):
        return True
    if operator.is_custom and not operator.is_flex:
        raise Unknown("it is a custom op, and there is no rule for it")
    raise Unknown("there is no rule for this op")


def _rule_type(operator: Operator) -> str:
    """The type whose rule it goes by. A user's rule for its own comes first."""
    if operator.type in rules.RULES:
        return operator.type
    return SAME_AS.get(operator.builtin) or operands.tensorflow_type(operator)


def cost_of(call: OpCall, shapes: OpShapes) -> Cost:
    """Of one execution of an op that is not free."""
    operator = call.operator
    op = _as_op(call, shapes, _rule_type(operator))
    if op.type in rules.RULES:
        cost = rules.RULES[op.type].formula(op)
    else:
        cost = _FORMULAS[op.type](op, call)
    is_activated = any(operator.options.get("fused_activation_function", ()))
    is_own_rule = operator.type in rules.RULES
    # A user's rule, and that of a recurrent cell, include the activation.
    if is_activated and not is_own_rule and operator.type != "RNN":
        return Cost(cost.macs, cost.other + op.out_size())
    return cost
