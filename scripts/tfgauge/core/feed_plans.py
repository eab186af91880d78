"""Each input of a job: what the user says of it, its shape and its values."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tfgauge.base import files, machine, tensor_types
from tfgauge.base.errors import (
    UserError,
    assignments,
    first_line,
    how_many,
    joined,
    name_a_few,
    worded,
)
from tfgauge.base.tables import show_size
from tfgauge.base.tensor_types import (
    FREE,
    Array,
    Shape,
    array_dtype,
    dtype_name,
    dtype_width,
    element_count,
    is_float_or_complex,
    is_known,
    shapes_fit,
    show_shape,
)
from tfgauge.core.request import Example, ParsedRequest, Purpose

if TYPE_CHECKING:
    from numpy.random import Generator

# What the user says about inputs: shapes, values, and files of values.

# Gives the tensor that a name means, and its dtype.
FindInput = Callable[[str], tuple[str, int]]


@dataclasses.dataclass
class GivenInput:
    name: str  # as the user or the signature spells it
    shape: Shape = None
    value: Array | None = None
    source: str = ""  # of the value, for the report

    @property
    def is_exact(self) -> bool:
        """Is it an array, whose shape --batch_size can't change?"""
        return self.value is not None and self.value.ndim > 0

    def stated_shape(self) -> Shape:
        """That of its values, or else the one given with -i, if any."""
        if self.value is None or not self.is_exact:
            return self.shape
        if not shapes_fit(self.shape, self.value.shape):
            raise UserError(
                f"The values of {self.name} lack the shape given with -i."
            )
        return tuple(self.value.shape)


def parse_shape(text: str) -> tuple[int, ...]:
    """'1,224,3', '1x224x3', '[1, 224, 3]' or '(1,224,3)'; None or ? is free."""
    inner = re.sub(r"^[(\[](.*)[)\]]$", r"\1", text.strip()).strip(", ")
    words = re.split(r"\s*[,xX\u00d7]\s*|\s+", inner) if inner else []
    if not all(re.fullmatch(r"[0-9]{1,18}|None|\?|-1", word) for word in words):
        raise UserError(
            f"'{text}' is not a shape. Write -i NAME=1,224,224,3, or give "
            "values with --set NAME=VALUE or -i NAME=@FILE."
        )
    return tuple(int(word) if word.isdigit() else FREE for word in words)


def _cast(value: object, dtype: int) -> Array | None:
    """The value in this dtype; None if that would do more than round it."""
    import numpy as np

    given = np.asarray(value)
    if dtype == tensor_types.STRING:
        return given.astype(object) if given.dtype.kind in "SUO" else None
    if given.dtype.kind in "SUO":
        return None
    with np.errstate(all="ignore"):
        array: Array = given.astype(tensor_types.array_dtype(dtype))
    if is_float_or_complex(dtype) or (array == given).all():
        return array
    return None


def _convert(name: str, value: object, dtype: int) -> Array:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if (array := _cast(value, dtype)) is not None:
            return array
    raise UserError(f"{name} takes {dtype_name(dtype)} values, and got others.")


def parse_value(name: str, text: str, dtype: int) -> Array:
    """'false', '0.5' or '[3,4]'; for a string input, any text."""
    if dtype == tensor_types.STRING and not text.startswith("["):
        return _convert(name, text.encode("utf-8", "surrogateescape"), dtype)
    if dtype != tensor_types.STRING:
        text = re.sub(r"(?i)true|false", lambda word: word[0].title(), text)
    try:
        return _convert(name, ast.literal_eval(text.strip()), dtype)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        raise UserError(
            f"--set {name}={text}: {name} takes {dtype_name(dtype)} values, "
            "written as false, 0.5 or [3,4]."
        ) from None


def read_value(name: str, path: str, dtype: int) -> Array:
    """A .npy array, or for a string input the bytes of any file."""
    import numpy as np

    data = files.read(files.tidy(path))
    if dtype == tensor_types.STRING and not data.startswith(b"\x93NUMPY"):
        return np.array(data, object)
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except ValueError as error:
        raise UserError(
            f"{path} is not a plain .npy array (pickles are never opened): "
            f"{first_line(error)}."
        ) from None
    return _convert(name, array, dtype)


