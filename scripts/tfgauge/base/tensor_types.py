"""A tensor's dtype and shape, as plain values."""

import math
import re
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import numpy as np

# TensorFlow's DataType enum, known without importing TensorFlow or numpy.

Array: TypeAlias = "np.ndarray[Any, Any]"


class DataType(NamedTuple):
    name: str
    width: int  # the bytes of an element; 0 where that varies


UNKNOWN = 0
FLOAT = 1
INT32 = 3
STRING = 7
BOOL = 10
RESOURCE = 20
VARIANT = 21
REFERENCE_OFFSET = 100  # what is added to a type to make a reference to it

BY_NUMBER = {
    FLOAT: DataType("float32", 4),
    2: DataType("float64", 8),
    INT32: DataType("int32", 4),
    4: DataType("uint8", 1),
    5: DataType("int16", 2),
    6: DataType("int8", 1),
    STRING: DataType("string", 0),
    8: DataType("complex64", 8),
    9: DataType("int64", 8),
    BOOL: DataType("bool", 1),
    11: DataType("qint8", 1),
    12: DataType("quint8", 1),
    13: DataType("qint32", 4),
    14: DataType("bfloat16", 2),
    15: DataType("qint16", 2),
    16: DataType("quint16", 2),
    17: DataType("uint16", 2),
    18: DataType("complex128", 16),
    19: DataType("float16", 2),
    RESOURCE: DataType("resource", 0),
    VARIANT: DataType("variant", 0),
    22: DataType("uint32", 4),
    23: DataType("uint64", 8),
    24: DataType("float8_e5m2", 1),
    25: DataType("float8_e4m3fn", 1),
    26: DataType("float8_e4m3fnuz", 1),
    27: DataType("float8_e4m3b11fnuz", 1),
    28: DataType("float8_e5m2fnuz", 1),
    29: DataType("int4", 1),
    30: DataType("uint4", 1),
    31: DataType("int2", 1),
    32: DataType("uint2", 1),
    33: DataType("float4_e2m1fn", 1),
}
NUMBERS = {known.name: number for number, known in BY_NUMBER.items()}
WIDTHS = {known.name: known.width for known in BY_NUMBER.values()}
# The names of the types whose elements are numbers, and of the others.
NUMERIC = {name for name, width in WIDTHS.items() if width}
OPAQUE = WIDTHS.keys() - NUMERIC


def dtype_name(dtype: int) -> str:
    return BY_NUMBER[dtype].name if dtype in BY_NUMBER else "unknown"


def dtype_width(dtype: int) -> int:
    return BY_NUMBER[dtype].width if dtype in BY_NUMBER else 0


def is_float(dtype: int) -> bool:
    return "float" in dtype_name(dtype)


def is_float_or_complex(dtype: int) -> bool:
    return is_float(dtype) or dtype_name(dtype).startswith("complex")


def is_quantized(dtype: int) -> bool:
    return dtype_name(dtype).startswith(("qint", "quint"))


def numpy_dtype(name: str) -> "np.dtype[Any]":
    """The numpy type that holds the numbers of the type of this name."""
    import numpy as np

    if re.fullmatch(r"bfloat16|float[48]_\w+|u?int[24]", name):
        import ml_dtypes

        extra: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(extra)
    return np.dtype(name.removeprefix("q"))


def array_dtype(dtype: int) -> "np.dtype[Any]":
    """The numpy type of an array that is fed to a tensor of this type."""
    name = dtype_name(dtype)
    return numpy_dtype(name if name in NUMERIC else "object")


# A tensor's shape, as a plain tuple.

Shape = tuple[int, ...] | None  # None is an unknown rank
FREE = -1  # the size of a dimension that is not known


def shape_of(proto: Any) -> Shape:
    """The shape in a TensorShapeProto, if there is one."""
    if proto is None or proto.unknown_rank:
        return None
    return tuple([max(FREE, dim.size) for dim in proto.dim[:]])


def is_known(shape: Shape) -> bool:
    return shape is not None and FREE not in shape


def shapes_fit(first: Shape, second: Shape) -> bool:
    """Could one tensor have both shapes?"""
    if first is None or second is None:
        return True
    if len(first) != len(second):
        return False
    pairs = zip(first, second, strict=True)
    return all(a == b or FREE in (a, b) for a, b in pairs)


def show_shape(shape: Shape) -> str:
    if shape is None:
        return "[unknown rank]"
    sizes = ["?" if size == FREE else str(size) for size in shape]
    return f"[{', '.join(sizes)}]"


def element_count(shape: Shape) -> int:
    """The product of the sizes; 1 where the rank is unknown."""
    return math.prod(shape or ())


def byte_size(dtype: int, shape: Shape) -> int:
    """A tensor's bytes; 0 where its shape or its dtype does not say."""
    if not is_known(shape):
        return 0
    return dtype_width(dtype) * element_count(shape)
