"""Run a script as a command: its flags as people type them, and its status."""

import contextlib
import gc
import itertools
import math
import os
import re
import shlex
import sys
import textwrap
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from absl import flags

from tfgauge import __version__
from tfgauge.base import console, files, outputs, processes, tf_logs
from tfgauge.base.errors import UserError, did_you_mean, first_line

# Flags as people type them, rewritten as absl wants them.
#
# The tools that tfgauge replaces used argparse, so their commands have
# `--print-flops`, `-stats 1` and `-i a=1,3 b=1,5`.

_TRUTH_VALUES = {"true", "false", "1", "0"}
_PATH_FLAGS = ("--name=", "--meta=", "--input=")  # each in place of PATH
_FLAG = re.compile(r"--?[a-zA-Z]")


def _is_one_word(line: str) -> bool:
    """As in absl, a path or a --name=value may have spaces and no quotes."""
    _, *others = line.split()
    if re.match(r"--?[\w-]+=[^\"']", line):
        return not any(map(_FLAG.match, others)) and not _is_path(others[-1:])
    return _is_path([line])


def _is_path(words: list[str]) -> bool:
    """Of a file, or the prefix of a checkpoint's files."""
    return any(
        os.path.exists(path) or os.path.exists(path + ".index")
        for path in map(files.tidy, words)
    )


def _words_of_line(line: str) -> list[str]:
    """As a shell would split it, but with Windows's backslashes kept."""
    line = line.strip().removesuffix(" \\").rstrip()
    if not line or line.startswith(("#", "//")):
        return []
    if _is_one_word(bare := re.sub(r"\s+#.*", "", line)):
        return [bare]
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = ""
    return list(itertools.takewhile(lambda word: word[:1] != "#", lexer))


def with_flagfiles(
    words: Sequence[str], reading: Sequence[str] = ()
) -> list[str]:
    """The words, with each --flagfile replaced by those in its file."""
    rest = list(words)
    found = []
    while rest and rest[0] != "--":
        word = rest.pop(0)
        typed, equals, path = word.partition("=")
        if typed not in ("-flagfile", "--flagfile"):
            found.append(word)
            continue
        path = files.tidy(path if equals else _take_value(typed, rest))
        if path in reading:
            raise UserError(f"The flag file {path} includes itself.")
        with open(path, "rb") as file:  # which may be a pipe
            lines = files.decode(file.read()).splitlines()
        try:
            own = [word for line in lines for word in _words_of_line(line)]
        except ValueError as error:
            raise UserError(f"The flag file {path}: {error}.") from None
        found += with_flagfiles(own, [*reading, path])
    return found + rest


def define_alias(defined: flags.FlagValues, name: str, original: str) -> None:
    """Another name for a flag."""
    flags.DEFINE_alias(name, original, defined)
    defined[name].name = original  # to_absl() and the help go by this


def _unknown_flag(
    defined: flags.FlagValues, typed: str, name: str
) -> UserError:
    known = [f"--{flag}" for flag in defined if len(flag) > 1]
    hint = did_you_mean(f"--{name}", known) or " See --help."
    return UserError(f"There is no flag {typed}.{hint}")


def _take_value(typed: str, rest: list[str]) -> str:
    """Take a flag's value from the words that follow it."""
    if not rest or _FLAG.match(rest[0]):
        raise UserError(f"{typed} needs a value.")
    return rest.pop(0)


def _exists(word: str) -> bool:
    """A checkpoint's prefix does, though no file has that name, and so does
    FILE.py:NAME."""
    path = os.path.expanduser(re.sub(r"(?<=\.py):[\w.]+$", "", word))
    return any(
        os.path.exists(path + suffix) for suffix in ("", ".index", ".meta")
    )


def _is_a_path(word: str) -> bool:
    """Could it be the model's? MODULE:NAME could, but not a Python file."""
    if re.search(r"\w:[A-Za-z_][\w.]*$", word):
        return True
    return not word.endswith(".py") and ("://" in word or _exists(word))


def _is_another_value(word: str, first_value: str, have_path: bool) -> bool:
    """Is this word one more value of a list flag, or the model's path?"""
    if word.startswith("-"):
        return False
    takes_assignments = re.match(r"[^(]*=", first_value)
    if takes_assignments:
        folder = os.path.dirname(word)  # such as lr=0.1,bs=32
        is_in_a_run = "=" in folder and _exists(folder)
        return "=" in word and not _exists(word) and not is_in_a_run
    return have_path or not _is_a_path(word)


