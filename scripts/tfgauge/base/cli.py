"""What makes a script a command: flags as people type them, and exits."""

import contextlib
import math
import os
import re
import signal
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence

from absl import flags

from tfgauge import __version__
from tfgauge.base import files, tables
from tfgauge.base.errors import UserError, suggest

Command = Callable[[list[str]], int]
_TRUTH = {"true", "false", "1", "0"}


def say(text: str = "") -> None:
    print(tables.plain(text, keep="\n\t"))


def note(text: str) -> None:
    print(tables.plain(text), file=sys.stderr)


def warn(text: str) -> None:
    note(f"warning: {text}")


@contextlib.contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """A function that moves a bar, shown on a terminal if rich is there."""
    bar = None
    if sys.stderr.isatty():
        with contextlib.suppress(ImportError):
            from rich.console import Console
            from rich.progress import Progress

            # No refresh thread: it would disturb what is being timed.
            console = Console(stderr=True)
            bar = Progress(console=console, transient=True, auto_refresh=False)
    if bar is None:
        yield lambda amount: None
        return
    task, shown = bar.add_task(label, total=total), 0

    def advance(amount: float) -> None:
        nonlocal shown
        bar.advance(task, amount)
        if (now := int(bar.tasks[0].percentage)) > shown:
            shown = now
            bar.refresh()

    with bar:
        yield advance


def alias(defined: flags.FlagValues, name: str, original: str) -> None:
    flags.DEFINE_alias(name, original, defined)
    defined[name].name = original  # rewrite() goes by this


def _continues(values: list[str], word: str, have_path: bool) -> bool:
    """Is this word one more value of a list flag, or the model's path?"""
    if word.startswith("-"):
        return False
    if re.match(r"[^(]*=", values[0]):
        return "=" in word and not os.path.exists(word)
    return have_path or not os.path.exists(word)


def rewrite(defined: flags.FlagValues, words: Sequence[str]) -> list[str]:
    """Turn the original tools' spellings into absl's --name=value."""
    todo = list(words)
    named: list[str] = []
    paths: list[str] = []
    while todo:
        word = todo.pop(0)
        if word == "--":
            return [*named, "--", *paths, *todo]
        if not word.startswith("-") or word == "-":
            paths.append(word)
            continue
        typed, equals, value = word.partition("=")
        name = typed.lstrip("-").replace("-", "_")
        positive = re.sub("^no_?", "", name)
        if name not in defined and positive in defined and not equals:
            named.append(f"--no{positive}")
            continue
        if name not in defined:
            known = [f"--{flag}" for flag in defined if len(flag) > 1]
            hint = suggest(f"--{name}", known) or " See --help."
            raise UserError(f"There is no flag {typed}.{hint}")
        flag = defined[defined[name].name]
        if not equals and flag.boolean:
            stated = todo and todo[0].lower() in _TRUTH
            value = todo.pop(0) if stated else "true"
        elif not equals:
            if not todo or re.match(r"--?[a-zA-Z]", todo[0]):
                raise UserError(f"{typed} needs a value.")
            value = todo.pop(0)
        values = [value]
        while todo and isinstance(flag, flags.MultiFlag):
            if re.search(r"=[(\[].*,$", values[-1]):  # x=[1, 2] unquoted
                values[-1] += todo.pop(0)
            elif _continues(values, todo[0], bool(paths)):
                values.append(todo.pop(0))
            else:
                break
        named += [f"--{flag.name}={value}" for value in values]
    return [*named, "--", *paths]


def _help(defined: flags.FlagValues, doc: str) -> str:
    about, _, examples = doc.partition("Examples:")
    lines = [about.partition("To copy it by hand")[0].rstrip(), "", "Flags:"]
    spellings: dict[str, list[str]] = {}
    for name in defined:
        dashes = "-" if len(name) == 1 else "--"
        spellings.setdefault(defined[name].name, []).append(dashes + name)
    for name, words in spellings.items():
        flag = defined[name]
        text = (flag.help or "").split(";\n    repeat this option")[0]
        if flag.default and not flag.boolean:
            text += f" (default: {flag.default_as_str})"
        lines.append("  " + ", ".join(words))
        lines.append(textwrap.indent(textwrap.fill(text, 72), " " * 6))
    lines.append("  --flagfile FILE, --version, -h, --help")
    return "\n".join([*lines, "", "Examples:" + examples.rstrip()])


def _execute(
    command: Command, defined: flags.FlagValues, doc: str, argv: Sequence[str]
) -> int:
    try:
        words = defined.read_flags_from_files(list(argv))
        if {"-h", "-help", "--help", "--helpfull"} & set(words):
            say(_help(defined, doc))
            return 0
        if "--version" in words:
            say(f"tfgauge {__version__}")
            return 0
        defined.unparse_flags()
        paths = defined(["", *rewrite(defined, words)])[1:]
        for name, value in defined.flag_values_dict().items():
            if isinstance(value, float) and not math.isfinite(value):
                raise UserError(f"--{name} must be a finite number.")
        _spare_flagfiles(argv, defined)
        status = command([files.tidy(path) for path in paths])
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, flags.Error, OSError, MemoryError) as error:
        text = tables.plain(str(error) or "Out of memory.", keep="\n")
        print("error:", text, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _spare_flagfiles(argv: Sequence[str], defined: flags.FlagValues) -> None:
    """A flag file is an input too: no flag may name it as an output."""
    line = "\0".join(argv)
    for path in re.findall(r"-flagfile[=\0]([^\0]+)", line):
        for value in defined.flag_values_dict().values():
            if isinstance(value, str) and os.path.isfile(value):
                files.check_outputs([value], [path])


def _in_child(work: Callable[[], int]) -> int:
    """Do the work in a child, so that a native abort becomes a message."""
    import resource

    alive, held = os.pipe()
    if child := os.fork():
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except KeyboardInterrupt:
            return 130
        if status >= 0:
            return status
        cause = signal.Signals(-status).name
        print(
            f"error: TensorFlow's native code ended with {cause} on this "
            "input, "
            "which may be damaged or too large for memory.\n--tf_logs may say "
            "why. For a graph, try --static, smaller inputs or other outputs.",
            file=sys.stderr,
        )
        return 2

    def end_with_parent() -> None:
        os.read(alive, 1)
        os._exit(130)

    os.close(held)
    threading.Thread(target=end_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return work()


def run(
    command: Command,
    defined: flags.FlagValues,
    doc: str,
    argv: Sequence[str] | None,
    guard: bool = False,
) -> int:
    """Parse the flags, call command(paths), and return the exit status.

    With no argv this is the process's own command line, and the process is
    set up for it: TensorFlow is quiet, and `guard` catches native aborts.
    """
    if argv is not None:
        return _execute(command, defined, doc, argv)
    words = sys.argv[1:]
    for stream in sys.stdout, sys.stderr:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if guard and sys.platform == "linux":
        return _in_child(lambda: _execute(command, defined, doc, words))
    return _execute(command, defined, doc, words)