def with_names(
    examples: Sequence[Example],
    names: list[str],
    put_in_order: Callable[[list[str]], list[str]] = list,
) -> Sequence[Example]:
    """Give positional examples the names of the model's inputs."""
    if all(example.is_named for example in examples):
        return examples
    if len(examples) != len(names):
        raise UserError(
            f"inputs has {how_many(len(examples), 'item')}, and the model has "
            f"{len(names)}: {name_a_few(names, 8) or 'none'}. A dictionary "
            "gives some of them by name."
        )
    return [
        dataclasses.replace(example, name=name)
        for example, name in zip(examples, put_in_order(names), strict=True)
    ]


def collect_given(
    feeds: Mapping[str, str],
    values: Mapping[str, str],
    examples: Sequence[Example],
    find: FindInput,
) -> dict[str, GivenInput]:
    """What -i and --set say, by tensor. Both come as text, by name.
    `examples` are what a Python caller says."""
    given: dict[str, GivenInput] = {}

    def entry_for(name: str) -> tuple[GivenInput, int]:
        tensor, dtype = find(name)
        entry = given.setdefault(tensor, GivenInput(name))
        entry.name = name.removesuffix(":0")
        return entry, dtype

    for name, text in feeds.items():
        entry, dtype = entry_for(name)
        if text.startswith("@"):
            entry.source = text.removeprefix("@")
            entry.value = read_value(name, entry.source, dtype)
        else:
            entry.shape = parse_shape(text)
    for name, text in values.items():
        entry, dtype = entry_for(name)
        entry.source = text or "empty"
        entry.value = parse_value(name, text, dtype)
    for example in examples:
        entry, dtype = entry_for(example.name)
        entry.shape = example.shape
        if example.value is not None:
            entry.source = "given"
            entry.value = _convert(example.name, example.value, dtype)
    return given


# Decide each input of a job: its shape, and where its values come from.
#
# A backend says what its model declares, as an InputSpec. The rest is the same
# for every format.

_MOST_ELEMENTS = 2**60

# Gives an input's values, or one value to fill it with.
Draw = Callable[["Generator"], object]


class Scale(NamedTuple):
    """How a quantized tensor's whole numbers stand for real ones."""

    step: float
    zero_point: int

    def to_real(self, stored: Array) -> Array:
        real: Array = (stored.astype("float32") - self.zero_point) * self.step
        return real

    def to_stored(self, real: Array, dtype: int) -> Array:
        import numpy as np

        limits = np.iinfo(array_dtype(dtype))
        steps = np.rint(np.nan_to_num(real) / self.step) + self.zero_point
        return np.asarray(steps.clip(limits.min, limits.max), limits.dtype)


@dataclasses.dataclass
class Feed:
    """One input of a job."""

    name: str  # as the user knows it
    node: str  # its placeholder in the job's graph
    dtype: int
    shape: Shape = None
    note: str = ""  # where its values come from, for the report
    draw: Draw | None = None
    fixed: bool = False  # they are meant, not made up: counts may rely on them
    batched: bool = False  # its first dimension follows --batch_size
    is_one_sample: bool = False  # the graph adds the batch axis to it
    is_training_switch: bool = False  # and it is set for training
    is_sampled: bool = False  # from the file of --samples
    scale: Scale | None = None  # if it is quantized

    @property
    def is_a_setting(self) -> bool:
        """Such as is_training or keep_prob, and so no part of a sample."""
        is_switch = self.dtype == tensor_types.BOOL
        is_text = self.dtype == tensor_types.STRING
        return self.shape == () and (self.fixed or is_switch) and not is_text

    def taking(self, values: Array) -> Array:
        """These values in its dtype. Real ones are quantized, if it is."""
        if self.scale and values.dtype.kind == "f":
            return self.scale.to_stored(values, self.dtype)
        return _convert(self.name, values, self.dtype)

    def make(self, rng: Generator | None = None) -> Array:
        """Its values. Those that are made up are drawn from `rng`."""
        import numpy as np

        array = np.zeros(self.shape or (), array_dtype(self.dtype))
        if self.draw:
            drawn = self.draw(rng or np.random.default_rng(0))
            array[...] = np.asarray(drawn, array.dtype)
        return array


