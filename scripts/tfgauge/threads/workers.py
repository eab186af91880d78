"""A process for each thread setting, since a process's pools never change.

Workers are forked from a server that has imported TensorFlow and done nothing
with it. A setting that is read at import time gets a fresh interpreter.
"""

import contextlib
import dataclasses
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import forkserver, resource_tracker
from typing import Any

from tfgauge.base import machine, tf_logs
from tfgauge.base.errors import UserError, first_line
from tfgauge.graph import description
from tfgauge.graph.job import Job, Request
from tfgauge.run import timing, traces
from tfgauge.run.session import Runner

LOAD_SECONDS = 120  # allowed for loading, on top of the runs' timeout


@dataclasses.dataclass(frozen=True)
class Setting:
    inter_op_threads: int = 0
    intra_op_threads: int = 0
    batch_size: int | None = None
    clients: int = 1
    xla: bool = False
    env: tuple[tuple[str, str], ...] = ()


@dataclasses.dataclass
class Plan:
    """What all workers share. `load` gives a request's job and session
    config."""

    load: Callable[[Request], tuple[Job, Any]]
    request: Request
    cpus: list[int] | None = None
    warmup: int | None = None
    tf_logs: bool = False


class Failed(Exception):
    """This worker is gone, and the message says why."""


def _start_pools(setting: Setting) -> dict[str, int] | None:
    """Start the process's two pools, and count the threads that each adds.
    TensorFlow ignores a setting in silence if a pool is there already."""
    tf_logs.import_tensorflow()
    import tensorflow as tf

    if not os.path.isdir("/proc/self/task"):
        return None
    v1, graph, sessions, found = tf.compat.v1, tf.Graph(), [], {}
    config = v1.ConfigProto(
        device_count={"GPU": 0},
        intra_op_parallelism_threads=setting.intra_op_threads,
    )
    tf.config.list_physical_devices()  # a driver may start threads too
    # The first session has one inter-op thread of its own, and not the pool.
    for key, private in ("intra_op_threads", True), ("inter_op_threads", False):
        config.use_per_session_threads = private
        config.inter_op_parallelism_threads = (
            1 if private else setting.inter_op_threads
        )
        before = len(os.listdir("/proc/self/task"))
        sessions.append(v1.Session(graph=graph, config=config))
        found[key] = len(os.listdir("/proc/self/task")) - before - private
        if found[key] < max(1, getattr(setting, key)):
            raise UserError(
                f"{key} did not take effect: {found[key]} threads started"
            )
    return found


def _ignored(setting: Setting, runner: Runner) -> Iterator[str]:
    """Warnings about what this build of TensorFlow pays no heed to."""
    from tensorflow.python.util import _pywrap_util_port

    loaded = ""
    with (
        contextlib.suppress(OSError),
        open("/proc/self/maps", errors="replace") as file,
    ):
        loaded = file.read()
    openmp = "libiomp" in loaded or "libomp" in loaded
    for name, value in setting.env:
        if name.startswith(("OMP_", "KMP_", "GOMP_")) and loaded and not openmp:
            yield f"This TensorFlow build has no OpenMP, and ignores {name}."
        asked = value.lower() in ("1", "true")
        if (
            name == "TF_ENABLE_ONEDNN_OPTS"
            and asked != _pywrap_util_port.IsMklEnabled()
        ):
            yield f"This TensorFlow build ignores {name}={value}."
    if setting.xla and not any(
        "Xla" in u.type for u in traces.usage_by_op(runner.trace()[0]).values()
    ):
        yield "XLA found nothing to compile in this graph."


def _slice(
    runner: Runner,
    pool: ThreadPoolExecutor,
    clients: int,
    count: int,
    cold: bool,
) -> dict[str, Any]:
    """`count` timed runs by each client."""

    def client(_: int) -> list[float]:
        return [timing.milliseconds(runner.run) for _ in range(count)]

    if cold:  # another worker has had the caches
        timing.rewarm(runner)
    cpu, wall = time.process_time(), time.perf_counter()
    lists = (
        list(pool.map(client, range(clients))) if clients > 1 else [client(0)]
    )
    return {
        "wall": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
        "samples_ms": [sample for samples in lists for sample in samples],
    }


