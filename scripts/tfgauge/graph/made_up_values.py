"""An input's values: as the user gave them, or made up to suit their use."""

import ast
import io
import math
import re
from collections.abc import Callable
from typing import Any

from tfgauge.base import data_types, files
from tfgauge.base.data_types import Array, dtype_name
from tfgauge.base.errors import UserError, first_line
from tfgauge.base.shapes import shape_of
from tfgauge.graph.job import Feed
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Node, Nodes, attr, declared_shape, dtype_of
from tfgauge.graphdef.walk import Users

# Ops that move an input's values about without changing them.
MOVES = op_types.ALIASES | op_types.MERGES | {
    "Cast", "Reshape", "Squeeze", "ExpandDims", "Transpose", "StridedSlice",
    "Slice", "Split", "Unpack", "Pack", "ConcatV2", "Unique", "EnsureShape",
    "TensorListFromTensor", "TensorListGetItem", "TensorArrayScatterV3",
    "TensorArrayReadV3", "DecodeBase64",
}  # fmt: skip
_SWITCH = re.compile(r"train|phase", re.I)


def _numpy_type(dtype: int) -> Any:
    import tensorflow as tf

    return tf.as_dtype(dtype).as_numpy_dtype


def _convert(name: str, value: Any, dtype: int) -> Array:
    """The value in the input's dtype, unless that would change it."""
    import numpy as np

    try:
        given = np.asarray(value)
        if dtype == data_types.STRING and given.dtype.kind in "SU":
            return given.astype(object)
        with np.errstate(all="ignore"):
            array = given.astype(_numpy_type(dtype))
        rounds = "float" in dtype_name(dtype) or "complex" in dtype_name(dtype)
        numeric = given.dtype.kind not in "SUO" and dtype != data_types.STRING
        if numeric and (rounds or (array == given).all()):
            return array
    except (ValueError, TypeError, OverflowError):
        pass
    raise UserError(f"{name} takes {dtype_name(dtype)} values, and got others.")


def parse(name: str, text: str, dtype: int) -> Array:
    """'false', '0.5' or '[3,4]'; for a string input, any text."""
    if dtype == data_types.STRING and not text.startswith("["):
        return _convert(name, text.encode("utf-8", "surrogateescape"), dtype)
    if dtype != data_types.STRING:
        text = re.sub(r"(?i)true|false", lambda word: word[0].title(), text)
    try:
        return _convert(name, ast.literal_eval(text.strip()), dtype)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        raise UserError(
            f"--set {name}={text}: {name} takes {dtype_name(dtype)} values, "
            "written as false, 0.5 or [3,4]."
        ) from None


def read(name: str, path: str, dtype: int) -> Array:
    """A .npy array, or for a string input the bytes of any file."""
    import numpy as np

    data = files.read(files.tidy(path))
    if dtype == data_types.STRING and not data.startswith(b"\x93NUMPY"):
        return np.array(data, object)
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except ValueError as error:
        raise UserError(
            f"{path} is not a plain .npy array (pickles are never opened): "
            f"{first_line(error)}."
        ) from None
    return _convert(name, array, dtype)


def _example(nodes: Nodes, parser: Node) -> bytes:
    """A serialized tf.Example with every feature that this op asks for."""
    import tensorflow as tf

    sparse_types = attr(parser, "sparse_types", [])
    ragged_types = attr(parser, "ragged_value_types", [])
    dense_types = attr(parser, "Tdense", [])
    if parser.op == "ParseSingleExample":
        keys = [
            *attr(parser, "sparse_keys"),
            *attr(parser, "dense_keys"),
        ]
    else:
        count = (
            3 if parser.op.endswith("V2") else len(sparse_types + dense_types)
        )
        values = [
            walk.const_value(nodes, t) for t in parser.input[2 : 2 + count]
        ]
        keys = [key for v in values if v is not None for key in v.flat]
    shapes = [shape_of(s) for s in attr(parser, "dense_shapes", [])]
    sizes = [1] * len(sparse_types) + [abs(math.prod(s or ())) for s in shapes]
    sizes += [1] * len(ragged_types)
    example = tf.train.Example()
    dtypes = sparse_types + dense_types + ragged_types
    for key, dtype, size in zip(keys, dtypes, sizes, strict=False):
        feature = example.features.feature[key.decode()]
        if dtype == data_types.STRING:
            feature.bytes_list.value[:] = [b"1"] * size
        elif dtype == data_types.FLOAT:
            feature.float_list.value[:] = [1.0] * size
        else:
            feature.int64_list.value[:] = [1] * size
    return bytes(example.SerializeToString(deterministic=True))


