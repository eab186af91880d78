"""Cut a graph at its inputs, and say what its use of each one implies."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tfgauge.base import data_types
from tfgauge.base.data_types import dtype_name
from tfgauge.base.errors import name_a_few
from tfgauge.base.reach import reach
from tfgauge.base.shapes import (
    FREE,
    Shape,
)
from tfgauge.core import feed_plans
from tfgauge.core.backend import Signature
from tfgauge.core.feed_plans import Feed, InputSpec, Question, always
from tfgauge.core.given_inputs import GivenInput
from tfgauge.core.request import ParsedRequest
from tfgauge.graph import batches, endpoints, inputs, made_up_values
from tfgauge.graph.made_up_values import inference_setting
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.inline import FlatGraph
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Node, Nodes, declared_dtype, declared_shape
from tfgauge.graphdef.op_types import op_def
from tfgauge.graphdef.walk import Use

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
        return walk.final_uses(self.users, name, made_up_values.MOVES)

    def is_one_sample(self, tensor: str, shape: Shape) -> bool:
        """Is its first dimension no batch? If that alone is free, it is what
        --batch_size varies, whatever the graph makes of it."""
        if not shape or (shape[0] == FREE and FREE not in shape[1:]):
            return False
        name = node_of(tensor)
        return batches.is_one_sample(self.nodes, self.users, name, len(shape))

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
            or declared_dtype(node) in (data_types.BOOL, data_types.STRING)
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
                setting = made_up_values.training_setting(setting)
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
        def users_of(name: str) -> list[str]:
            return [use.node.name for use in self.users.get(name, [])]

        later = reach([feed.node], users_of)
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
            shape = inputs.stated_shape(self.nodes, tensor)
            has_batch = not self.is_one_sample(tensor, shape)
            answer[tensor] = feed_plans.template(
                shape, batch_size if has_batch else None
            )
        return answer or {"A_LATER_TENSOR": "SHAPE"}

    def question(self, feed: Feed, batch_size: int) -> Question | None:
        if feed.dtype in (
            data_types.UNKNOWN,
            data_types.RESOURCE,
            data_types.VARIANT,
        ):
            reason = f"{feed.name} can't be made up"
            return Question(reason, self.feed_first_layers(feed, batch_size))
        if feed.dtype == data_types.STRING and not feed.fixed:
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
            values = made_up_values.to_suit_its_use(nodes, planner.users, feed)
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
        named += made_up_values.training_switches(nodes)
    tensors = inputs.find_inputs(nodes, fetches, named)

    given_shapes = {tensor: entry.shape for tensor, entry in given.items()}
    placeholders = inputs.cut_at(nodes, tensors, signature.shapes, given_shapes)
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
