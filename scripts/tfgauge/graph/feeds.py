"""Settle each input of a job: its shape, and where its values come from."""

import math
import re
from collections.abc import Iterator

from tfgauge.base import data_types
from tfgauge.base.data_types import Array, dtype_name
from tfgauge.base.errors import UserError
from tfgauge.base.shapes import Shape, is_known, shapes_fit, show_shape
from tfgauge.graph import endpoints, made_up_values
from tfgauge.graph.job import Feed, Request
from tfgauge.graph.made_up_values import MOVES
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.nodes import Nodes, declared_shape, dtype_of
from tfgauge.graphdef.op_types import op_def
from tfgauge.graphdef.walk import Users

_FILE_READERS = re.compile(r"ReadFile|Decode(Png|\w*Jpeg|Image|Gif|Bmp|Wav)")


def parse_shape(text: str) -> tuple[int, ...]:
    """'1,224,3', '1x224x3', '[1, 224, 3]' or '(1,224,3)'; None or ? is free."""
    inner = re.sub(r"^[(\[](.*)[)\]]$", r"\1", text.strip()).strip(", ")
    words = re.split(r"\s*[,xX\u00d7]\s*|\s+", inner) if inner else []
    if not all(re.fullmatch(r"[0-9]{1,18}|None|\?|-1", word) for word in words):
        raise UserError(
            f"'{text}' is not a shape. Write -i NAME=1,224,224,3, or give "
            "values with --set NAME=VALUE or -i NAME=@FILE."
        )
    return tuple(int(word) if word.isdigit() else -1 for word in words)


def _sparse_part(nodes: Nodes, users: Users, name: str, node: str) -> str:
    """'indices' or 'dense_shape' if the input is that part of a sparse one."""
    if dtype_name(dtype_of(nodes, node)) != "int64":
        return ""
    roles = [name.rpartition("/")[2]]
    for user, index in walk.final_uses(users, node, op_types.ALIASES):
        definition = op_def(user.op)
        if definition and re.match(r"Sparse(?!Softmax|Segment|Apply)", user.op):
            roles += [
                arg.name for arg in definition.input_arg[index : index + 1]
            ]
    rank = len(declared_shape(nodes[node]) or ())
    if rank != 1 and any(role.endswith("indices") for role in roles):
        return "indices"
    if rank == 1 and any(role.endswith("shape") for role in roles):
        return "dense_shape"
    return ""


def _settle_shape(
    name: str, declared: Shape, given: Shape, batch: int, forced: bool
) -> tuple[int, ...] | None:
    """The given shape checked against the graph's, with the batch filled in."""
    if given is not None and declared is not None:
        if not shapes_fit(given, declared):
            wrong = "rank" if len(given) != len(declared) else "size"
            raise UserError(
                f"{name} has the shape {show_shape(declared)}, so "
                f"{show_shape(given)} is the wrong {wrong}. Pass "
                f"-i {_template(name, declared, batch)}."
            )
        given = tuple(map(max, given, declared))
    shape = declared if given is None else given
    free = not declared or declared[0] == -1
    if shape and (shape[0] == -1 or (forced and free)):
        shape = (batch, *shape[1:])
    if math.prod(map(abs, shape or ())) >= 2**60:
        raise UserError(
            f"{name} {show_shape(shape)} is larger than any tensor can be."
        )
    return shape


def _template(name: str, shape: Shape, batch: int) -> str:
    if shape is None:
        return f"{name}=SHAPE"
    sizes = [
        str(n) if n >= 0 else "N" if i else str(batch)
        for i, n in enumerate(shape)
    ]
    return f"{name}={','.join(sizes)}"


def switches(nodes: Nodes) -> list[str]:
    """The inputs whose default may be set for training."""
    names = [n.name for n in nodes.values() if n.op == "PlaceholderWithDefault"]
    users = walk.find_users(nodes) if names else {}
    setting = made_up_values.inference_setting
    return [n for n in names if setting(nodes, users, n, n) is not None]


def _usual_shape(nodes: Nodes, users: Users, feed: Feed) -> Shape:
    """The shape that an input of unknown rank has by its nature, if any."""
    takers = walk.final_uses(users, feed.node, MOVES)
    if any(user.op.startswith("ParseExample") for user, _ in takers):
        return (-1,)
    rate = re.search(r"(^|/)(lr|learning_rate)$", feed.name)
    single = (
        rate or feed.fixed or feed.dtype in (data_types.BOOL, data_types.STRING)
    )
    return () if single else None


def _first_layer_inputs(nodes: Nodes, users: Users, name: str) -> list[str]:
    """The tensors through which a node's data first enters a layer."""
    found = set()

    def step(source: str) -> Iterator[str]:
        for user, index in users.get(source, ()):
            if endpoints.LAYER.fullmatch(user.op):
                found.add(user.input[index])
            else:
                yield user.name

    walk.reach([name], step)
    return sorted(found)


