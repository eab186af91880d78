"""What the user says about inputs: shapes, values, and files of values."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import io
import re
from collections.abc import Callable, Mapping, Sequence

from tfgauge.base import data_types, files
from tfgauge.base.data_types import Array, dtype_name, is_float_or_complex
from tfgauge.base.errors import UserError, first_line, name_a_few
from tfgauge.base.shapes import FREE, Shape, shapes_fit
from tfgauge.core.request import Example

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
    if dtype == data_types.STRING:
        return given.astype(object) if given.dtype.kind in "SUO" else None
    if given.dtype.kind in "SUO":
        return None
    with np.errstate(all="ignore"):
        array: Array = given.astype(data_types.array_dtype(dtype))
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


def read_value(name: str, path: str, dtype: int) -> Array:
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
            f"inputs has {len(examples)} item(s), and the model has "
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
