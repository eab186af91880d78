"""What a TFLite file holds: the schema's names, and plain data in its terms."""

import dataclasses
import functools
import math
from dataclasses import field
from typing import NamedTuple

from tfgauge.base import tensor_types
from tfgauge.base.tensor_types import FREE
from tfgauge.readers.tflite.flatbuffer import NOTHING, FlatTable, Span

# What the numbers in a TFLite file stand for, as its schema.fbs has it.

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
    return _PACKED_BITS.get(dtype) or 8 * tensor_types.WIDTHS.get(dtype, 0)


def packed_bytes(dtype: str, elements: int) -> int:
    return (elements * bits_of(dtype) + 7) // 8


# What a TFLite file holds. Tensors and subgraphs go by their numbers.

ABSENT = -1  # in the place of an optional input
FLEX = "Flex"  # starts the type of an op that TensorFlow itself runs


class Quantization(NamedTuple):
    """A real value is scale x (stored value - zero point)."""

    scales: Span
    zero_points: Span
    axis: int = 0  # along which they vary, if there are several
    block_size: int = 0  # or else how many elements share each
    scale_dtype: str = "float32"
    zero_point_dtype: str = "int64"
    is_known: bool = True  # or else it is of a scheme that is not read


class SparseLevel(NamedTuple):
    """One dimension as it is stored: dense, or in compressed rows."""

    dense_size: int
    segments: Span
    segment_dtype: str
    indices: Span
    index_dtype: str  # empty if it is dense


class Sparsity(NamedTuple):
    order: tuple[int, ...]  # the dimension of each level; then those of blocks
    blocked: tuple[int, ...]  # the dimensions that are cut into blocks
    levels: list[SparseLevel]


@dataclasses.dataclass(eq=False)
class LiteTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]  # with 1 for each size that is free
    signature: tuple[int, ...]  # with FREE for those
    has_rank: bool  # older files never say
    is_variable: bool  # the state of a fused recurrent op
    data: Span = NOTHING
    external: tuple[int, ...] | None = None  # its data's place in another file
    quantization: Quantization | None = None
    sparsity: Sparsity | None = None
    is_constant: bool = False  # even if the file has been stripped of its data

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_static(self) -> bool:
        return FREE not in self.signature


@dataclasses.dataclass(eq=False)
class Operator:
    type: str  # a builtin op's name, or a custom op's own
    is_custom: bool
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Options
    custom_options: Span

    def option(self, name: str) -> int:
        return self.options[name][0]

    @property
    def is_flex(self) -> bool:
        return self.is_custom and self.type.startswith(FLEX)

    @property
    def builtin(self) -> str:
        """Its type, unless it is custom: such an op may have any name."""
        return "" if self.is_custom else self.type

    @property
    def subgraphs(self) -> list[int]:
        """Those that it calls."""
        return [
            number
            for name, numbers in self.options.items()
            if "subgraph" in name
            for number in numbers
        ]


@dataclasses.dataclass(eq=False)
class Subgraph:
    tensors: list[LiteTensor]
    operators: list[Operator]  # in the order in which they run
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @functools.cached_property
    def variable_names(self) -> dict[int, object]:
        """For each handle that it makes: what all subgraphs know it by."""
        return {
            index: tuple(operator.options.values())
            for operator in self.operators
            if operator.builtin == "VAR_HANDLE"
            for index in operator.outputs
        }


class LiteSignature(NamedTuple):
    key: str  # empty in a file that has no signatures
    subgraph: int
    inputs: dict[str, int]  # the tensor of each name
    outputs: dict[str, int]


@dataclasses.dataclass(eq=False)
class LiteFile:
    path: str  # empty if it is only in memory
    data: memoryview
    subgraphs: list[Subgraph]
    signatures: dict[str, LiteSignature]
    # What it has besides its constants and its graph, by kind.
    other_parts: dict[str, set[Span]] = field(default_factory=dict)

    def view(self, span: Span) -> memoryview:
        return self.data[span.start : span.start + span.size]

    def reachable(self, first: int) -> list[int]:
        """This subgraph, and all that it calls."""
        found = [first]
        seen = {first}
        for number in found:
            for operator in self.subgraphs[number].operators:
                found += sorted(set(operator.subgraphs) - seen)
                seen.update(operator.subgraphs)
        return found
