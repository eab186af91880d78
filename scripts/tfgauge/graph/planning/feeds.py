"""Cut a graph at its inputs, and say what its use of each one implies."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tfgauge.base import tensor_types
from tfgauge.base.errors import name_a_few
from tfgauge.base.tensor_types import (
    FREE,
    Shape,
    dtype_name,
    element_count,
    is_float,
    shape_of,
)
from tfgauge.core import feed_plans
from tfgauge.core.backend import Signature
from tfgauge.core.feed_plans import (
    Feed,
    GivenInput,
    InputSpec,
    MadeUp,
    Question,
    always,
)
from tfgauge.core.request import ParsedRequest
from tfgauge.graph.planning import endpoints
from tfgauge.graph.planning.inline import FlatGraph
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    attr,
    declared_dtype,
    declared_shape,
    node_of,
)
from tfgauge.readers.protos.op_types import op_def
from tfgauge.readers.protos.walk import Use, Users, reach

# Tell an input that is one sample from one that is a batch.


def _adds_leading_axis(nodes: Nodes, use: Use, rank: int) -> bool:
    node = use.node
    if node.op == "StridedSlice":
        return bool(attr(node, "new_axis_mask") & 1)
    if node.op == "Pack":
        return bool(attr(node, "N") == 1 and attr(node, "axis") == 0)
    if node.op not in ("ExpandDims", "Reshape"):
        return False
    value = walk.const_value(nodes, node.input[1])
    if value is None:
        return False
    if node.op == "ExpandDims":
        return value.size == 1 and value.item() == 0
    return bool(value.size == rank + 1 and value.flat[0] == 1)


def is_one_sample(nodes: Nodes, users: Users, name: str, rank: int) -> bool:
    """Does the graph give this input a batch axis on each way to a layer?"""

    def still_unbatched(source: str) -> list[str]:
        if op_types.is_layer_or_lookup(nodes[source].op):
            return []
        return [
            use.node.name
            for use in users.get(source, [])
            if use.node.op not in op_types.SHAPE_ONLY
            and not _adds_leading_axis(nodes, use, rank)
        ]

    reached = reach([name], still_unbatched)
    if any(op_types.is_layer_or_lookup(nodes[each].op) for each in reached):
        return False
    return any(
        _adds_leading_axis(nodes, use, rank)
        for each in reached
        for use in users.get(each, [])
    )


# Values for an input that the user left open, made up to suit their use.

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
    if dtype == tensor_types.BOOL:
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
        if dtype == tensor_types.STRING:
            feature.bytes_list.value[:] = [b"1"] * length
        elif dtype == tensor_types.FLOAT:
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
    if feed.dtype == tensor_types.STRING:
        return _examples(nodes, walk.final_uses(users, feed.node, MOVES))
    if feed.dtype == tensor_types.BOOL:
        return None
    lookups = walk.final_uses(users, feed.node, _KEEP_IDS)
    vocabulary_size = _vocabulary_size(nodes, lookups)
    return _ids(feed, vocabulary_size) if vocabulary_size else None


_FILE_READERS = re.compile(r"ReadFile|Decode(Png|\w*Jpeg|Image|Gif|Bmp|Wav)")


def _sparse_values(part: str, shape: tuple[int, ...], rows: int) -> object:
    """That part of a sparse tensor whose rows each start with an entry."""
    if part == "indices":
        return [[row] + [0] * (shape[-1] - 1) for row in range(shape[0])]
    return [rows] + [1] * (shape[0] - 1)


class _Planner:
    """Plans the feeds of a graph that has been cut at its inputs."""

    def __init__(self, nodes: Nodes, asked: ParsedRequest) -> None:
        self.nodes = nodes
        self.users = walk.find_users(nodes)
        self.asked = asked

    def uses(self, name: str) -> list[Use]:
        return walk.final_uses(self.users, name, MOVES)

    def is_one_sample(self, tensor: str, shape: Shape) -> bool:
        """Is its first dimension no batch? If that alone is free, it is what
        --batch_size varies, whatever the graph makes of it."""
        if not shape or (shape[0] == FREE and FREE not in shape[1:]):
            return False
        name = node_of(tensor)
        return is_one_sample(self.nodes, self.users, name, len(shape))

    # Shapes.

    def sparse_part(self, node: Node, name: str) -> str:
        """'indices' or 'dense_shape' if it is that part of a sparse tensor."""
        if dtype_name(declared_dtype(node)) != "int64":
            return ""
        names = [name.rpartition("/")[2]]
        uses = walk.final_uses(self.users, node.name, op_types.ALIASES)
        for user, position in uses:
            takes_sparse = re.match("Sparse(?!Softmax|Segment|Apply)", user.op)
            if takes_sparse and op_def(user.op):
                args = op_def(user.op).input_arg
                if position < len(args):
                    names.append(args[position].name)
        rank = len(declared_shape(node) or ())
        if rank != 1 and any(name.endswith("indices") for name in names):
            return "indices"
        if rank == 1 and any(name.endswith("shape") for name in names):
            return "dense_shape"
        return ""

    def setting(self, node: Node, given: GivenInput) -> float | None:
        """Its value at inference, if it is a training switch or a dropout rate
        that is left to us."""
        if given.value is not None or self.asked.run_meta is not None:
            return None
        return inference_setting(self.users, node, given.name)

    def assumed_shape(self, node: Node, given: GivenInput) -> Shape:
        """An input's declared shape, or else the one that its use implies."""
        declared = declared_shape(node)
        has_value = (
            given.value is not None or self.setting(node, given) is not None
        )
        is_sparse = not has_value and self.sparse_part(node, given.name)
        if is_sparse and declared and declared[-1] == FREE:
            return (*declared[:-1], 2)  # a matrix, unless the graph says
        if declared is not None:
            return declared
        user_ops = [use.node.op for use in self.uses(node.name)]
        if any(op.startswith("ParseExample") for op in user_ops):
            return (FREE,)
        is_scalar = (
            has_value
            or declared_dtype(node) in (tensor_types.BOOL, tensor_types.STRING)
            or re.search(r"(^|/)(lr|learning_rate)$", given.name)
        )
        return () if is_scalar else None

    def spec(self, placeholder: str, given: GivenInput) -> InputSpec:
        node = self.nodes[placeholder]
        stated = given.stated_shape()
        declared = declared_shape(node)
        if stated is None:
            declared = self.assumed_shape(node, given)
        is_one_sample = self.is_one_sample(placeholder, declared or stated)
        return InputSpec(
            placeholder, declared_dtype(node), declared, given, is_one_sample
        )

    # Values.

    def feed(self, spec: InputSpec, batch_size: int) -> Feed:
        """With its shape, and with its values unless they are free."""
        is_forced = bool(self.asked.batch_size)
        feed = feed_plans.shaped_feed(spec, batch_size, is_forced)
        node = self.nodes[feed.node]
        if (setting := self.setting(node, spec.given)) is not None:
            purpose = "inference"
            if self.asked.train:
                purpose = "training"
                setting = training_setting(setting)
                feed.is_training_switch = True
            feed.note = f"{setting}, as for {purpose}".lower()
            feed.draw = always(setting)
            feed.fixed = True
        part = "" if feed.fixed else self.sparse_part(node, feed.name)
        if part and feed.shape:
            feed.note = "one entry a row"
            feed.draw = always(_sparse_values(part, feed.shape, batch_size))
        return feed

    # What can't be made up.

    def leads_to_file_reader(self, feed: Feed) -> bool:
        later = walk.downstream(self.users, [feed.node])
        return any(_FILE_READERS.fullmatch(self.nodes[n].op) for n in later)

    def feed_first_layers(self, feed: Feed, batch_size: int) -> dict[str, str]:
        """The -i for the tensors by which its data first enters a layer."""
        tensors = set()

        def users_short_of_layers(name: str) -> Iterator[str]:
            for user, position in self.users.get(name, []):
                if op_types.LAYER.fullmatch(user.op):
                    tensors.add(user.input[position])
                else:
                    yield user.name

        reach([feed.node], users_short_of_layers)
        answer = {}
        for tensor in sorted(tensors)[:4]:
            shape = endpoints.stated_shape(self.nodes, tensor)
            has_batch = not self.is_one_sample(tensor, shape)
            answer[tensor] = feed_plans.template(
                shape, batch_size if has_batch else None
            )
        return answer or {"A_LATER_TENSOR": "SHAPE"}

    def question(self, feed: Feed, batch_size: int) -> Question | None:
        if feed.dtype in (
            tensor_types.UNKNOWN,
            tensor_types.RESOURCE,
            tensor_types.VARIANT,
        ):
            reason = f"{feed.name} can't be made up"
            return Question(reason, self.feed_first_layers(feed, batch_size))
        if feed.dtype == tensor_types.STRING and not feed.fixed:
            for user, _ in self.uses(feed.node):
                if re.fullmatch(r"Decode\w+|ParseTensor", user.op):
                    reason = (
                        f"{feed.name} holds the bytes of a file ({user.op})"
                    )
                    return Question(reason, {feed.name: "@FILE"})
            if self.leads_to_file_reader(feed):
                reason = f"{feed.name} leads to files that are decoded"
                return Question(
                    reason, self.feed_first_layers(feed, batch_size)
                )
        return feed_plans.question_of_shape(feed)


