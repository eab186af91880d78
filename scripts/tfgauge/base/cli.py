"""What makes a script a command: parsing its flags, and its exit status."""

import contextlib
import gc
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence

from absl import flags

from tfgauge import __version__
from tfgauge.base import (
    console,
    files,
    flag_syntax,
    outputs,
    processes,
    tf_logs,
)
from tfgauge.base.errors import UserError, first_line

Command = Callable[[list[str]], int]  # takes the paths, returns the status

DONE = 0
CHECK_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130

_HELP_FLAGS = {"-h", "-help", "--help", "--helpfull"}


def _parse_flags(
    defined: flags.FlagValues, words: list[str], most_paths: float
) -> list[str]:
    """Set the flags from these words, and return the paths among them."""
    defined.unparse_flags()  # main() may have been called before
    words = flag_syntax.to_absl(defined, words, most_paths)
    _, *paths = defined(["program", *words])
    for name, value in defined.flag_values_dict().items():
        if isinstance(value, float) and not math.isfinite(value):
            raise UserError(f"--{name} must be a finite number.")
    return [files.tidy(path) for path in paths]


def _execute(
    command: Command,
    defined: flags.FlagValues,
    docstring: str,
    argv: Sequence[str],
    most_paths: float,
) -> int:
    words = flag_syntax.with_flagfiles(argv)
    if _HELP_FLAGS.intersection(words):
        console.say(flag_syntax.help_text(defined, docstring))
        return DONE
    if "--version" in words:
        console.say(f"tfgauge {__version__}")
        return DONE
    paths = _parse_flags(defined, words, most_paths)
    outputs.check_flags(defined)
    return command(paths)


def _unexpected(error: Exception, defined: flags.FlagValues) -> str:
    """The message for an error that no check foresaw."""
    message = (
        f"Unexpected {type(error).__name__}: {first_line(error)}.\n"
        "The input may be damaged."
    )
    if "tf_logs" not in defined:
        return message
    if defined["tf_logs"].value:
        traceback.print_exception(error)
        return message
    return f"{message} --tf_logs shows where it failed."


def message_of(error: Exception, defined: flags.FlagValues) -> str:
    if isinstance(error, UserError | flags.Error | OSError | MemoryError):
        return str(error) or "Out of memory."
    return _unexpected(error, defined)


def _status_of(work: Callable[[], int], defined: flags.FlagValues) -> int:
    """No error may end as Python's status 1, which means a failed check."""
    try:
        return work()
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        message = message_of(error, defined)
    console.error(message)  # only now is the failed work's memory free again
    return BAD_INPUT


@contextlib.contextmanager
def _settings_restored() -> Iterator[None]:
    """For a calling program: put its environment and its logging back."""
    environment = dict(os.environ)
    try:
        with tf_logs.restored():
            yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


def run(
    command: Command,
    defined: flags.FlagValues,
    docstring: str,
    argv: Sequence[str] | None,
    guard: bool = False,
    most_paths: float = 1,
) -> int:
    """Parse the flags, call command(paths), and return the exit status.

    With no argv this is the process's own command line, and the process is
    set up for it. `guard` then turns an abort of native code into an error.
    """

    def work() -> int:
        words = sys.argv[1:] if argv is None else argv
        return _status_of(
            lambda: _execute(command, defined, docstring, words, most_paths),
            defined,
        )

    if argv is not None:
        with _settings_restored():
            return work()
    for stream in sys.stdout, sys.stderr:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # A large graph is millions of long-lived objects. With the default
    # thresholds, the garbage collector would take a third of the time.
    gc.set_threshold(100_000, 20, 100)
    return _status_of(lambda: processes.run_as_main(work, guard), defined)


def flags_given(defined: flags.FlagValues) -> list[str]:
    """Those that were set to something other than their default."""
    return [
        f"--{name}"
        for name in defined
        if defined[name].present
        and defined[name].value != defined[name].default
    ]
