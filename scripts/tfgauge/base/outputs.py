"""Write the files that flags ask for, and destroy nothing.

`--json run/*.keras` names a model as the output. So a file that exists is
replaced only if it is empty, or of the Kind that is to be written.
"""

import contextlib
import dataclasses
import errno
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from absl import flags

from tfgauge.base import files, processes
from tfgauge.base.errors import UserError

Content = str | bytes | Iterator[str]

_START_BYTES = 2**12
# These name a stream of this process, even if the shell made that a file.
_OWN_STREAM = re.compile(r"/dev/std(out|err)|/(?:dev|proc/self)/fd/(\d+)")
_DESCRIPTORS = {"out": 1, "err": 2}


@dataclasses.dataclass(frozen=True)
class Kind:
    name: str  # as it stands in a sentence
    describes: Callable[[str], bool]  # the file at this path


def _json_value(path: str, key: str) -> object:
    """What a file's outermost JSON object has under this key, or None. Inner
    objects are not kept, since a result may have hundreds of thousands."""
    start = files.decode(files.read(path, _START_BYTES))
    if not start.lstrip().startswith("{"):
        return None
    try:
        return json.loads(
            files.read(path), object_hook=lambda each: each.get(key)
        )
    except (ValueError, RecursionError):
        return None


def _json_of(*tools: str) -> Callable[[str], bool]:
    return lambda path: _json_value(path, "tool") in tools


def _starting(pattern: bytes) -> Callable[[str], bool]:
    def matches(path: str) -> bool:
        start = files.read(path, _START_BYTES)
        return re.match(pattern, start, re.DOTALL) is not None

    return matches


RESULT = Kind(
    "a result of tfgauge",
    _json_of(
        "model_prof",
        "checkpoint_sizes",
        "cost_analysis",
        "thread_bench",
        "compare_runs",
    ),
)
# Other results are what compare_runs reads, so it replaces none of them.
COMPARISON = Kind("a result of compare_runs", _json_of("compare_runs"))
DEVICE = Kind("a device file", _json_of("device"))
TIMELINE = Kind(
    "a Chrome trace", lambda path: _json_value(path, "traceEvents") is not None
)
VIEWS = Kind("a dump of views", _starting(rb"node name( \| |\r?\n)"))
PAGE = Kind(
    "a page of html_report",
    _starting(rb"<!doctype html>.*<title>[^<]* - tfgauge</title>"),
)
# Three times over, field 1 and its length: the step's statistics, a device's,
# and that device's name.
RECORDED_RUN = Kind(
    "a recorded run", _starting(rb"(\x0a[\x80-\xff]*[\x00-\x7f]){3}/")
)


def _is_stream(path: str) -> bool:
    """A pipe or a device, which holds nothing that could be lost."""
    if _OWN_STREAM.fullmatch(path):
        return True
    is_plain = os.path.isfile(path) or os.path.isdir(path)
    return os.path.exists(path) and not is_plain


def check_new(path: str) -> None:
    """Refuse a path at which no file can be made."""
    real = os.path.realpath(files.tidy(path))
    folder = os.path.dirname(real)
    if files.has_scheme(path) or os.path.isdir(real):
        raise UserError(f"Cannot write {path}: name a local file.")
    if not os.path.isdir(folder):
        raise UserError(f"Cannot write {path}: its folder does not exist.")
    if not os.access(folder, os.W_OK):
        raise UserError(f"Cannot write {path}: its folder is read-only.")


def check(path: str, kind: Kind) -> None:
    """Refuse a path that cannot or must not be written. "-" is stdout."""
    if path == "-" or _is_stream(files.tidy(path)):
        return
    check_new(path)
    real = os.path.realpath(files.tidy(path))
    if not os.path.exists(real):
        return
    if os.path.getsize(real) and not kind.describes(real):
        raise UserError(
            f"{path} is not {kind.name}, and will not be overwritten.",
            "If it is an input, the flag before it needs a file to write.",
        )
    # The system lets root write to anything, so the mode is looked at too.
    has_write_bit = os.stat(real).st_mode & stat.S_IWUSR
    if not has_write_bit or not os.access(real, os.W_OK):
        raise UserError(f"{path} is read-only, and will not be overwritten.")


def check_apart(paths: Iterable[str | None]) -> None:
    """Refuse two outputs that are one file. None is one that was not asked
    for."""
    taken = set()
    for path in paths:
        if not path or path == "-":
            continue
        real = os.path.realpath(files.tidy(path))
        if real in taken:
            raise UserError(f"{path} is named for two different outputs.")
        taken.add(real)


class OutputFlag(flags.Flag):  # type: ignore[type-arg]
    """A flag that names a file to write. `read_by` is the flag, if there is
    one, that reads a file of the same kind."""

    def __init__(
        self,
        name: str,
        kind: Kind,
        help_text: str,
        default: str | None = None,
        read_by: str | None = None,
        **options: Any,
    ) -> None:
        parser: Any = flags.ArgumentParser()
        serializer: Any = flags.ArgumentSerializer()
        super().__init__(
            parser, serializer, name, default, help_text, **options
        )
        self.kind = kind
        self.read_by = read_by


def define(
    into: flags.FlagValues,
    name: str,
    kind: Kind,
    help_text: str,
    **options: Any,
) -> None:
    flags.DEFINE_flag(OutputFlag(name, kind, help_text, **options), into)


def _are_one_file(path: str, other: str) -> bool:
    try:
        local = other.removeprefix("file://")
        return os.path.samefile(files.tidy(path), files.tidy(local))
    except OSError:
        return False


def check_flags(given: flags.FlagValues) -> None:
    """Check every output that a command's flags name, before its work."""
    paths = []
    for name in given:
        flag = given[name]
        if not isinstance(flag, OutputFlag) or name != flag.name:
            continue
        if not flag.value:
            continue
        check(flag.value, flag.kind)
        source = given[flag.read_by].value if flag.read_by else None
        if source and _are_one_file(flag.value, source):
            raise UserError(
                f"{flag.value} is an input of this command and will not be "
                "overwritten. Name another file."
            )
        paths.append(flag.value)
    check_apart(paths)


def _as_bytes(content: Content) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
    elif isinstance(content, str):
        yield content.encode("utf-8", "backslashreplace")
    else:
        for piece in content:
            yield from _as_bytes(piece)


def _write_stream(path: str, content: Content) -> None:
    target: str | int = path
    if own := _OWN_STREAM.fullmatch(path):  # opening it anew would empty it
        target = os.dup(_DESCRIPTORS.get(own[1]) or int(own[2]))
    with open(target, "wb") as stream:
        stream.writelines(_as_bytes(content))


def write(path: str, kind: Kind, content: Content) -> None:
    """Write a file whole or not at all. A long text may come in pieces."""
    path = "/dev/stdout" if path == "-" else files.tidy(path)
    check(path, kind)  # again, since the work may have taken hours
    if _is_stream(path):
        _write_stream(path, content)
        return
    real = os.path.realpath(path)
    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(real)) as folder:
            with open(os.path.join(folder, "part"), "wb") as part:
                part.writelines(_as_bytes(content))
            if os.path.exists(real):
                shutil.copymode(real, part.name)
            os.replace(part.name, real)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


# Make large new files that appear whole or not at all, and replace none.
#
# Until they are done they wait in a hidden folder, on their own disk.

_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK)


def _give_name(staged: str, path: str) -> None:
    """A link, unlike a rename, fails if the name has been taken meanwhile."""
    if os.path.isdir(staged):  # a rename replaces no folder that holds anything
        os.rename(staged, path)
        return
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
