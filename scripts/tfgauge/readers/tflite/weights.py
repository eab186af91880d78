"""Which of a TFLite file's constants are weights, and not shapes or settings.

The rule is that of a frozen graph: floats and quantized numbers that have a
dimension, less blocks of one repeated value that no layer takes as its own.
"""

from tfgauge.readers.tflite import schema
from tfgauge.readers.tflite.schema import (
    ABSENT,
    LiteFile,
    LiteTensor,
    Operator,
    Subgraph,
)

_LSTM_KERNELS = (*range(1, 9), 16)  # for inputs, for the state, to project
_LSTM_BIASES = (*range(9, 16), 17)  # with the peepholes
_BACKWARD = 17  # how much later the other direction's inputs come

# The places of the inputs by which each op multiplies.
KERNELS = {
    "CONV_2D": (1,),
    "DEPTHWISE_CONV_2D": (1,),
    "CONV_3D": (1,),
    "TRANSPOSE_CONV": (1,),
    "CONV_3D_TRANSPOSE": (1,),
    "Convolution2DTransposeBias": (1,),
    "FULLY_CONNECTED": (1,),
    "BATCH_MATMUL": (1,),
    "STABLEHLO_DOT_GENERAL": (1,),
    "STABLEHLO_CONVOLUTION": (1,),
    "SVDF": (1, 2),
    "RNN": (1, 2),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (1, 2),
    "BIDIRECTIONAL_SEQUENCE_RNN": (1, 2, 5, 6, 10, 11),
    "LSTM": _LSTM_KERNELS,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM_KERNELS,
    "BIDIRECTIONAL_SEQUENCE_LSTM": (
        *_LSTM_KERNELS,
        *(place + _BACKWARD for place in _LSTM_KERNELS),
        *range(40, 48),  # for its auxiliary input
    ),
}
_OTHER_WEIGHTS = {
    "CONV_2D": (2,),
    "DEPTHWISE_CONV_2D": (2,),
    "FULLY_CONNECTED": (2,),
    "TRANSPOSE_CONV": (3,),
    "SVDF": (3,),
    "LSTM": _LSTM_BIASES,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM_BIASES,
    "PRELU": (1,),
    "EMBEDDING_LOOKUP": (1,),
}
TRANSPOSED = ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")  # their data is input 2
DECODERS = ("DEQUANTIZE", "DENSIFY")  # of a constant, they run only once
_CARRIERS = (*DECODERS, "QUANTIZE", "CAST", "RESHAPE", "TRANSPOSE")
_SMALL_INTEGERS = ("int8", "uint8", "int4", "uint4", "int2")
_PIECE_BYTES = 2**16


def is_real(tensor: LiteTensor) -> bool:
    """Does it hold real numbers, as floats or quantized?"""
    is_float = "float" in tensor.dtype or "complex" in tensor.dtype
    return is_float or tensor.quantization is not None


def kernel_places(operator: Operator) -> tuple[int, ...]:
    is_basic_lstm = operator.type == "LSTM" and len(operator.inputs) == 5
    return (2,) if is_basic_lstm else KERNELS.get(operator.type, ())


def constants_behind(
    subgraph: Subgraph, passed: dict[int, LiteTensor] | None = None
) -> dict[int, LiteTensor]:
    """The constant that each tensor is, or is decoded, cast or reshaped from.

    `passed` has the constants that the calling op gives the subgraph.
    """
    found = {
        index: tensor
        for index, tensor in enumerate(subgraph.tensors)
        if tensor.is_constant
    }
    found.update(passed or {})
    for operator in subgraph.operators:
        source = operator.inputs[0] if operator.inputs else ABSENT
        if operator.builtin in _CARRIERS and source in found:
            found.update(dict.fromkeys(operator.outputs, found[source]))
    return found


def _taken_by_layers(subgraph: Subgraph) -> set[LiteTensor]:
    behind = constants_behind(subgraph)
    taken = set()
    for operator in subgraph.operators:
        places = kernel_places(operator) + _OTHER_WEIGHTS.get(operator.type, ())
        for place, index in enumerate(operator.inputs):
            if place in places and index in behind:
                taken.add(behind[index])
    return taken


def _repeats_one_value(file: LiteFile, tensor: LiteTensor) -> bool:
    data = file.view(tensor.data)
    width = max(1, schema.bits_of(tensor.dtype) // 8)
    repeated = bytes(data[:width]) * (_PIECE_BYTES // width)
    return bool(data) and all(
        repeated.startswith(data[start : start + _PIECE_BYTES])
        for start in range(0, len(data), _PIECE_BYTES)
    )


def _looks_like_a_weight(file: LiteFile, tensor: LiteTensor) -> bool:
    """A scalar is an epsilon, and a block of one value an initial state."""
    if len(tensor.shape) < 2:  # plain bytes may be an accelerator's program
        return bool(tensor.shape) and is_real(tensor)
    if not is_real(tensor) and tensor.dtype not in _SMALL_INTEGERS:
        return False
    return bool(tensor.sparsity) or not _repeats_one_value(file, tensor)


def find(file: LiteFile, subgraph: Subgraph) -> set[LiteTensor]:
    """The weights among a subgraph's constants."""
    taken = _taken_by_layers(subgraph)
    return {
        tensor
        for tensor in subgraph.tensors
        if tensor.is_constant
        and (tensor in taken or _looks_like_a_weight(file, tensor))
    }
