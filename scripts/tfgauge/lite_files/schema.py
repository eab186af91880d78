"""What the numbers in a TFLite file stand for, as its schema.fbs has it."""

from tfgauge.base import data_types
from tfgauge.lite_files.flatbuffer import FlatTable

Options = dict[str, tuple[int, ...]]  # a single number is a tuple of one

VERSION = 3

# Both lists are in the order of their codes.
BUILTIN_OPS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE
    DEQUANTIZE EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP
    L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE
    RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS
    SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD
    UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
    TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE
    BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG
    PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV
    SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE
    POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT
    LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE
    ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
    SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N
    GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE
    MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4
    NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D
    CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT
    HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE
    RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC
    STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
    STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
    STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND
    STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG
    STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER
    STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT
    STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD
    STABLEHLO_IOTA STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT
    STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
    STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE
    STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
""".split()
DTYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64
    complex128 uint64 resource variant uint32 uint16 int4 bfloat16 int2 uint4
    float8_e4m3fn float8_e5m2
""".split()

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}

_ACTIVATION = "fused_activation_function"
_WINDOW = "padding stride_w stride_h"
_DILATION = "dilation_w_factor dilation_h_factor"
# The options of each op in the order of their slots, up to the last one that
# counting needs. A dash is one that it does not.
OPTION_FIELDS = {
    "ADD SUB MUL DIV L2_NORMALIZATION RNN": _ACTIVATION,
    "CONV_2D": f"{_WINDOW} {_ACTIVATION} {_DILATION}",
    "DEPTHWISE_CONV_2D": f"{_WINDOW} - {_ACTIVATION} {_DILATION}",
    "TRANSPOSE_CONV": f"{_WINDOW} {_ACTIVATION}",
    "CONV_3D CONV_3D_TRANSPOSE": (
        f"padding stride_d stride_w stride_h {_ACTIVATION} dilation_d_factor "
        f"{_DILATION}"
    ),
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": (
        f"{_WINDOW} filter_width filter_height {_ACTIVATION}"
    ),
    "FULLY_CONNECTED": f"{_ACTIVATION} - keep_num_dims",
    "BATCH_MATMUL": "adj_x adj_y",
    "SVDF": f"rank {_ACTIVATION}",
    "BIDIRECTIONAL_SEQUENCE_RNN": "- - merge_outputs",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "- - - merge_outputs",
    "LOCAL_RESPONSE_NORMALIZATION": "radius",
    "CONCATENATION": f"axis {_ACTIVATION}",
    "RESHAPE": "new_shape",
    "SQUEEZE": "squeeze_dims",
    "SPACE_TO_DEPTH DEPTH_TO_SPACE": "block_size",
    "GATHER": "axis batch_dims",
    "ONE_HOT": "axis",
    "PACK UNPACK": "- axis",
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": (
        "keep_dims"
    ),
    "STRIDED_SLICE": (
        "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask "
        "offset"
    ),
    "VAR_HANDLE": "container shared_name",
    "CALL": "subgraph",
    "CALL_ONCE": "init_subgraph_index",
    "IF": "then_subgraph_index else_subgraph_index",
    "WHILE STABLEHLO_WHILE": "cond_subgraph_index body_subgraph_index",
    "STABLEHLO_CASE": "branch_subgraph_indices",
    "STABLEHLO_COMPOSITE": "- decomposition_subgraph_index",
    "STABLEHLO_DOT_GENERAL": (
        "lhs_batching_dimensions - lhs_contracting_dimensions"
    ),
    "STABLEHLO_REDUCE_WINDOW": "window_dimensions",
    "STABLEHLO_CONVOLUTION": (
        "- - lhs_dilation - - - - input_spatial_dimensions - - - - "
        "output_feature_dimension output_spatial_dimensions"
    ),
}
_FIELDS_OF = {
    op: fields.split()
    for ops, fields in OPTION_FIELDS.items()
    for op in ops.split()
}
# The struct codes of the fields that are no single int32.
_NUMBER_CODES = {
    "padding": "b",
    _ACTIVATION: "b",
    "keep_num_dims": "B",
    "keep_dims": "B",
    "adj_x": "B",
    "adj_y": "B",
    "merge_outputs": "B",
    "offset": "B",
    "output_feature_dimension": "q",
}
_VECTOR_CODES = {
    "new_shape": "i",
    "squeeze_dims": "i",
    "branch_subgraph_indices": "i",
    "container": "B",
    "shared_name": "B",
    "lhs_batching_dimensions": "q",
    "lhs_contracting_dimensions": "q",
    "window_dimensions": "q",
    "lhs_dilation": "q",
    "input_spatial_dimensions": "q",
    "output_spatial_dimensions": "q",
}


def read_options(op_type: str, table: FlatTable | None) -> Options:
    """Those that the file leaves out have their defaults."""
    options: Options = {}
    for slot, name in enumerate(_FIELDS_OF.get(op_type, [])):
        if name == "-":
            continue
        default = 1 if name.startswith("dilation_") else 0
        if table is None:
            options[name] = () if name in _VECTOR_CODES else (default,)
        elif name in _VECTOR_CODES:
            options[name] = table.numbers(slot, _VECTOR_CODES[name])
        else:
            code = _NUMBER_CODES.get(name, "i")
            options[name] = (table.number(slot, code, default),)
    return options


def bits_of(dtype: str) -> int:
    """Of one element; 0 where that varies."""
    return _PACKED_BITS.get(dtype) or 8 * data_types.WIDTHS.get(dtype, 0)


def packed_bytes(dtype: str, elements: int) -> int:
    return (elements * bits_of(dtype) + 7) // 8
