"""Read files and list folders, and notice a file that is being written."""

import contextlib
import glob
import io
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, cast

from tfgauge.base import tf_logs
from tfgauge.base.errors import BeingWritten, NotRead, UserError, first_line

# Read files and list folders.
#
# A path with a scheme (file://, gs://, ...) goes through tf.io.gfile.

# macOS writes ._NAME beside each file, on a disk or in an archive of another
# system's.
_LITTER = re.compile(
    r"""\._.* | \.DS_Store | __MACOSX | \.Trash.* | \.ipynb_checkpoints | \.git
    | \$RECYCLE\.BIN | System\ Volume\ Information | lost\+found | @eaDir
    """,
    re.VERBOSE,
)


def has_scheme(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+://", path) is not None


def is_remote(path: str) -> bool:
    """Would reading this path use the network?"""
    return has_scheme(path) and not path.startswith(("file:", "ram:"))


def tidy(path: str) -> str:
    """Expand ~ and drop a trailing slash."""
    path = os.path.expanduser(path)
    is_root = path.endswith("://") or not path.strip("/")
    return path if is_root else path.rstrip("/")


@contextlib.contextmanager
def _gfile(path: str) -> Iterator[Any]:
    """tf.io.gfile, with its errors reported as bad input."""
    tf_logs.import_tensorflow()
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        raise UserError(f"{path}: {first_line(error)}.") from None


def is_dir(path: str) -> bool:
    if not has_scheme(path):
        return os.path.isdir(path)
    with _gfile(path) as gfile:
        return bool(gfile.isdir(path))


def is_file(path: str) -> bool:
    if not has_scheme(path):
        return os.path.isfile(path)
    with _gfile(path) as gfile:
        return bool(gfile.exists(path)) and not gfile.isdir(path)


def size(path: str) -> int:
    if not has_scheme(path):
        return os.path.getsize(path)
    with _gfile(path) as gfile:
        return int(gfile.stat(path).length)


def is_litter(path: str) -> bool:
    """Is it one of the files that systems leave among people's own?"""
    return _LITTER.fullmatch(os.path.basename(path)) is not None


def list_dir(folder: str) -> list[str]:
    """The paths in a folder, sorted and less any litter; none if there is no
    such folder."""
    return [path for path in _everything_in(folder) if not is_litter(path)]


def _everything_in(folder: str) -> list[str]:
    if not is_dir(folder or "."):
        return []
    if has_scheme(folder):
        with _gfile(folder) as gfile:
            names = gfile.listdir(folder)
    else:
        names = os.listdir(folder or ".")
    return sorted(os.path.join(folder, name.rstrip("/")) for name in names)


def all_under(folder: str) -> Iterator[str]:
    """The files in a folder and its subfolders. No link to a folder is
    followed."""
    for path in _everything_in(folder):
        if is_file(path):
            yield path
        elif not os.path.islink(path) and not is_litter(path):
            yield from all_under(path)


def open_binary(path: str) -> BinaryIO:
    if not is_file(path):
        raise UserError(f"{path}: no such file.")
    if not has_scheme(path):
        return open(path, "rb")
    with _gfile(path) as gfile:
        return cast(BinaryIO, gfile.GFile(path, "rb"))


def read(path: str, count: int = -1, start: int = 0) -> bytes:
    """`count` bytes from `start`; by default, the whole file."""
    with open_binary(path) as file:
        if start:
            file.seek(start)
        return file.read(count)


def decode(data: bytes) -> str:
    """Text in UTF-8 or UTF-16, with or without a BOM, with Unix newlines."""
    encoding = json.detect_encoding(data)
    return io.TextIOWrapper(io.BytesIO(data), encoding, "replace").read()


# Notice that a file is being written, without getting in its writer's way.
#
# No lock is taken: Keras empties a checkpoint before it asks for HDF5's lock,
# so a reader that holds one ends the training and loses the file.

Stamp = tuple[int, int, int] | None


def stamp(path: str) -> Stamp:
    """What any write changes. None for a file that is missing or remote."""
    try:
        status = os.stat(path.removeprefix("file://"))
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _open_for_writing(paths: Iterable[str]) -> list[str]:
    """Those that a process has open to write, as far as Linux shows."""
    by_real_path = {os.path.realpath(path): path for path in paths}
    found = []
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            path = by_real_path.get(os.readlink(link))
            if path and os.lstat(link).st_mode & stat.S_IWUSR:
                found.append(path)
    return found


class Watch:
    """A `with` block around reading these files, which may be used many times.
    If one has changed since the watch was made, it ends in BeingWritten,
    whether the reading went well or not."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._stamps: dict[str, Stamp] = {}
        self.add(paths)

    def add(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._stamps.setdefault(path, stamp(path))

    def check(self, seems_damaged: bool = False) -> None:
        """A writer may pause for long, and its file then looks cut off."""
        busy = _open_for_writing(self._stamps) if seems_damaged else []
        busy += [p for p, before in self._stamps.items() if stamp(p) != before]
        if busy:
            raise BeingWritten(
                f"{busy[0]} is being written.", "Try again when it is complete."
            ) from None

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is None or isinstance(error, Exception):  # not Ctrl-C
            has_failed = error is not None and not isinstance(error, NotRead)
            self.check(seems_damaged=has_failed)
