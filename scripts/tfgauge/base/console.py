"""Write to the terminal: reports, warnings and progress bars."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator

Advance = Callable[[float], None]  # moves a progress bar on by an amount


def printable(text: str, keep: str = "") -> str:
    """Spell out the control characters that a terminal would obey.

    Names come from model files, which anyone may have written.
    """
    if text.isprintable():
        return text
    characters = []
    for character in text:
        if character.isprintable() or character in keep:
            characters.append(character)
        else:
            characters.append(ascii(character)[1:-1])  # less the quotes
    return "".join(characters)


def say(text: str = "") -> None:
    """Print a report."""
    print(printable(text, keep="\n\t"))


def note(text: str) -> None:
    """Print a line that is no part of the report."""
    print(printable(text), file=sys.stderr)


def warn(text: str) -> None:
    note(f"warning: {text}")


def no_progress(amount: float) -> None:
    """An Advance for when there is no bar."""


@contextlib.contextmanager
def progress(label: str, total: float) -> Iterator[Advance]:
    """A function that moves a bar, shown on a terminal if rich is there."""
    if not sys.stderr.isatty() or not importlib.util.find_spec("rich"):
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