def _question(
    nodes: Nodes, users: Users, feed: Feed, batch: int
) -> tuple[str, str] | None:
    """What only the user can say about an input, and the -i that says it."""
    handle = feed.dtype in (0, data_types.RESOURCE, data_types.VARIANT)
    later = set()
    if feed.dtype == data_types.STRING and not feed.fixed:
        for user, _ in walk.final_uses(users, feed.node, MOVES):
            if re.fullmatch(r"Decode\w+|ParseTensor", user.op):
                return (
                    f"{feed.name} holds the bytes of a file ({user.op})",
                    f"{feed.name}=@FILE",
                )
        later = walk.reach(
            [feed.node], lambda n: [u.name for u, _ in users.get(n, ())]
        )
    if handle or any(_FILE_READERS.fullmatch(nodes[n].op) for n in later):
        doors = [
            _template(t, endpoints.stated_shape(nodes, t), batch)
            for t in _first_layer_inputs(nodes, users, feed.node)
        ]
        what = (
            "can't be made up" if handle else "leads to files that are decoded"
        )
        return f"{feed.name} {what}", " ".join(
            doors[:4]
        ) or "A_LATER_TENSOR=SHAPE"
    if is_known(feed.shape):
        return None
    reason = f"{feed.name} has the shape {show_shape(feed.shape)}"
    return reason, _template(feed.name, feed.shape, batch)


def _plan_one(
    nodes: Nodes,
    users: Users,
    feed: Feed,
    value: Array,
    batch: int,
    request: Request,
) -> None:
    """Complete a Feed that so far holds only what the user gave."""
    if value is None and request.recorded is None:
        value = made_up_values.inference_setting(
            nodes, users, feed.name, feed.node
        )
        feed.note = (
            "" if value is None else f"{value}, as for inference".lower()
        )
    feed.fixed, given = value is not None, feed.shape
    exact = getattr(value, "ndim", 0) > 0
    if exact and not shapes_fit(given, value.shape):
        raise UserError(
            f"The values of {feed.name} lack the shape given with -i."
        )
    given = value.shape if exact else given
    declared = declared_shape(nodes[feed.node])
    part = (
        "" if feed.fixed else _sparse_part(nodes, users, feed.name, feed.node)
    )
    if declared is None and given is None:
        declared = _usual_shape(nodes, users, feed)
    elif part and declared and given is None and declared[-1] < 0:
        declared = (*declared[:-1], 2)  # a matrix, unless the graph says
    forced = bool(request.batch_size) and not exact
    shape = feed.shape = _settle_shape(
        feed.name, declared, given, batch, forced
    )
    feed.batched = bool(shape) and not exact and (declared or (-1,))[0] < 0
    if part and shape:
        value, feed.note = [batch] + [1] * (shape[0] - 1), "one entry a row"
        if part == "indices":
            value = [[row] + [0] * (shape[-1] - 1) for row in range(shape[0])]
    feed.make = made_up_values.filled(feed, lambda rng: value)


def plan(
    nodes: Nodes,
    names: dict[str, str],
    shapes: dict[str, Shape],
    values: dict[str, tuple[str, Array]],
    request: Request,
) -> list[Feed]:
    """A Feed for each input. The dicts go by its placeholder, and hold its
    name, the shape that the user gave, and the values with their source."""
    users, feeds = walk.find_users(nodes), []
    stated = shapes | {n: a.shape for n, (_, a) in values.items() if a.ndim}
    firsts = [
        s[0]
        for n, s in stated.items()
        if s
        and shapes_fit(s, declared_shape(nodes[n]))
        and (declared_shape(nodes[n]) or (-1,))[0] < 0
    ]
    batch = request.batch_size or next((n for n in firsts if n > 0), 1)
    for node, name in names.items():
        note, value = values.get(node, ("", None))
        dtype = dtype_of(nodes, node)
        feeds.append(Feed(name, node, dtype, shapes.get(node), note))
        _plan_one(nodes, users, feeds[-1], value, batch, request)
    questions = dict(
        q for feed in feeds if (q := _question(nodes, users, feed, batch))
    )
    if questions and not request.whole_graph and request.recorded is None:
        raise UserError(
            f"Only you can supply this: {'; '.join(questions)}.\n"
            f"Pass -i {' '.join(questions.values())}"
        )
    steps = min(
        (f.shape[1] for f in feeds if f.shape and f.shape[1:]), default=1
    )
    for feed in feeds:
        if not feed.note:
            feed.note, draw = made_up_values.made_up(
                nodes, users, feed, request.ones, steps
            )
            feed.make = made_up_values.filled(feed, draw)
    return feeds
