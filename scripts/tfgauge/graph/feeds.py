"""Decide each input of a job: its shape, and where its values come from."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tfgauge.base import data_types
from tfgauge.base.data_types import dtype_name
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.base.reach import reach
from tfgauge.base.shapes import (
    FREE,
    Shape,
    element_count,
    is_known,
    shapes_fit,
    show_shape,
)
from tfgauge.formats.model import Signature
from tfgauge.graph import batches, endpoints, inputs, made_up_values
from tfgauge.graph.given_inputs import GivenInput
from tfgauge.graph.job import Feed, Job, Request
from tfgauge.graph.made_up_values import always, inference_setting
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.inline import FlatGraph
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Nodes, declared_dtype, declared_shape
from tfgauge.graphdef.op_types import op_def
from tfgauge.graphdef.walk import Use

_FILE_READERS = re.compile(r"ReadFile|Decode(Png|\w*Jpeg|Image|Gif|Bmp|Wav)")
_MOST_ELEMENTS = 2**60


class _Question(NamedTuple):
    """What only the user can say about an input."""

    reason: str
    answer: str  # the -i that would say it


def _has_free_batch(declared: Shape) -> bool:
    return not declared or declared[0] == FREE


class _Planner:
    """Plans the feeds of a graph that has been cut at its inputs."""

    def __init__(
        self, nodes: Nodes, request: Request, given: dict[str, GivenInput]
    ) -> None:
        self.nodes = nodes
        self.users = walk.find_users(nodes)
        self.request = request
        self.placeholders: dict[str, str] = {}  # by the user's name for each
        self.batch_size = request.batch_size or self.implied_batch_size(given)

    def implied_batch_size(self, given: dict[str, GivenInput]) -> int:
        """The first size that the user gave for a free batch axis, or 1."""
        shapes = [(name, entry.shape) for name, entry in given.items()]
        for name, entry in given.items():
            if entry.value is not None:
                shapes.append((name, entry.value.shape))
        for name, shape in shapes:
            if not shape or shape[0] <= 0:
                continue
            declared = declared_shape(self.nodes[name])
            if not _has_free_batch(declared) or not shapes_fit(shape, declared):
                continue
            if not self.is_one_sample(name, declared or shape):
                return shape[0]
        return 1

    def uses(self, feed: Feed) -> list[Use]:
        return walk.final_uses(self.users, feed.node, made_up_values.MOVES)

    def is_one_sample(self, tensor: str, shape: Shape) -> bool:
        """Is its first dimension no batch? If that alone is free, it is what
        --batch_size varies, whatever the graph makes of it."""
        if not shape or (shape[0] == FREE and FREE not in shape[1:]):
            return False
        name = self.placeholders.get(tensor, node_of(tensor))
        return batches.is_one_sample(self.nodes, self.users, name, len(shape))

    def template(self, name: str, shape: Shape) -> str:
        """An input as -i takes it, with N for each size that is not known."""
        if shape is None:
            return f"{name}=SHAPE"
        sizes = ["N" if size == FREE else str(size) for size in shape]
        if shape and shape[0] == FREE and not self.is_one_sample(name, shape):
            sizes[0] = str(self.batch_size)
        return f"{name}={','.join(sizes)}"

    # Shapes.

    def sparse_part(self, feed: Feed) -> str:
        """'indices' or 'dense_shape' if it is that part of a sparse tensor."""
        if dtype_name(feed.dtype) != "int64":
            return ""
        names = [feed.name.rpartition("/")[2]]
        uses = walk.final_uses(self.users, feed.node, op_types.ALIASES)
        for user, position in uses:
            takes_sparse = re.match("Sparse(?!Softmax|Segment|Apply)", user.op)
            if takes_sparse and op_def(user.op):
                args = op_def(user.op).input_arg
                if position < len(args):
                    names.append(args[position].name)
        rank = len(declared_shape(self.nodes[feed.node]) or ())
        if rank != 1 and any(name.endswith("indices") for name in names):
            return "indices"
        if rank == 1 and any(name.endswith("shape") for name in names):
            return "dense_shape"
        return ""

    def assumed_shape(self, feed: Feed, is_sparse: bool) -> Shape:
        """An input's declared shape, or else the one that its use implies."""
        declared = declared_shape(self.nodes[feed.node])
        if is_sparse and declared and declared[-1] == FREE:
            return (*declared[:-1], 2)  # a matrix, unless the graph says
        if declared is not None:
            return declared
        user_ops = [use.node.op for use in self.uses(feed)]
        if any(op.startswith("ParseExample") for op in user_ops):
            return (FREE,)
        is_scalar = (
            feed.fixed
            or feed.dtype in (data_types.BOOL, data_types.STRING)
            or re.search(r"(^|/)(lr|learning_rate)$", feed.name)
        )
        return () if is_scalar else None

    def checked_shape(self, name: str, given: Shape, declared: Shape) -> Shape:
        """The user's shape, with what it leaves free taken from the graph's."""
        if given is None:
            return declared
        if declared is None:
            return given
        if not shapes_fit(given, declared):
            wrong = "rank" if len(given) != len(declared) else "size"
            raise UserError(
                f"{name} has the shape {show_shape(declared)}, so "
                f"{show_shape(given)} is the wrong {wrong}. Pass "
                f"-i {self.template(name, declared)}."
            )
        return tuple(
            own if size == FREE else size
            for size, own in zip(given, declared, strict=True)
        )

    def settle_shape(self, feed: Feed, given: GivenInput, sparse: bool) -> None:
        """Set feed.shape and feed.batched."""
        shape = given.shape
        is_exact = False  # an array's shape, which --batch_size can't change
        if given.value is not None and given.value.ndim:
            if not shapes_fit(shape, given.value.shape):
                raise UserError(
                    f"The values of {feed.name} lack the shape given with -i."
                )
            shape = given.value.shape
            is_exact = True
        declared = declared_shape(self.nodes[feed.node])
        if shape is None:
            declared = self.assumed_shape(feed, sparse)
        shape = self.checked_shape(feed.name, shape, declared)
        feed.is_one_sample = self.is_one_sample(feed.name, declared or shape)
        if shape and not is_exact and not feed.is_one_sample:
            feed.batched = _has_free_batch(declared)
            is_forced = feed.batched and self.request.batch_size
            if shape[0] == FREE or is_forced:
                shape = (self.batch_size, *shape[1:])
        if abs(element_count(shape)) >= _MOST_ELEMENTS:
            raise UserError(
                f"{feed.name} {show_shape(shape)} is larger than any tensor "
                "can be."
            )
        feed.shape = shape

    # Values.

    def sparse_values(self, part: str, shape: tuple[int, ...]) -> object:
        """That part of a sparse tensor whose rows each start with an entry."""
        if part == "indices":
            return [[row] + [0] * (shape[-1] - 1) for row in range(shape[0])]
        return [self.batch_size] + [1] * (shape[0] - 1)

    def start_feed(self, placeholder: str, given: GivenInput) -> Feed:
        """A Feed with its shape, and with its values unless they are free."""
        node = self.nodes[placeholder]
        feed = Feed(given.name, placeholder, declared_dtype(node))
        self.placeholders[feed.name] = placeholder
        if given.value is not None:
            feed.note = given.source
            feed.draw = always(given.value)
        elif self.request.recorded is None:
            setting = inference_setting(self.users, node, feed.name)
            if setting is not None and self.request.train:
                setting = made_up_values.training_setting(setting)
                feed.note = f"{setting}, as for training".lower()
                feed.draw = always(setting)
                feed.is_training_switch = True
            elif setting is not None:
                feed.note = f"{setting}, as for inference".lower()
                feed.draw = always(setting)
        feed.fixed = feed.draw is not None

        part = "" if feed.fixed else self.sparse_part(feed)
        self.settle_shape(feed, given, sparse=bool(part))
        if part and feed.shape:
            feed.note = "one entry a row"
            feed.draw = always(self.sparse_values(part, feed.shape))
        return feed

    # What can't be made up.

    def leads_to_file_reader(self, feed: Feed) -> bool:
        def users_of(name: str) -> list[str]:
            return [use.node.name for use in self.users.get(name, [])]

        later = reach([feed.node], users_of)
        return any(_FILE_READERS.fullmatch(self.nodes[n].op) for n in later)

    def feed_first_layers(self, feed: Feed) -> str:
        """The -i for the tensors by which its data first enters a layer."""
        tensors = set()

        def users_short_of_layers(name: str) -> Iterator[str]:
            for user, position in self.users.get(name, []):
                if op_types.LAYER.fullmatch(user.op):
                    tensors.add(user.input[position])
                else:
                    yield user.name

        reach([feed.node], users_short_of_layers)
        templates = [
            self.template(tensor, inputs.stated_shape(self.nodes, tensor))
            for tensor in sorted(tensors)[:4]
        ]
        return " ".join(templates) or "A_LATER_TENSOR=SHAPE"

    def question(self, feed: Feed) -> _Question | None:
        if feed.dtype in (
            data_types.UNKNOWN,
            data_types.RESOURCE,
            data_types.VARIANT,
        ):
            reason = f"{feed.name} can't be made up"
            return _Question(reason, self.feed_first_layers(feed))
        if feed.dtype == data_types.STRING and not feed.fixed:
            for user, _ in self.uses(feed):
                if re.fullmatch(r"Decode\w+|ParseTensor", user.op):
                    reason = (
                        f"{feed.name} holds the bytes of a file ({user.op})"
                    )
                    return _Question(reason, f"{feed.name}=@FILE")
            if self.leads_to_file_reader(feed):
                reason = f"{feed.name} leads to files that are decoded"
                return _Question(reason, self.feed_first_layers(feed))
        if feed.shape is None:
            reason = (
                f"{feed.name} has the shape ? (if it is a scalar, pass --set "
                f"{feed.name}=VALUE)"
            )
            return _Question(reason, self.template(feed.name, None))
        if not is_known(feed.shape):
            reason = f"{feed.name} has the shape {show_shape(feed.shape)}"
            return _Question(reason, self.template(feed.name, feed.shape))
        return None

    def ask_for_what_is_missing(self, feeds: list[Feed]) -> None:
        questions = [q for q in map(self.question, feeds) if q is not None]
        if questions:
            reasons = "; ".join(question.reason for question in questions)
            answers = " ".join(question.answer for question in questions)
            raise UserError(
                f"Only you can supply this: {reasons}.\nPass -i {answers}"
            )


