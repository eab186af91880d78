"""A tensor's shape, as a plain tuple."""

import math
from typing import Any

from tfgauge.base.data_types import dtype_width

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
