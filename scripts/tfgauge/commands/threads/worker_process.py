"""The inside of a worker process: load the model, then time it on request."""

import contextlib
import dataclasses
import importlib
import itertools
import os
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

from tfgauge import common
from tfgauge.base import machine, processes, tf_logs, tf_private
from tfgauge.base.errors import CannotRunError, UserError, first_line
from tfgauge.commands.threads.workers import (
    Environment,
    Failed,
    Plan,
    Ready,
    Refused,
    RunSlice,
    Served,
    Setting,
    Slice,
    Workload,
)
from tfgauge.core import description, timing
from tfgauge.core.backend import Job
from tfgauge.core.result_keys import Variant
from tfgauge.core.samples import Samples
from tfgauge.core.timing import Runnable
from tfgauge.readers import locate_graph

_THREADS = "/proc/self/task"


def _check_pool(name: str, started: int, asked: int) -> None:
    if started < max(1, asked):
        raise UserError(
            f"{name} did not take effect: {started} threads started"
        )


def _start_pools(setting: Setting) -> dict[str, int] | None:
    """Start the process's two pools, and count the threads that each adds.

    TensorFlow silently ignores a setting if its pool exists already.
    """
    tf_logs.import_tensorflow()
    import tensorflow as tf

    if not os.path.isdir(_THREADS):
        return None
    # These two start threads of their own, so they come before any count.
    graph = tf.Graph()
    tf.config.list_physical_devices()
    sessions = []  # kept open, so that their threads stay while they count

    def threads_of_session(**options: int) -> int:
        config = tf.compat.v1.ConfigProto(
            device_count={"GPU": 0},
            intra_op_parallelism_threads=setting.intra_op_threads,
            **options,
        )
        before = len(os.listdir(_THREADS))
        sessions.append(tf.compat.v1.Session(graph=graph, config=config))
        return len(os.listdir(_THREADS)) - before

    # A session with one inter-op thread of its own starts only the other pool.
    with_own_thread = threads_of_session(
        use_per_session_threads=True, inter_op_parallelism_threads=1
    )
    intra = with_own_thread - 1
    _check_pool("intra_op_threads", intra, setting.intra_op_threads)
    inter = threads_of_session(
        inter_op_parallelism_threads=setting.inter_op_threads
    )
    _check_pool("inter_op_threads", inter, setting.inter_op_threads)
    return {"intra_op_threads": intra, "inter_op_threads": inter}


def _ignored_variables(env: Environment) -> Iterator[str]:
    """Warnings about the variables that this TensorFlow build ignores."""

    libraries = machine.read_system_file("/proc/self/maps")
    has_openmp = "libiomp" in libraries or "libomp" in libraries
    for name, value in env:
        is_for_openmp = name.startswith(("OMP_", "KMP_", "GOMP_"))
        if is_for_openmp and libraries and not has_openmp:
            yield f"This TensorFlow build has no OpenMP, and ignores {name}."
        if name == "TF_ENABLE_ONEDNN_OPTS":
            wanted = value.lower() in ("1", "true")
            if wanted != tf_private.is_onednn_on():
                yield f"This TensorFlow build ignores {name}={value}."


def _warm_up(
    runner: Runnable, warmup: int | None, first_run_ms: float
) -> float:
    """Returns the time of the shortest run so far."""
    if warmup is None and first_run_ms > 1000 * timing.PATIENCE_SECONDS:
        return first_run_ms
    times = timing.repeat(
        lambda: timing.milliseconds(runner.run), warmup, timing.USUAL_WARMUP
    )
    return min([first_run_ms, *times])


class _Bench:
    """A loaded model, to be timed by one or more clients at once."""

    def __init__(self, first: Runnable, clients: int) -> None:
        others = [first.for_another_client() for _ in range(clients - 1)]
        self.runners = [first, *others]
        self.probe = timing.SpeedProbe(first.config)
        self.pool = ThreadPoolExecutor(clients)

    def time_slice(self, count: int) -> Slice:
        def time_runs(runner: Runnable) -> list[float]:
            return [timing.milliseconds(runner.run) for _ in range(count)]

        cpu_start = time.process_time()
        wall_start = time.perf_counter()
        if len(self.runners) == 1:
            by_client = [time_runs(self.runners[0])]
        else:
            by_client = list(self.pool.map(time_runs, self.runners))
        wall_seconds = time.perf_counter() - wall_start
        cpu_seconds = time.process_time() - cpu_start
        return Slice(
            samples_ms=list(itertools.chain(*by_client)),
            wall_seconds=wall_seconds,
            cpu_seconds=cpu_seconds,
            probe_ms=self.probe.milliseconds(),
            rss=machine.peak_rss(),
            process_seconds=time.process_time(),
        )