def _plan(
    job: Job, names: dict[str, str], given: dict[str, GivenInput]
) -> list[Feed]:
    """A Feed for each input. Both dicts go by the name of its placeholder."""
    request = job.request
    planner = _Planner(job.nodes, request, given)
    feeds = []
    for placeholder, name in names.items():
        entry = given.get(placeholder, GivenInput(name))
        feeds.append(planner.start_feed(placeholder, entry))
    if request.must_be_runnable:
        planner.ask_for_what_is_missing(feeds)

    lengths = [f.shape[1] for f in feeds if f.shape and len(f.shape) > 1]
    sequence_length = min(lengths, default=1)
    for feed in feeds:
        if feed.draw is None:
            feed.note, feed.draw = made_up_values.make_up(
                job.nodes, planner.users, feed, request.ones, sequence_length
            )
    return feeds


def attach(
    job: Job,
    flat: FlatGraph,
    signature: Signature,
    given: dict[str, GivenInput],
) -> None:
    """Cut the graph at its inputs, and set job.nodes and job.feeds."""
    nodes = dict(flat.nodes)
    keys: dict[str, str] = {}  # the signature's name for a tensor
    for key in sorted(signature.inputs):
        keys.setdefault(endpoints.resolve(key, signature.inputs, flat), key)
    named = [*keys, *given]
    if job.request.recorded is None:
        named += made_up_values.training_switches(nodes)
    tensors = inputs.find_inputs(nodes, job.fetches, named)

    given_shapes = {tensor: entry.shape for tensor, entry in given.items()}
    placeholders = inputs.cut(nodes, tensors, signature.shapes, given_shapes)
    job.fetches = [placeholders.get(tensor, tensor) for tensor in job.fetches]
    job.nodes = walk.prune(nodes, job.fetches)
    walk.check_edges(job.nodes)

    used = {}
    unused = []
    for tensor, entry in given.items():
        if tensor in placeholders:
            used[placeholders[tensor]] = entry
        else:
            unused.append(entry.name)
    if unused:
        job.warnings.append(
            f"The outputs do not depend on {name_a_few(unused)}."
        )
    names = {placeholders[t]: keys.get(t, t) for t in tensors}
    job.feeds = _plan(job, names, used)
    if job.request.batch_size and not any(feed.batched for feed in job.feeds):
        job.warnings.append(
            "--batch_size has no effect: no input has a free first dimension."
        )
