"""Make large new files that appear whole or not at all, and replace none.

Until they are done they wait in a hidden folder, on their own disk.
"""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator

from tfgauge.base import processes
from tfgauge.base.errors import UserError

_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK)


def _give_name(staged: str, path: str) -> None:
    """A link, unlike a rename, fails if the name has been taken meanwhile."""
    with open(staged, "rb") as file:
        os.fsync(file.fileno())
    try:
        os.link(staged, path)
    except OSError as error:
        if error.errno not in _NO_LINKS or os.path.lexists(path):
            raise
        os.rename(staged, path)


@contextlib.contextmanager
def all_or_none(paths: list[str]) -> Iterator[str]:
    """Gives a folder in which to write files of the same names as these paths,
    which are all in one folder. They are put in place in this order."""
    parent = os.path.dirname(os.path.abspath(paths[0]))
    with tempfile.TemporaryDirectory(prefix=".tfgauge-", dir=parent) as folder:
        processes.remove_at_the_end(folder)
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
