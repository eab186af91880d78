"""Values for an input that the user left open, made up to suit their use."""

import re

from tfgauge.base import data_types
from tfgauge.base.data_types import dtype_name, is_float
from tfgauge.base.shapes import element_count, shape_of
from tfgauge.core.feed_plans import Feed, MadeUp, always
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    attr,
    declared_dtype,
    declared_shape,
)
from tfgauge.graphdef.walk import Use, Users

# Ops that move an input's values about without changing them.
MOVES = {
    *op_types.ALIASES,
    *op_types.MERGES,
    *"""
    Cast Reshape Squeeze ExpandDims Transpose StridedSlice Slice Split Unpack
    Pack ConcatV2 Unique EnsureShape TensorListFromTensor TensorListGetItem
    TensorArrayScatterV3 TensorArrayReadV3 DecodeBase64
    """.split(),
}

# Keras 3 wraps negative ids around with a select.
_KEEP_IDS = MOVES | {"Select", "SelectV2"}


# Training switches and dropout.


def _dropout_ops(users: Users, name: str) -> set[str]:
    """The types of the ops of dropout layers that take this node's value."""
    return {
        user.op
        for user, _ in walk.final_uses(users, name, MOVES)
        if "dropout" in user.name.lower()
    }


def _dropout_off(users: Users, name: str) -> float | None:
    """The value that turns dropout off, for a rate or a keep probability."""
    ops = _dropout_ops(users, name)
    if "GreaterEqual" in ops:  # a rate is compared with noise
        return 0.0
    if "RealDiv" in ops or "Div" in ops:  # the output is divided by keep_prob
        return 1.0
    for user, position in walk.final_uses(users, name, MOVES):
        is_one_minus_it = user.op == "Sub" and position == 1
        if is_one_minus_it and _dropout_ops(users, user.name):
            return 1.0
    return None


def _switch_at_inference(name: str) -> bool | None:
    """Only its name tells which way a switch goes. The innermost part that
    says decides, since scopes are often called `inference` or `train` too."""
    for part in reversed(name.split("/")):
        if re.search("infer|test|eval", part, re.I):
            return True
        if re.search("train|phase", part, re.I):
            return False
    return None


def inference_setting(users: Users, node: Node, name: str) -> float | None:
    """The value of a training switch or a dropout rate at inference, or None.

    `name` is the one that the user knows this placeholder by.
    """
    if declared_shape(node):  # it is no scalar
        return None
    dtype = declared_dtype(node)
    if dtype == data_types.BOOL:
        return _switch_at_inference(name)
    if not is_float(dtype):
        return None
    return 1.0 if "keep" in name.lower() else _dropout_off(users, node.name)


def training_setting(at_inference: float) -> float:
    """The opposite of a switch; for dropout, the value that drops 10%."""
    if isinstance(at_inference, bool):
        return not at_inference
    return 0.9 if at_inference else 0.1


def training_switches(nodes: Nodes) -> list[str]:
    """The optional inputs whose default may be set for training."""
    optional = [n for n in nodes.values() if n.op == "PlaceholderWithDefault"]
    if not optional:
        return []
    users = walk.find_users(nodes)
    return [
        node.name
        for node in optional
        if inference_setting(users, node, node.name) is not None
    ]


# Serialized tf.Examples.


def _feature_keys(nodes: Nodes, parser: Node) -> list[bytes]:
    """The keys that a parsing op asks for: sparse, dense, then ragged."""
    if parser.op == "ParseSingleExample":
        return [*attr(parser, "sparse_keys"), *attr(parser, "dense_keys")]
    if parser.op.endswith("V2"):
        key_inputs = 3  # a list of each kind
    else:
        key_inputs = len(attr(parser, "sparse_types", []))
        key_inputs += len(attr(parser, "Tdense", []))
    keys: list[bytes] = []
    for tensor in parser.input[2 : 2 + key_inputs]:
        if (value := walk.const_value(nodes, tensor)) is not None:
            keys += value.flat
    return keys


def _feature_types(parser: Node) -> list[tuple[int, int]]:
    """The dtype and the length of each feature, in the same order."""
    features = [(dtype, 1) for dtype in attr(parser, "sparse_types", [])]
    dense_types = attr(parser, "Tdense", [])
    dense_shapes = attr(parser, "dense_shapes", [])
    for dtype, proto in zip(dense_types, dense_shapes, strict=False):
        features.append((dtype, abs(element_count(shape_of(proto)))))
    features += [(dtype, 1) for dtype in attr(parser, "ragged_value_types", [])]
    return features


def _example(nodes: Nodes, parser: Node) -> bytes:
    """A serialized tf.Example with every feature that this op asks for."""
    import tensorflow as tf

    example = tf.train.Example()
    keys = _feature_keys(nodes, parser)
    for key, (dtype, length) in zip(keys, _feature_types(parser), strict=False):
        feature = example.features.feature[key.decode()]
        if dtype == data_types.STRING:
            feature.bytes_list.value[:] = [b"1"] * length
        elif dtype == data_types.FLOAT:
            feature.float_list.value[:] = [1.0] * length
        else:
            feature.int64_list.value[:] = [1] * length
    return bytes(example.SerializeToString(deterministic=True))


def _examples(nodes: Nodes, uses: list[Use]) -> MadeUp | None:
    examples = [
        _example(nodes, user)
        for user, _ in uses
        if re.match("Parse(Single)?Example", user.op)
    ]
    if not examples:
        return None
    # Serialized messages merge when they are joined.
    return MadeUp("made-up tf.Examples", always(b"".join(examples)))


# Numbers.


def _gather_axis(nodes: Nodes, gather: Node) -> int:
    if gather.op != "GatherV2":
        return 0
    axis = walk.const_value(nodes, gather.input[2])
    return 0 if axis is None else int(axis.item())


def _vocabulary_size(nodes: Nodes, uses: list[Use]) -> int | None:
    """The rows of the smallest embedding that these uses look ids up in."""
    through = op_types.ALIASES | {"ReadVariableOp", "Cast"}
    sizes = []
    for user, position in uses:
        if "Gather" in user.op and position == 1:
            table = walk.origin_node(nodes, user.input[0], through)
            shape = declared_shape(table) or ()
            axis = _gather_axis(nodes, user)
            if -len(shape) <= axis < len(shape) and shape[axis] > 0:
                sizes.append(shape[axis])
    return min(sizes, default=None)


def _ids(feed: Feed, vocabulary_size: int) -> MadeUp:
    limit = vocabulary_size
    if dtype_name(feed.dtype).endswith("int8"):
        limit = min(limit, 127)
    lowest = min(1, limit - 1)  # 0 often means padding
    return MadeUp(
        f"random ids below {limit}",
        lambda rng: rng.integers(lowest, limit, feed.shape),
    )


def to_suit_its_use(nodes: Nodes, users: Users, feed: Feed) -> MadeUp | None:
    """tf.Examples or ids, if that is what the graph takes this input for."""
    if feed.dtype == data_types.STRING:
        return _examples(nodes, walk.final_uses(users, feed.node, MOVES))
    if feed.dtype == data_types.BOOL:
        return None
    lookups = walk.final_uses(users, feed.node, _KEEP_IDS)
    vocabulary_size = _vocabulary_size(nodes, lookups)
    return _ids(feed, vocabulary_size) if vocabulary_size else None