def _serve(pipe: Any, plan: Plan, setting: Setting) -> None:
    request = dataclasses.replace(
        plan.request,
        inter_op_threads=setting.inter_op_threads,
        intra_op_threads=setting.intra_op_threads,
        batch_size=setting.batch_size,
    )
    pools = _start_pools(setting)
    start = time.perf_counter()
    try:
        job, config = plan.load(request)
    except (UserError, OSError) as error:  # no other setting would do better
        pipe.send(UserError(str(error)))
        return
    if setting.xla:
        options = config.graph_options.optimizer_options
        options.global_jit_level, options.cpu_global_jit = options.ON_1, True
    runner = Runner(job, config)
    load_ms = 1000 * (time.perf_counter() - start)
    first_ms = timing.milliseconds(runner.run)
    job.warnings += _ignored(setting, runner)
    slow = first_ms > 1000 * timing.PATIENCE_SECONDS and plan.warmup is None
    warm = timing.repeat(
        lambda: timing.milliseconds(runner.run), 0 if slow else plan.warmup, 5
    )
    speed, run_ms = (
        timing.SpeedProbe(config).milliseconds,
        min([first_ms, *warm]),
    )
    pipe.send(
        {
            "model": job.model.path,
            "files": job.model.files,
            "facts": description.computation(job)
            | description.run_settings(job),
            "heading": description.heading(job),
            "warnings": job.warnings,
            "batched": any(feed.batched for feed in job.feeds),
            "machine": machine.describe(),
            "pools": pools,
            "affinity": machine.affinity(),
            "load_ms": load_ms,
            "first_run_ms": first_ms,
            "run_ms": run_ms,
            "rss": machine.peak_rss(),
        }
    )
    with ThreadPoolExecutor(setting.clients) as pool:
        while count := pipe.recv():
            measured = _slice(
                runner, pool, setting.clients, count, run_ms < timing.SHORT_MS
            )
            pipe.send(
                measured | {"probe_ms": speed(), "rss": machine.peak_rss()}
            )
    pipe.send({"timeline": traces.chrome_trace(runner.trace()[0])})


def _work(pipe: Any, plan: Plan, setting: Setting) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if plan.cpus:
        os.sched_setaffinity(0, plan.cpus)
    if not plan.tf_logs:
        tf_logs.silence()
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            _serve(pipe, plan, setting)
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            pipe.send(
                Failed(
                    str(error)
                    if isinstance(error, UserError)
                    else first_line(error)
                )
            )


@contextlib.contextmanager
def _for_children(env: dict[str, str]) -> Iterator[None]:
    """What a new interpreter inherits: this environment, and no Ctrl-C."""
    old, posix = dict(os.environ), os.name == "posix"
    if posix:  # Ctrl-C is held back, not lost
        resource_tracker.ensure_running()  # which would let it through
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    os.environ.update(env)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(old)
        if posix:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Worker:
    """The parent's end of one worker."""

    def __init__(self, plan: Plan, setting: Setting) -> None:
        fork = sys.platform == "linux" and not setting.env
        context: Any = multiprocessing.get_context(
            "forkserver" if fork else "spawn"
        )
        self.pipe, theirs = context.Pipe()
        self.timeout = plan.request.timeout
        self.process = context.Process(
            target=_work, args=(theirs, plan, setting), daemon=True
        )
        # The server preloads before it is told this process's path.
        path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with _for_children(path | dict(setting.env)):
            if fork:
                forkserver.set_forkserver_preload(["tfgauge.threads.preload"])
                forkserver.ensure_running()
            else:
                self.process.start()
        if fork:
            self.process.start()
        theirs.close()
        self.patience = LOAD_SECONDS + self.timeout * (1 + (plan.warmup or 5))

    def ready(self) -> dict[str, Any]:
        """Wait until it has loaded and warmed up. Returns what it found."""
        self.about = self._answer(self.patience)
        return self.about

    def _answer(self, seconds: float) -> dict[str, Any]:
        answer: Any = Failed(f"it hung, and was ended after {seconds:.0f} s")
        try:
            if self.pipe.poll(min(seconds, 1e6)):
                answer = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(5)
            code = self.process.exitcode or 0
            cause = signal.Signals(-code).name if code < 0 else f"status {code}"
            answer = Failed(
                f"it ended with {cause}" + (code == -9) * " (out of memory?)"
            )
        except KeyboardInterrupt as interrupt:
            answer = interrupt
        if isinstance(answer, BaseException):
            self.close()
            raise answer
        return dict(answer)

    def ask(self, count: int) -> dict[str, Any]:
        """A slice of `count` runs by each client; for 0, a traced run."""
        with contextlib.suppress(OSError):
            self.pipe.send(count)
        return self._answer(
            self.timeout + 5 + count * self.about["run_ms"] / 100
        )

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def timeline(plan: Plan, setting: Setting) -> str:
    """A Chrome trace of one more run, in a worker of its own."""
    try:
        with contextlib.closing(Worker(plan, setting)) as worker:
            worker.ready()
            return str(worker.ask(0)["timeline"])
    except Failed as error:
        raise UserError(f"The traced run failed: {error}") from None


def stop_server() -> None:
    """End the fork server now, and not some time after this process."""
    server: Any = forkserver._forkserver
    if pid := server._forkserver_pid:
        os.kill(pid, signal.SIGKILL)
        server._stop()
