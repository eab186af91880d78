"""What thread_bench tells a worker process, and what the worker answers."""

import dataclasses
from collections.abc import Callable
from multiprocessing.connection import Connection

from tfgauge.base.machine import Machine
from tfgauge.core.backend import Backend
from tfgauge.core.request import ParsedRequest
from tfgauge.results.common_keys import Computation

Environment = tuple[tuple[str, str], ...]  # names and values


@dataclasses.dataclass(frozen=True)
class Setting:
    inter_op_threads: int = 0
    intra_op_threads: int = 0
    batch_size: int | None = None
    clients: int = 1
    xla: bool = False
    env: Environment = ()

    def most_cores(self, usable: float) -> float:
        """How many of the usable cores it could keep at work."""
        inter = self.inter_op_threads or usable
        intra = self.intra_op_threads or usable
        return min(usable, max(inter, self.clients) * intra)


@dataclasses.dataclass
class Plan:
    """What all workers share."""

    entry: Callable[[Connection, "Plan", Setting], None]  # where one starts
    asked: ParsedRequest
    backend: type[Backend]  # that will load it
    pinned_cores: list[int] | None = None
    warmup: int | None = None
    tf_logs: bool = False

    @property
    def has_two_pools(self) -> bool:
        """As a session has. An interpreter has only its intra-op threads."""
        return "--inter_op_threads" not in self.backend.cannot_honour


@dataclasses.dataclass
class Ready:
    """A worker's first answer, when it has loaded the model and warmed up."""

    model_path: str
    computation: Computation
    heading: str
    warnings: list[str]
    batch_size: int
    has_free_batch: bool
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


class TraceOneRun:
    """Asks for a Chrome trace, as text."""


class Failed(Exception):
    """This worker is gone, and the message says why."""


class OutOfTime(Exception):
    """The deadline passed before a worker answered."""
