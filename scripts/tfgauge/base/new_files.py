"""Make large new files that appear whole or not at all, and replace none.

Where the system can, they have no name until they are done, so that nothing is
left even if the process is killed. Elsewhere they wait in a hidden folder.
"""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator

from tfgauge.base import processes
from tfgauge.base.errors import UserError

_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK)


def _nameless(paths: list[str], stack: contextlib.ExitStack) -> str:
    """A temporary folder of links to files that are on the paths' own disk."""
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    for path in paths:
        parent = os.path.dirname(path) or "."
        descriptor = os.open(parent, os.O_TMPFILE | os.O_RDWR, 0o666)
        stack.callback(os.close, descriptor)
        link = os.path.join(folder, os.path.basename(path))
        os.symlink(f"/proc/{os.getpid()}/fd/{descriptor}", link)
        os.stat(link)  # which fails where there is no /proc
    return folder


def _hidden(paths: list[str], stack: contextlib.ExitStack) -> str:
    parent = os.path.dirname(os.path.abspath(paths[0]))
    folder = tempfile.TemporaryDirectory(prefix=".tfgauge-", dir=parent)
    processes.remove_at_the_end(folder.name)
    return stack.enter_context(folder)


def _give_name(staged: str, path: str) -> None:
    """A link, unlike a rename, fails if the name has been taken meanwhile."""
    with open(staged, "rb") as file:
        os.fsync(file.fileno())
        try:
            # With a descriptor, Python has the system follow the symbolic link.
            os.link(os.path.abspath(staged), path, src_dir_fd=file.fileno())
        except OSError as error:
            if error.errno not in _NO_LINKS or os.path.lexists(path):
                raise
            if os.path.islink(staged):
                raise
            os.rename(staged, path)


@contextlib.contextmanager
def all_or_none(paths: list[str]) -> Iterator[str]:
    """Gives a folder in which to write files of the same names as these paths,
    which are all in one folder. They are put in place in this order."""
    with contextlib.ExitStack() as stack:
        try:
            folder = _nameless(paths, stack)
        except (OSError, AttributeError):
            folder = _hidden(paths, stack)
        yield folder
        named = []
        try:
            for path in paths:
                _give_name(os.path.join(folder, os.path.basename(path)), path)
                named.append(path)
        except BaseException as error:
            for path in named:
                os.remove(path)
            if isinstance(error, FileExistsError):
                raise UserError(
                    f"{error.filename2} exists, and will not be overwritten."
                ) from None
            raise
