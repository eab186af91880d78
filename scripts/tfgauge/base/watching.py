"""Notice that a file is being written, without getting in its writer's way.

No lock is taken: Keras empties a checkpoint before it asks for HDF5's lock, so
a reader that holds one ends the training and loses the file.
"""

import contextlib
import glob
import os
import stat
from collections.abc import Iterable

from tfgauge.base.errors import BeingWritten, NotRead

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
