"""End cleanly: no worker and no temporary file outlives a command."""

import contextlib
import faulthandler
import gc
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TypeVar

from tfgauge.base.errors import UserError

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

_TERMINATED = 128 + signal.SIGTERM
_SCRATCH_PREFIX = "tfgauge-"
_ALSO = "also-remove"  # starts the name of a link to another folder

_is_ours = False


def is_ours() -> bool:
    """Is this a process of tfgauge's own, and no program that calls it?"""
    return _is_ours


def _when_done(wait: Callable[[], object], then: Callable[[], object]) -> None:
    """When wait() returns, call then() and exit. This takes a thread, since
    native code may block the main one for a long time."""

    def watch() -> None:
        wait()
        then()
        os._exit(_TERMINATED)

    threading.Thread(target=watch, daemon=True).start()


def in_a_thread(action: Callable[[], T], seconds: float) -> "Future[T]":
    """Wait so long for an action that cannot be interrupted. If its outcome is
    not done by then, its thread is left behind."""
    from concurrent.futures import Future

    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(min(seconds, threading.TIMEOUT_MAX))
    return outcome


def become_worker() -> None:
    """What a multiprocessing worker does first. It ends with its parent."""
    import multiprocessing

    global _is_ours
    _is_ours = True
    if parent := multiprocessing.parent_process():
        _when_done(parent.join, then=lambda: None)


def remove_at_the_end(folder: str) -> None:
    """Have a folder outside the scratch folder removed with it, even if this
    process is killed."""
    scratch = tempfile.gettempdir()
    if os.path.basename(scratch).startswith(_SCRATCH_PREFIX):
        os.symlink(
            folder, os.path.join(scratch, _ALSO + os.path.basename(folder))
        )


def _remove_scratch(scratch: str) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(scratch):
            if name.startswith(_ALSO):
                folder = os.readlink(os.path.join(scratch, name))
                shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def _scratch_folder() -> Iterator[str | None]:
    """The folder for temporary files of each process that this one starts."""
    try:
        folder = tempfile.mkdtemp(prefix=_SCRATCH_PREFIX)
    except OSError:  # most commands can do without
        yield None
        return
    owner = os.getpid()
    os.environ["TMPDIR"] = folder
    try:
        yield folder
    finally:
        if os.getpid() == owner:
            _remove_scratch(folder)


def write_no_core_file() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def exit_status(child: int) -> int:
    """Below 0 for a signal. The child is ended if the wait is cut short."""
    try:
        _, wait_status = os.waitpid(child, 0)
    except BaseException:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise
    return os.waitstatus_to_exitcode(wait_status)


def _wait_for(child: int) -> int:
    status = exit_status(child)
    if status == -signal.SIGTERM:
        return _TERMINATED
    if status < 0:
        cause = signal.Signals(-status).name
        raise UserError(
            f"TensorFlow's native code ended with {cause} on this input, "
            "which may be damaged or too large for memory.",
            "--tf_logs may say why. For a graph, try --static, smaller "
            "inputs or other outputs.",
        )
    return status


def _in_child_process(work: Callable[[], int], scratch: str | None) -> int:
    # Nothing is written to this pipe. A read of it ends when the parent does.
    read_end, write_end = os.pipe()
    gc.freeze()  # or the collector would have the child copy every page
    child = os.fork()
    if child:
        return _wait_for(child)

    def clean_up() -> None:
        if scratch:
            _remove_scratch(scratch)

    os.close(write_end)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _when_done(lambda: os.read(read_end, 1), then=clean_up)
    tempfile.tempdir = scratch
    write_no_core_file()
    return work()


def run_as_main(work: Callable[[], int], guard: bool) -> int:
    """Do a process's whole work, and leave nothing behind, even on SIGTERM.

    With `guard` a child does it, so that a native abort is a UserError.
    """
    global _is_ours
    _is_ours = True
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    with _scratch_folder() as scratch:
        if guard and sys.platform == "linux":
            return _in_child_process(work, scratch)
        return work()


# Run native code that may crash or never return, in a child process.
#
# A hang is one call that keeps a core busy for too long. A slow disk is none,
# and nor is long work that comes back to Python now and then.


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
        write_no_core_file()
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
        status = exit_status(child)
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