def _take_list(first_value: str, rest: list[str], have_path: bool) -> list[str]:
    """Take all the values of a list flag from the words that follow it."""
    values = [first_value]
    while rest:
        cut_by_the_shell = re.search(r"=[(\[].*,$", values[-1])  # x=[1, 2]
        if cut_by_the_shell:
            values[-1] += rest.pop(0)
        elif _is_another_value(rest[0], first_value, have_path):
            values.append(rest.pop(0))
        else:
            break
    return values


def _take_flag(
    defined: flags.FlagValues, word: str, rest: list[str], have_path: bool
) -> list[str]:
    """One flag, with its values taken from `rest`, as absl's words."""
    typed, equals, value = word.partition("=")
    name = typed.lstrip("-").replace("-", "_")
    if name not in defined:
        negated = re.sub("^no_?", "", name)
        if negated in defined and not equals:
            return [f"--no{negated}"]
        raise _unknown_flag(defined, typed, name)

    flag = defined[defined[name].name]  # the original, if this is an alias
    if not equals and flag.boolean:
        return [f"--{flag.name}"]  # to_absl() decides whether it has a value
    if not equals:
        value = _take_value(typed, rest)
    values = [value]
    if isinstance(flag, flags.MultiFlag):
        values = _take_list(value, rest, have_path)
    return [f"--{flag.name}={value}" for value in values]


def to_absl(
    defined: flags.FlagValues, words: Sequence[str], most_paths: float
) -> list[str]:
    """The command line as absl's words for flags, then `--`, then the paths.

    A word such as 1 after a switch is its value, as in `-stats 1`. But a served
    model's folder has such a name too. It is a path if it exists, and no other
    kind of path is given.
    """
    rest = list(words)
    flag_words: list[str] = []
    paths: list[str] = []
    switches: dict[int, int] = {}  # for a doubtful path's place, its switch's
    while rest:
        word = rest.pop(0)
        if word == "--":
            paths += rest
            break
        if not word.startswith("-") or word == "-":
            paths.append(word)
            continue
        have_path = len(paths) > len(switches)
        flag_words += _take_flag(defined, word, rest, have_path)
        is_switch = flag_words[-1].removeprefix("--") in defined
        if is_switch and rest and rest[0].lower() in _TRUTH_VALUES:
            switches[len(paths)] = len(flag_words) - 1
            paths.append(rest.pop(0))

    sure = [path for place, path in enumerate(paths) if place not in switches]
    sure += [word for word in flag_words if word.startswith(_PATH_FLAGS)]
    for place in reversed(switches):
        has_room = len(sure) < most_paths and all(map(str.isdecimal, sure))
        if has_room and _exists(paths[place]):
            sure.append(paths[place])
        else:
            flag_words[switches[place]] += f"={paths.pop(place)}"
    return [*flag_words, "--", *paths]


def help_text(defined: flags.FlagValues, docstring: str) -> str:
    """A script's docstring, with its flags listed before the examples."""
    about, _, examples = docstring.partition("Examples:")
    about = about.partition("To copy it by hand")[0].rstrip()

    spellings: dict[str, list[str]] = defaultdict(list)
    for name in defined:
        dashes = "-" if len(name) == 1 else "--"
        spellings[defined[name].name].append(dashes + name)

    lines = [about, "", "Flags:"]
    for name, words in spellings.items():
        flag = defined[name]
        # absl adds these words to the help of every list flag.
        text = (flag.help or "").partition(";\n    repeat this option")[0]
        if flag.default and not flag.boolean:
            text += f" (default: {flag.default_as_str})"
        lines.append("  " + ", ".join(words))
        lines.append(textwrap.indent(textwrap.fill(text, 72), " " * 6))
    lines.append("  --flagfile FILE, --version, -h, --help")
    return "\n".join([*lines, "", "Examples:" + examples.rstrip()])


# The flags that choose what a script prints, the same in each that has them.
#
# Those that describe a model are in commands/model_flags.py.


def define_format(into: flags.FlagValues, formats: list[str]) -> None:
    flags.DEFINE_enum(
        "format", "text", formats, "The report's format.", flag_values=into
    )


def define_json(
    into: flags.FlagValues, kind: outputs.Kind = outputs.RESULT
) -> None:
    outputs.define(
        into,
        "json",
        kind,
        "Write the result as JSON too; - prints it in place of the text.",
    )


def define_tf_logs(into: flags.FlagValues) -> None:
    flags.DEFINE_bool(
        "tf_logs", False, "Show TensorFlow's own log.", flag_values=into
    )


# What makes a script a command: parsing its flags, and its exit status.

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
    words = to_absl(defined, words, most_paths)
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
    words = with_flagfiles(argv)
    if _HELP_FLAGS.intersection(words):
        console.say(help_text(defined, docstring))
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