def _in_words(error: Exception) -> str:
    is_ours = isinstance(error, UserError | Failed)
    return str(error) if is_ours else first_line(error)


def _answer_requests(
    parent: Connection, served: Served, bench: _Bench, run_ms: float
) -> None:
    while True:
        request = parent.recv()
        if isinstance(request, RunSlice):
            if run_ms < timing.SHORT_MS:  # another worker has had the caches
                timing.rewarm(served.runner)
            parent.send(bench.time_slice(request.runs))
            continue
        try:
            answer = request(served)
        except Exception as error:  # a converter raises every kind
            answer = Refused(_in_words(error))
        parent.send(answer)


def _load(plan: Plan, setting: Setting) -> Served:
    asked = dataclasses.replace(
        plan.asked,
        inter_op_threads=setting.inter_op_threads if plan.has_two_pools else 0,
        intra_op_threads=setting.intra_op_threads,
        batch_size=setting.batch_size,
    )
    # Code that builds a model then gives it the same weights in every worker.
    if locate_graph.names_an_object(asked.path):
        common.start_tensorflow(asked)
        importlib.import_module("keras").utils.set_random_seed(asked.seed)
    if setting.variant.is_of_keras:
        from tfgauge.from_keras.serving import KerasRunner

        common.start_tensorflow(asked)
        predicts = setting.variant is Variant.PREDICT
        return Served(KerasRunner(asked, predicts), None)
    samples = Samples.plan(common.load(asked), asked, plan.samples)
    try:
        return Served(samples.job.start(), samples)
    except CannotRunError:
        raise
    except UserError as error:  # another setting may do better
        raise Failed(str(error)) from None


def _workload(job: Job) -> Workload:
    return Workload(
        path=job.backend.path,
        computation=description.computation(job),
        heading=description.heading(job, with_threads=False),
        warnings=job.warnings,
        batch_size=job.batch_size,
        has_free_batch=any(feed.batched for feed in job.feeds),
        file_bytes=job.backend.file_bytes(),
    )


def _serve(parent: Connection, plan: Plan, setting: Setting) -> None:
    pools = _start_pools(setting) if plan.has_two_pools else None
    if plan.backend.needs_tensorflow():  # which is no part of loading a model
        tf_logs.import_tensorflow()
    start = time.perf_counter()
    try:
        served = _load(plan, setting)
    except (UserError, OSError) as error:
        if (
            plan.workload
        ):  # the model itself has run, so this is one row's fault
            raise
        parent.send(error)
        return
    load_ms = 1000 * (time.perf_counter() - start)

    runner = served.runner
    first_run_ms = timing.milliseconds(runner.run)
    run_ms = _warm_up(runner, plan.warmup, first_run_ms)
    bench = _Bench(runner, setting.clients)
    env = setting.env if plan.has_two_pools else ()
    ready = Ready(
        workload=plan.workload or _workload(served.job),
        warnings=list(_ignored_variables(env)),
        machine=machine.describe(),
        pools=pools,
        affinity=machine.affinity(),
        load_ms=load_ms,
        first_run_ms=first_run_ms,
        run_ms=run_ms,
        rss=machine.peak_rss(),
        process_seconds=time.process_time(),
    )
    parent.send(ready)
    _answer_requests(parent, served, bench, run_ms)


def work(parent: Connection, plan: Plan, setting: Setting) -> None:
    """All that a worker process does. Any failure is sent to the parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    processes.become_worker()
    machine.hide_gpus()
    if sys.platform != "win32":
        processes.write_no_core_file()
    if plan.pinned_cores:
        os.sched_setaffinity(0, plan.pinned_cores)
    if not plan.tf_logs:
        tf_logs.silence()
    try:
        _serve(parent, plan, setting)
    except (EOFError, ConnectionError):  # the parent is gone
        return
    except Exception as error:
        with contextlib.suppress(ConnectionError):
            parent.send(Failed(_in_words(error)))
