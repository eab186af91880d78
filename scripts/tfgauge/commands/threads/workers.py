"""A process for each thread setting, and the messages that it exchanges."""

import contextlib
import dataclasses
import math
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

from tfgauge.base.machine import Machine
from tfgauge.core import timing
from tfgauge.core.backend import Backend, Job
from tfgauge.core.request import ParsedRequest
from tfgauge.core.result_keys import Variant
from tfgauge.core.results import Computation
from tfgauge.core.samples import Samples
from tfgauge.core.timing import Runnable

# What thread_bench tells a worker process, and what the worker answers.

Environment = tuple[tuple[str, str], ...]  # names and values


@dataclasses.dataclass(frozen=True)
class Setting:
    inter_op_threads: int = 0
    intra_op_threads: int = 0
    batch_size: int | None = None
    clients: int = 1
    variant: Variant = Variant.GRAPH
    env: Environment = ()

    def most_cores(self, usable: float) -> float:
        """How many of the usable cores it could keep at work."""
        inter = self.inter_op_threads or usable
        intra = self.intra_op_threads or usable
        return min(usable, max(inter, self.clients) * intra)


@dataclasses.dataclass
class Workload:
    """The user's model at one batch size, whichever variant of it runs."""

    path: str
    computation: Computation
    heading: str
    warnings: list[str]
    batch_size: int
    has_free_batch: bool
    file_bytes: int | None


@dataclasses.dataclass
class Plan:
    """What a worker is to load."""

    entry: Callable[[Connection, "Plan", Setting], None]  # where one starts
    asked: ParsedRequest
    backend: type[Backend]  # that will load it
    pinned_cores: list[int] | None = None
    warmup: int | None = None
    tf_logs: bool = False
    samples: str | None = None  # a file of inputs
    workload: Workload | None = None  # if another worker has described it

    @property
    def has_two_pools(self) -> bool:
        """As a session has. An interpreter has only its intra-op threads."""
        return "--inter_op_threads" not in self.backend.cannot_honour


@dataclasses.dataclass
class Ready:
    """A worker's first answer, when it has loaded the model and warmed up."""

    workload: Workload
    warnings: list[str]  # about its setting
    machine: Machine
    pools: dict[str, int] | None  # the threads that each pool really has
    affinity: list[int]
    load_ms: float
    first_run_ms: float
    run_ms: float  # the shortest so far
    rss: int | None
    process_seconds: float  # the worker's CPU time so far


@dataclasses.dataclass
class RunSlice:
    """Asks for a Slice."""

    runs: int  # by each client


@dataclasses.dataclass
class Slice:
    """A short stretch of timed runs."""

    samples_ms: list[float]
    wall_seconds: float
    cpu_seconds: float
    probe_ms: float
    rss: int | None
    process_seconds: float  # the worker's CPU time so far
    is_disturbed: bool = False  # by other work, which only the parent can tell


class Served(NamedTuple):
    """What a worker has loaded. Any request but a RunSlice is a function, which
    is called with this."""

    runner: Runnable
    samples: Samples | None  # a model that Keras loaded has none, and no job

    @property
    def job(self) -> Job:
        assert self.samples is not None
        return self.samples.job


class Failed(Exception):
    """This worker is gone, and the message says why."""


class Refused(Failed):
    """It could not do what was asked, and is still there."""


class OutOfTime(Exception):
    """The deadline passed before a worker answered."""


# A process for each thread setting, since a process's pools never change.
#
# Workers are forked from a server that has imported TensorFlow and done nothing
# with it. A setting that is read at import time gets a fresh Python, and so
# does a TFLite model that runs without TensorFlow. worker_process.py is what
# runs in them.

T = TypeVar("T")

_LOAD_SECONDS = 120  # allowed for loading, on top of the runs' timeout
_LONGEST_WAIT_SECONDS = 1e6  # more would overflow the system's poll


@contextlib.contextmanager
def _inherited(env: Environment) -> Iterator[None]:
    """What a new interpreter starts with: these variables, and no Ctrl-C."""
    old_environment = dict(os.environ)
    if os.name == "posix":  # Ctrl-C is held back, not lost
        resource_tracker.ensure_running()  # which would let it through
        old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    # The server preloads before it is told this process's path.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    os.environ["PYTHONSAFEPATH"] = "1"  # or the working folder would come first
    os.environ.update(env)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(old_environment)
        if os.name == "posix":
            signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)


