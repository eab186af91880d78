"""What makes a script a command: parsing its flags, and its exit status."""

import functools
import math
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Sequence

from absl import flags

from tfgauge import __version__
from tfgauge.base import console, files, flag_syntax
from tfgauge.base.console import printable
from tfgauge.base.errors import UserError

Command = Callable[[list[str]], int]  # takes the paths, returns the status

DONE = 0
CHECK_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130

_HELP_FLAGS = {"-h", "-help", "--help", "--helpfull"}


def _protect_flagfiles(argv: Sequence[str], defined: flags.FlagValues) -> None:
    """A flag file is an input too: no flag may name it as an output."""
    flagfiles = re.findall(r"-flagfile[=\0]([^\0]+)", "\0".join(argv))
    if not flagfiles:
        return
    for value in defined.flag_values_dict().values():
        if isinstance(value, str) and os.path.isfile(value):
            files.check_outputs([value], flagfiles)


def _parse_flags(defined: flags.FlagValues, words: list[str]) -> list[str]:
    """Set the flags from these words, and return the paths among them."""
    defined.unparse_flags()  # main() may have been called before
    _, *paths = defined(["program", *flag_syntax.to_absl(defined, words)])
    for name, value in defined.flag_values_dict().items():
        if isinstance(value, float) and not math.isfinite(value):
            raise UserError(f"--{name} must be a finite number.")
    return [files.tidy(path) for path in paths]


def _execute(
    command: Command,
    defined: flags.FlagValues,
    docstring: str,
    argv: Sequence[str],
) -> int:
    try:
        words = defined.read_flags_from_files(list(argv))
        if _HELP_FLAGS.intersection(words):
            console.say(flag_syntax.help_text(defined, docstring))
            return DONE
        if "--version" in words:
            console.say(f"tfgauge {__version__}")
            return DONE
        paths = _parse_flags(defined, words)
        _protect_flagfiles(argv, defined)
        status = command(paths)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    except (UserError, flags.Error, OSError, MemoryError) as error:
        message = printable(str(error) or "Out of memory.", keep="\n")
        print("error:", message, file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _wait_for(child: int) -> int:
    """The child's exit status; a message if a signal ended it."""
    try:
        _, wait_status = os.waitpid(child, 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    status = os.waitstatus_to_exitcode(wait_status)
    if status >= 0:
        return status
    cause = signal.Signals(-status).name
    print(
        f"error: TensorFlow's native code ended with {cause} on this input, "
        "which may be damaged or too large for memory.\n--tf_logs may say "
        "why. For a graph, try --static, smaller inputs or other outputs.",
        file=sys.stderr,
    )
    return BAD_INPUT


def _in_child_process(work: Callable[[], int]) -> int:
    """Do the work in a child, so that a native abort becomes a message."""
    import resource

    # Nothing is written to this pipe. A read of it ends when the parent does.
    read_end, write_end = os.pipe()
    child = os.fork()
    if child:
        return _wait_for(child)

    def end_with_parent() -> None:
        os.read(read_end, 1)
        os._exit(INTERRUPTED)

    os.close(write_end)
    threading.Thread(target=end_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return work()


def run(
    command: Command,
    defined: flags.FlagValues,
    docstring: str,
    argv: Sequence[str] | None,
    guard: bool = False,
) -> int:
    """Parse the flags, call command(paths), and return the exit status.

    With no argv this is the process's own command line, and the process is
    set up for it. `guard` then turns an abort of native code into an error.
    """
    if argv is not None:
        return _execute(command, defined, docstring, argv)
    for stream in sys.stdout, sys.stderr:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    work = functools.partial(
        _execute, command, defined, docstring, sys.argv[1:]
    )
    if guard and sys.platform == "linux":
        return _in_child_process(work)
    return work()
