"""Write to the terminal: reports, warnings and progress bars."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from typing import TextIO

from tfgauge.base.errors import UserError

Advance = Callable[[float], None]  # moves a progress bar on by an amount


def printable(text: str, keep: str = "") -> str:
    """Spell out the control characters that a terminal would obey.

    Names come from model files, which anyone may have written.
    """
    others = text
    for character in keep:
        others = others.replace(character, "")
    if others.isprintable():
        return text
    characters = []
    for character in text:
        if character.isprintable() or character in keep:
            characters.append(character)
        else:
            characters.append(ascii(character)[1:-1])  # less the quotes
    return "".join(characters)


def _discard_the_rest(stream: TextIO) -> None:
    """Redirect a broken stream to the null device. Otherwise Python flushes it
    again at exit, fails, and changes the exit status."""
    with contextlib.suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def write(text: str) -> None:
    """Print text as it is. A reader such as head may stop when it likes."""
    if sys.stdout is None or sys.stdout.closed:
        raise UserError("Standard output is closed.")
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as failure:
        _discard_the_rest(sys.stdout)
        if not isinstance(failure, BrokenPipeError):
            raise


def say(text: str = "") -> None:
    """Print a report."""
    write(printable(text, keep="\n\t") + "\n")


def note(text: str, keep: str = "") -> None:
    """Print a line to stderr, apart from the report."""
    if sys.stderr is None:
        return
    try:
        print(printable(text, keep), file=sys.stderr, flush=True)
    except OSError:
        _discard_the_rest(sys.stderr)


def error(text: str) -> None:
    note(f"error: {text}", keep="\n")


def warn(text: str) -> None:
    note(f"warning: {text}")


def no_progress(amount: float) -> None:
    """An Advance for when there is no bar."""


@contextlib.contextmanager
def progress(label: str, total: float) -> Iterator[Advance]:
    """A function that moves a bar, shown on a terminal if rich is there."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    if not is_terminal or not importlib.util.find_spec("rich"):
        yield no_progress
        return
    from rich.console import Console
    from rich.progress import Progress

    # No refresh thread: it would disturb what is being timed.
    bar = Progress(
        console=Console(stderr=True), transient=True, auto_refresh=False
    )
    task = bar.add_task(label, total=total)
    percent_shown = 0

    def advance(amount: float) -> None:
        nonlocal percent_shown
        bar.advance(task, amount)
        percent = int(bar.tasks[0].percentage)
        if percent > percent_shown:
            percent_shown = percent
            bar.refresh()

    with bar:
        yield advance