def batch_size_of(feeds: list[Feed]) -> int:
    """The first dimension of the inputs, of a batched one if there is."""
    batched = [feed for feed in feeds if feed.batched]
    for feed in batched + feeds:
        if feed.is_one_sample:
            return 1
        if feed.shape:
            return feed.shape[0]
    return 1


def bytes_of(feeds: list[Feed]) -> int:
    return sum(tensor_types.byte_size(feed.dtype, feed.shape) for feed in feeds)


def advice_on(feeds: list[Feed]) -> str:
    """What to pass, where a model could not take these."""
    if not feeds:
        return worded(
            "Choose other outputs with {-o}, or feed a tensor with {-i}."
        )
    if sampled := [feed for feed in feeds if feed.is_sampled]:
        return f"It was fed the {sampled[0].note}. Do their values suit it?"
    fed = [f"{feed.name}={show_shape(feed.shape)}" for feed in feeds[:6]]
    return worded(
        "It was fed {names}. If it needs other sizes (a batch size "
        "can be built in), pass {--batch_size} or {-i NAME=SHAPE}; "
        "for real values, {--set NAME=VALUE or -i NAME=@FILE}.",
        names=" ".join(fed),
    )


# Shapes.


class InputSpec(NamedTuple):
    """An input as its model declares it, and what the user says of it."""

    node: str
    dtype: int
    declared: Shape
    given: GivenInput
    is_one_sample: bool = False  # the model adds the batch axis to it
    is_resizable: bool = False  # even in the sizes that the model fixes

    @property
    def has_free_batch(self) -> bool:
        is_free = not self.declared or self.declared[0] == FREE
        return is_free and not self.is_one_sample


def template(shape: Shape, batch_size: int | None) -> str:
    """A shape as -i takes it, with N for each size that is not known."""
    if shape is None:
        return "SHAPE"
    sizes = ["N" if size == FREE else str(size) for size in shape]
    if shape and shape[0] == FREE and batch_size:
        sizes[0] = str(batch_size)
    return ",".join(sizes)


def implied_batch_size(specs: Iterable[InputSpec]) -> int:
    """The first size that the user gave for a free batch axis, or 1."""
    for spec in specs:
        shape = spec.given.stated_shape()
        fits = spec.is_resizable or shapes_fit(shape, spec.declared)
        if shape and shape[0] > 0 and spec.has_free_batch and fits:
            return shape[0]
    return 1


def _merged_shape(spec: InputSpec, batch_size: int) -> Shape:
    """The user's shape, with what it leaves free taken from the model's."""
    given = spec.given.stated_shape()
    declared = spec.declared
    if given is None or declared is None:
        return declared if given is None else given
    has_its_rank = len(given) == len(declared)
    if not shapes_fit(given, declared) and not (
        has_its_rank and spec.is_resizable
    ):
        right = template(declared, None if spec.is_one_sample else batch_size)
        raise UserError(
            worded(
                "{name} has the shape {declared}, so {given} is the wrong "
                "{what}. Pass {right}.",
                name=spec.given.name,
                declared=show_shape(declared),
                given=show_shape(given),
                what="size" if has_its_rank else "rank",
                right=assignments("-i", {spec.given.name: right}),
            )
        )
    return tuple(
        own if size == FREE else size
        for size, own in zip(given, declared, strict=True)
    )


def shaped_feed(spec: InputSpec, batch_size: int, is_forced: bool) -> Feed:
    """A Feed with its shape, and with its values if the user gave them.

    A batch size that `is_forced` replaces the first size of a given shape.
    """
    given = spec.given
    shape = _merged_shape(spec, batch_size)
    feed = Feed(given.name, spec.node, spec.dtype, shape)
    feed.is_one_sample = spec.is_one_sample
    if shape and not given.is_exact and spec.has_free_batch:
        feed.batched = True
        if shape[0] == FREE or is_forced:
            feed.shape = (batch_size, *shape[1:])
    if abs(element_count(feed.shape)) >= _MOST_ELEMENTS:
        raise UserError(
            f"{feed.name} {show_shape(feed.shape)} is larger than any tensor "
            "can be."
        )
    if given.value is not None:
        feed.note = given.source
        feed.draw = always(given.value)
        feed.fixed = True
    return feed


