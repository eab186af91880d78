"""Read files as people have them, and write without harming any.

A path with a scheme (file://, gs://, ...) goes through tf.io.gfile.
"""

import codecs
import os
import re
import tempfile
from collections.abc import Iterable
from typing import Any, BinaryIO, cast

from tfgauge.base import tf_logs as quiet
from tfgauge.base.errors import UserError, gist


def has_scheme(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+://", path) is not None


def tidy(path: str) -> str:
    """Expand ~ and drop a trailing slash."""
    path = os.path.expanduser(path)
    return path if path.endswith("://") else path.rstrip("/") or path


def _gfile(function: str, *args: str) -> Any:
    quiet.import_tensorflow()
    import tensorflow as tf

    try:
        return getattr(tf.io.gfile, function)(*args)
    except tf.errors.OpError as error:
        raise UserError(f"{args[0]}: {gist(error)}.") from None


def is_dir(path: str) -> bool:
    return _gfile("isdir", path) if has_scheme(path) else os.path.isdir(path)


def is_file(path: str) -> bool:
    if has_scheme(path):
        return _gfile("exists", path) and not is_dir(path)
    return os.path.isfile(path)


def size(path: str) -> int:
    if has_scheme(path):
        return int(_gfile("stat", path).length)
    return os.path.getsize(path)


def list_dir(folder: str) -> list[str]:
    """The paths in a folder, sorted; none if there is no such folder."""
    if not is_dir(folder or "."):
        return []
    remote = has_scheme(folder)
    names = _gfile("listdir", folder) if remote else os.listdir(folder or ".")
    return sorted(os.path.join(folder, name.rstrip("/")) for name in names)


def open_binary(path: str) -> BinaryIO:
    if not is_file(path):
        raise UserError(f"{path}: no such file.")
    if has_scheme(path):
        return cast(BinaryIO, _gfile("GFile", path, "rb"))
    return open(path, "rb")


def read(path: str, count: int = -1, start: int = 0) -> bytes:
    with open_binary(path) as file:
        if start:
            file.seek(start)
        return file.read(count)


def decode(data: bytes) -> str:
    """Text in UTF-8 or UTF-16, with or without a mark, as plain lines."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    return re.sub(r"\r\n?", "\n", data.decode(encoding, "replace"))


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """Refuse, before the work, outputs that can't or mustn't be written."""
    inputs = [tidy(path.removeprefix("file://")) for path in inputs]
    inputs = [path for path in inputs if os.path.isfile(path)]
    taken = set()
    for path in outputs:
        if not path or path == "-":
            continue
        real = os.path.realpath(tidy(path))
        if has_scheme(path) or os.path.isdir(real):
            raise UserError(f"Cannot write {path}: name a local file.")
        if not os.path.isdir(os.path.dirname(real)):
            raise UserError(f"Cannot write {path}: its folder does not exist.")
        if os.path.exists(real) and any(
            os.path.samefile(real, other) for other in inputs
        ):
            raise UserError(
                f"{path} is an input of this command and will not be "
                "overwritten. Name another file."
            )
        if real in taken:
            raise UserError(f"{path} is named for two different outputs.")
        taken.add(real)


def write(path: str, content: str | bytes) -> None:
    """Write a file whole or not at all."""
    if isinstance(content, str):
        content = content.encode("utf-8", "backslashreplace")
    path = tidy(path)
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device
        with open(path, "wb") as stream:
            stream.write(content)
        return
    real = os.path.realpath(path)
    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(real)) as folder:
            with open(os.path.join(folder, "part"), "wb") as part:
                part.write(content)
            os.replace(part.name, real)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