def _plan(
    nodes: Nodes, asked: ParsedRequest, entries: dict[str, GivenInput]
) -> list[Feed]:
    """A Feed for each of these placeholders."""
    planner = _Planner(nodes, asked)
    specs = [planner.spec(*entry) for entry in entries.items()]
    batch_size = asked.batch_size or feed_plans.implied_batch_size(specs)
    feeds = [planner.feed(spec, batch_size) for spec in specs]
    if asked.must_be_runnable:
        feed_plans.ask(planner.question(feed, batch_size) for feed in feeds)

    lengths = [f.shape[1] for f in feeds if f.shape and len(f.shape) > 1]
    sequence_length = min(lengths, default=1)
    for feed in feeds:
        if feed.draw is None:
            values = to_suit_its_use(nodes, planner.users, feed)
            feed.note, feed.draw = values or feed_plans.plain_values(
                feed, asked.purpose, sequence_length
            )
    return feeds


class Cut(NamedTuple):
    """The part of a graph between its inputs and its outputs."""

    nodes: Nodes
    fetches: list[str]
    feeds: list[Feed]
    warnings: list[str]


def cut(
    flat: FlatGraph,
    signature: Signature,
    fetches: list[str],
    given: dict[str, GivenInput],
    asked: ParsedRequest,
) -> Cut:
    nodes = dict(flat.nodes)
    keys: dict[str, str] = {}  # the signature's name for a tensor
    for key in sorted(signature.inputs):
        keys.setdefault(endpoints.resolve(key, signature.inputs, flat), key)
    named = [*keys, *given]
    if asked.run_meta is None:
        named += training_switches(nodes)
    tensors = endpoints.find_inputs(nodes, fetches, named)

    given_shapes = {tensor: entry.shape for tensor, entry in given.items()}
    placeholders = endpoints.cut_at(
        nodes, tensors, signature.shapes, given_shapes
    )
    fetches = [placeholders.get(tensor, tensor) for tensor in fetches]
    nodes = walk.prune(nodes, fetches)
    walk.check_edges(nodes)

    entries = {
        placeholders[t]: given.get(t) or GivenInput(keys.get(t, t))
        for t in tensors
    }
    feeds = _plan(nodes, asked, entries)
    warnings = []
    if unused := [given[t].name for t in given if t not in placeholders]:
        warnings.append(f"The outputs do not depend on {name_a_few(unused)}.")
    warnings += feed_plans.unused_batch_size(asked, feeds)
    return Cut(nodes, fetches, feeds, warnings)
