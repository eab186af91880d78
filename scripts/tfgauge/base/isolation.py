"""Run native code that may crash or never return, in a child process.

A hang is one call that keeps a core busy for too long. A slow disk is none, and
nor is long work that comes back to Python now and then.
"""

import faulthandler
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, TypeVar

from tfgauge.base import processes

T = TypeVar("T")

_HEARTBEAT_SECONDS = 0.2


class Crash(NamedTuple):
    signal_name: str

    @property
    def was_killed(self) -> bool:
        """By the system, as for lack of memory, which is no fault of a file."""
        return self.signal_name == "SIGKILL"

    @property
    def verb(self) -> str:
        if self.signal_name == "SIGPROF":
            return "hangs"
        if self.was_killed:
            return "was killed (out of memory?)"
        return f"crashes ({self.signal_name})"


def _end_if_stuck(patience: float, parent: int) -> None:
    """One timer ends the process. Another keeps putting that off, but Python
    runs its handler only between calls of native code."""

    def put_off(*_: object) -> None:
        if os.getppid() != parent:
            os._exit(1)
        signal.setitimer(signal.ITIMER_PROF, patience)

    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGVTALRM, put_off)
    signal.setitimer(
        signal.ITIMER_VIRTUAL, _HEARTBEAT_SECONDS, _HEARTBEAT_SECONDS
    )
    put_off()


def _be_the_child(
    tasks: Sequence[Callable[[], T]], pipe: int, patience: float, parent: int
) -> NoReturn:
    try:
        processes.write_no_core_file()
        faulthandler.disable()
        _end_if_stuck(patience, parent)
        with open(pipe, "wb") as answers:
            try:
                for task in tasks:
                    answers.write(pickle.dumps(task()))
                    answers.flush()
            except Exception as error:
                answers.write(pickle.dumps(error))
    finally:
        os._exit(0)


def _until_one_crashes(
    tasks: Sequence[Callable[[], T]], patience: float
) -> list[T | Crash]:
    parent = os.getpid()
    read_end, write_end = os.pipe()
    child = os.fork()
    if not child:
        os.close(read_end)
        _be_the_child(tasks, write_end, patience, parent)
    os.close(write_end)
    results: list[T | Crash] = []
    try:
        with open(read_end, "rb") as answers:
            for _ in tasks:
                try:
                    answer = pickle.load(answers)
                except (EOFError, pickle.UnpicklingError):
                    break
                if isinstance(answer, Exception):
                    raise answer
                results.append(answer)
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = processes.exit_status(child)
    if len(results) == len(tasks):
        return results
    if status >= 0:
        raise OSError("A reader ended without an answer.")
    return [*results, Crash(signal.Signals(-status).name)]


def run_each_isolated(
    tasks: Sequence[Callable[[], T]], patience: float
) -> list[T | Crash]:
    """What each returns, or how it crashed. An exception is passed on. One
    child does them all, until it crashes or hangs for `patience` seconds of
    CPU time; 0 is no limit. Only on Linux is a child safe to fork."""
    if sys.platform != "linux":
        return [task() for task in tasks]
    results: list[T | Crash] = []
    while len(results) < len(tasks):
        results += _until_one_crashes(tasks[len(results) :], patience)
    return results


def run_isolated(task: Callable[[], T], patience: float) -> T | Crash:
    return run_each_isolated([task], patience)[0]