def _table_rows(nodes: Nodes, gather: Node) -> int:
    """The rows of the embedding that this op looks ids up in, or 0."""
    through = op_types.ALIASES | {"ReadVariableOp", "Cast"}
    table = nodes[node_of(walk.origin(nodes, gather.input[0], through))]
    proto = attr(table, "shape")
    if table.op == "Const":
        proto = table.attr["value"].tensor.tensor_shape
    return max(0, (shape_of(proto) or (0,))[0])


def inference_setting(nodes: Nodes, users: Users, name: str, node: str) -> Any:
    """What a training switch or a dropout knob is at inference; else None."""
    dtype = dtype_of(nodes, node)
    if declared_shape(nodes[node]):
        return None
    if dtype == data_types.BOOL:
        if re.search(r"infer|test|eval", name, re.I):
            return True
        return False if _SWITCH.search(name) else None
    if "float" not in dtype_name(dtype):
        return None
    if "keep" in name.lower():
        return 1.0

    def in_dropout(source: str) -> set[str]:
        takers = walk.final_uses(users, source, MOVES)
        return {user.op for user, _ in takers if "dropout" in user.name.lower()}

    if "GreaterEqual" in in_dropout(node):
        return 0.0  # a rate is compared with noise
    rates = [
        u.name
        for u, i in walk.final_uses(users, node, MOVES)
        if (u.op, i) == ("Sub", 1)
    ]
    keeps = in_dropout(node) & {"RealDiv", "Div"} or any(map(in_dropout, rates))
    return 1.0 if keeps else None


def made_up(
    nodes: Nodes, users: Users, feed: Feed, ones: bool, steps: int
) -> tuple[str, Callable[[Any], Any]]:
    """A description of fitting values, and a function that draws them."""
    kind, shape = dtype_name(feed.dtype), feed.shape
    takers = walk.final_uses(users, feed.node, MOVES)
    if kind == "string":
        parsers = [
            u for u, i in takers if re.match("Parse(Single)?Example", u.op)
        ]
        if parsers:  # serialized messages merge when they are joined
            example = b"".join(_example(nodes, parser) for parser in parsers)
            return "made-up tf.Examples", lambda rng: example
        return "all '1'", lambda rng: b"1"
    if kind == "bool":
        return f"all {bool(shape)}".lower(), lambda rng: bool(shape)
    rows = [
        _table_rows(nodes, u) for u, i in takers if "Gather" in u.op and i == 1
    ]
    if size := min(filter(None, rows), default=0):
        top = min(size, 127) if kind.endswith("int8") else size
        low = min(1, top - 1)  # 0 often means padding
        return f"random ids below {top}", lambda rng: rng.integers(
            low, top, shape
        )
    if "mask" in feed.name.lower():
        return "all 1", lambda rng: 1
    if "float" in kind or "complex" in kind:
        return (
            ("all 1", lambda rng: 1)
            if ones
            else ("random", lambda rng: rng.random(shape, "float32"))
        )
    if kind == "uint8":
        return "random", lambda rng: rng.integers(0, 256, shape, "uint8")
    value = (
        steps
        if re.search(r"len(gth)?s?\b|length", feed.name, re.I)
        else int(not shape)
    )
    return f"all {value}", lambda rng: value


def filled(feed: Feed, draw: Callable[[Any], Any]) -> Callable[[Any], Array]:
    """A Feed.make that spreads what is drawn over the feed's shape."""

    def make(rng: Any) -> Array:
        import numpy as np

        array = np.empty(feed.shape or (), _numpy_type(feed.dtype))
        array[...] = np.asarray(draw(rng), array.dtype)
        return array

    return make