class Question(NamedTuple):
    """What only the user can say about an input."""

    reason: str
    answer: dict[str, str]  # the -i that would say it


def question_of_shape(feed: Feed) -> Question | None:
    if is_known(feed.shape):
        return None
    reason = f"{feed.name} has the shape {show_shape(feed.shape)}"
    if feed.shape is None:
        reason = worded(
            "{name} has the shape ? (if it is a scalar, pass {value})",
            name=feed.name,
            value=assignments("--set", {feed.name: "VALUE"}),
        )
    return Question(reason, {feed.name: template(feed.shape, None)})


def ask(questions: Iterable[Question | None]) -> None:
    """Raise one error with all that is missing, if anything is."""
    reasons = []
    answers: dict[str, str] = {}
    for reason, answer in filter(None, questions):
        reasons.append(reason)
        answers |= answer
    if reasons:
        raise UserError(
            worded(
                "Only you can supply this: {why}.", why=joined("; ", reasons)
            ),
            worded("Pass {answers}", answers=assignments("-i", answers)),
        )


def unused_batch_size(asked: ParsedRequest, feeds: list[Feed]) -> list[str]:
    """A warning, if there is nothing for --batch_size to set."""
    if not asked.batch_size or any(feed.batched for feed in feeds):
        return []
    return [
        worded(
            "{--batch_size} has no effect: no input has a free first dimension."
        )
    ]


# Values.


class MadeUp(NamedTuple):
    note: str  # for the report
    draw: Draw


def always(value: object) -> Draw:
    """A Draw of a fixed value."""
    return lambda rng: value


def _whole_number(feed: Feed, sequence_length: int) -> int:
    if re.search(r"len(gth)?s?\b|length", feed.name, re.I):
        return sequence_length
    return 0 if feed.shape else 1


def plain_values(feed: Feed, purpose: Purpose, sequence_length: int) -> MadeUp:
    """Values that suit an input's dtype and name, if its use says no more."""
    if feed.dtype == tensor_types.STRING:
        return MadeUp("all '1'", always(b"1"))
    if feed.dtype == tensor_types.BOOL:
        is_mask = bool(feed.shape)  # and else a switch
        return MadeUp("all true" if is_mask else "all false", always(is_mask))
    is_real = is_float_or_complex(feed.dtype)
    if "mask" in feed.name.lower() or (is_real and purpose is Purpose.SERVING):
        return MadeUp("all 1", always(1))
    if is_real:
        return MadeUp("random", lambda rng: rng.random(feed.shape, "float32"))
    if dtype_name(feed.dtype) == "uint8":  # an image
        return MadeUp(
            "random", lambda rng: rng.integers(0, 256, feed.shape, "uint8")
        )
    value = _whole_number(feed, sequence_length)
    return MadeUp(f"all {value}", always(value))


def made_up_warning(feeds: list[Feed]) -> list[str]:
    """For a count that was taken from a run."""
    made_up = [feed.name for feed in feeds if not feed.fixed]
    if not made_up:
        return []
    return [
        worded(
            "The counts may depend on the made-up values of {names}. "
            "{--set or -i NAME=@FILE} gives real ones.",
            names=name_a_few(made_up, 3),
        )
    ]


_STRING_BYTES = 64  # what an element of a string input is taken to need


def check_room(feeds: list[Feed], weight_bytes: int) -> None:
    """Refuse a run that the free memory cannot hold."""
    fed = sum(
        (dtype_width(feed.dtype) or _STRING_BYTES) * element_count(feed.shape)
        for feed in feeds
    )
    free = machine.free_memory()
    if free is not None and 2 * fed + weight_bytes > free:
        raise UserError(
            worded(
                "The inputs ({fed}, and a copy) and weights ({held}) exceed "
                "the {free} of free memory. Pass a smaller {-i} shape or "
                "{--batch_size}, or {--static}.",
                fed=show_size(fed),
                held=show_size(weight_bytes),
                free=show_size(free),
            )
        )