def _script_of(plan: Plan) -> str:
    """The name by which another process can import the running script."""
    script = sys.modules[plan.entry.__module__]
    if script.__spec__ is not None:
        return script.__spec__.name
    file_name = os.path.basename(getattr(script, "__file__", script.__name__))
    return file_name.removesuffix(".py")


def _start_server(plan: Plan) -> bool:
    """False if it cannot start, as when TMPDIR is too long a path for the
    server's socket."""
    # The script comes first: as a single file, it has tfgauge inside it.
    modules = [_script_of(plan), "tfgauge.commands.threads.preload"]
    with _inherited(env=()):
        forkserver.set_forkserver_preload(modules)
        try:
            forkserver.ensure_running()
        except OSError:
            return False
    return True


def stop_server() -> None:
    """End the fork server now, and not some time after this process."""
    server = vars(forkserver)["_forkserver"]
    if pid := server._forkserver_pid:
        os.kill(pid, signal.SIGKILL)
        server._stop()


class Worker:
    """The parent's end of one worker. If that is lost, Failed is raised.

    No answer is awaited beyond `deadline`, which is by time.monotonic().
    """

    # These two are set by wait_until_ready().
    ready: Ready
    process_seconds: float  # its CPU time, as of its last answer

    def __init__(
        self, plan: Plan, setting: Setting, deadline: float = math.inf
    ) -> None:
        self.deadline = deadline
        self.plan = plan
        self.setting = setting
        self.timeout = plan.asked.timeout
        self.pipe, child_end = multiprocessing.Pipe()
        args = (child_end, plan, setting)
        self.process: multiprocessing.process.BaseProcess
        needs_tensorflow = plan.backend.needs_tensorflow()
        may_fork = sys.platform == "linux" and not setting.env
        if may_fork and needs_tensorflow and _start_server(plan):
            forked = multiprocessing.get_context("forkserver").Process
            self.process = forked(target=plan.entry, args=args, daemon=True)
            self.process.start()
        else:
            spawned = multiprocessing.get_context("spawn").Process
            self.process = spawned(target=plan.entry, args=args, daemon=True)
            with _inherited(setting.env):
                self.process.start()
        child_end.close()

    def _how_it_ended(self) -> str:
        self.process.join(5)
        status = self.process.exitcode or 0
        if status >= 0:
            return f"it ended with status {status}"
        name = signal.Signals(-status).name
        hint = " (out of memory?)" if name == "SIGKILL" else ""
        return f"it ended with {name}{hint}"

    def _receive(self, seconds: float) -> object:
        seconds_left = self.deadline - time.monotonic()
        wait = min(seconds, seconds_left, _LONGEST_WAIT_SECONDS)
        try:
            if wait > 0 and self.pipe.poll(wait):
                return self.pipe.recv()
        except (EOFError, OSError):
            return Failed(self._how_it_ended())
        if seconds_left < seconds:
            return OutOfTime()
        return Failed(f"it hung, and was ended after {seconds:.0f} s")

    def _answer(self, seconds: float) -> Any:
        try:
            answer = self._receive(seconds)
            if isinstance(answer, Exception):
                raise answer
        except Refused:
            raise
        except BaseException:  # Ctrl-C too
            self.close()
            raise
        return answer

    def _ask(self, request: object, seconds: float) -> Any:
        with contextlib.suppress(OSError):  # waiting for the answer says why
            self.pipe.send(request)
        return self._answer(seconds)

    def wait_until_ready(self) -> Ready:
        runs = 1 + (self.plan.warmup or timing.USUAL_WARMUP)
        ready: Ready = self._answer(_LOAD_SECONDS + runs * self.timeout)
        self.ready = ready
        self.process_seconds = ready.process_seconds
        return ready

    def time_slice(self, runs: int) -> Slice:
        """This many timed runs by each client."""
        expected_seconds = runs * self.ready.run_ms / 1000
        seconds = self.timeout + 5 + 10 * expected_seconds
        answer: Slice = self._ask(RunSlice(runs), seconds)
        self.process_seconds = answer.process_seconds
        return answer

    def call(self, task: Callable[[Served], T], runs: int = 0) -> T:
        """Have it call a function, which may run the model so many times."""
        expected_seconds = runs * self.ready.run_ms / 1000
        answer: T = self._ask(task, self.timeout + 5 + 10 * expected_seconds)
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


@contextlib.contextmanager
def started(plan: Plan, setting: Setting) -> Iterator[Worker]:
    """A worker that is ready, for one piece of work."""
    with contextlib.closing(Worker(plan, setting)) as worker:
        worker.wait_until_ready()
        yield worker
