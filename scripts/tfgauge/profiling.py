"""Count and time a model: model_prof's steps, and profile_model() on them."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfgauge import common
from tfgauge.base.errors import UserError
from tfgauge.calls import arguments, host
from tfgauge.count import counting, op_times
from tfgauge.count.records import Table
from tfgauge.graph import description
from tfgauge.graph.job import Job
from tfgauge.lite import table as lite_table
from tfgauge.lite.interpreter import LiteRunner
from tfgauge.profile import groups, profile_result, sparsity
from tfgauge.profile.profile_object import Profile
from tfgauge.results.common_keys import Timing
from tfgauge.results.profile_keys import ProfileResult
from tfgauge.run import session, timing
from tfgauge.run.session import Runner
from tfgauge.run.traces import RunMetadata


@dataclasses.dataclass
class Settings:
    """As the flags of the same names."""

    static: bool = False
    sparsity: bool = False
    depth: int | None = None
    group: Sequence[str] = ()
    warmup: int | None = None
    steps: int | None = None


class Measurement(NamedTuple):
    latency: Timing
    # A TFLite model has no trace.
    tracing_overhead: float | None = None
    run_meta: RunMetadata | None = None  # of a typical run


@dataclasses.dataclass
class Counted:
    job: Job
    table: Table
    measurement: Measurement | None = None


def count(
    job: Job, settings: Settings, run_meta: RunMetadata | None = None
) -> Counted:
    if job.model.lite:
        table = lite_table.count(job, settings.static, settings.sparsity)
        return Counted(job, table)
    config = common.session_config(job.request, rewrite=False)
    tracer = None
    if not settings.static:
        tracer = functools.partial(session.trace_turn_by_turn, job, config)
    table = counting.count(job, tracer, run_meta)
    if settings.sparsity:
        sparsity.add_to(table, job, config)
    return Counted(job, table)


class Timer:
    """Times jobs in turns. Use it in a `with` statement."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sessions = contextlib.ExitStack()
        self._added: list[tuple[Counted, Runner | LiteRunner]] = []

    def __enter__(self) -> "Timer":
        return self

    def __exit__(self, *error: object) -> None:
        self._sessions.close()

    def _start(self, job: Job) -> Runner:
        runner = Runner(job, common.session_config(job.request))
        return self._sessions.enter_context(runner)

    def add(self, counted: Counted) -> None:
        """Load it and run it once, so that one that cannot run fails here."""
        job = counted.job
        runner = LiteRunner(job) if job.model.lite else self._start(job)
        runner.run()
        self._added.append((counted, runner))

    def _with_xla(self, job: Job) -> Runner:
        """A runner for the latency alone: no trace can see inside XLA."""
        job.warnings.append(
            "Part of this model is compiled by XLA. The latency is with XLA; "
            "the times of layers and ops are without it."
        )
        request = dataclasses.replace(job.request, keep_compiled=True)
        return self._start(common.prepare(job.model, request))

    def measure(self) -> None:
        """Set each one's measurement, and charge op times to its table."""
        if not self._added:
            return
        runners = [runner for _, runner in self._added]
        for counted, _ in self._added:
            if counted.job.compiled:
                runners.append(self._with_xla(counted.job))
        config = None
        if any(isinstance(runner, Runner) for runner in runners):
            config = common.session_config(runners[0].job.request)
        steps = self._settings.steps
        latencies = timing.latencies_in_turns(
            runners, config, self._settings.warmup, steps
        )
        without_xla = latencies[: len(self._added)]
        with_xla = iter(latencies[len(self._added) :])
        pairs = zip(self._added, without_xla, strict=True)
        for (counted, runner), latency in pairs:
            if isinstance(runner, LiteRunner):
                counted.measurement = Measurement(latency)
                continue
            traced = timing.trace_runs(runner, steps)
            op_times.charge(counted.table, counted.job, traced.usages)
            overhead = traced.median_ms / latency["median"] - 1
            if counted.job.compiled:
                latency = next(with_xla)
            counted.measurement = Measurement(
                latency, overhead, traced.median_run
            )


def measure(counted: Counted, settings: Settings) -> None:
    with Timer(settings) as timer:
        timer.add(counted)
        timer.measure()


def result_of(counted: Counted, settings: Settings) -> ProfileResult:
    result = profile_result.make_result(
        counted.job, counted.table, settings.depth, settings.group
    )
    if counted.measurement:
        result["latency_ms"] = counted.measurement.latency
        if (overhead := counted.measurement.tracing_overhead) is not None:
            result["tracing_overhead"] = overhead
    return result


def _check(settings: Settings, timed: bool) -> None:
    arguments.whole_number("depth", settings.depth, least=1)
    arguments.whole_number("steps", settings.steps, least=1)
    arguments.whole_number("warmup", settings.warmup, least=0)
    groups.check(settings.group)
    if settings.static and timed:
        raise UserError("--static never runs, so it has no time to show.")


def profile_model(
    model: Any,
    inputs: Any = None,
    *,
    train: bool = False,
    timed: bool = False,
    optimizer: Any = None,
    depth: int | None = None,
    group: str | Sequence[str] | None = None,
    sparsity: bool = False,
    static: bool = False,
    steps: int | None = None,
    warmup: int | None = None,
    **options: Any,
) -> Profile:
    """A model's params, MACs and FLOPs, in all and by layer.

    model: a Keras model, a tf.Module, a tf.function, any callable on tensors,
        a TFLite model's bytes, or a path. It is never changed.
    inputs: a shape with its batch size, an array or a tf.TensorSpec; alone, or
        in a list or a dictionary. Leave it out if the model declares them.
    train: count a whole training step.
    timed: run a copy of the model, and add its latency and each layer's time.
    optimizer: with train, a name or a Keras optimizer in place of the model's.
    depth: list the layers at this depth.
    group: add up the layers that match each regular expression, or by "type".
    sparsity: read the weights, and add the non-zero params and MACs.
    static: never run, even to follow a loop that depends on the data.
    steps, warmup: how many runs are timed, and how many come before them.
    options: batch_size, outputs, signature and more; see docs/python.md.
    """
    with host.visiting():
        request = arguments.make_request(model, inputs, options)
        request.keeps_batch = True
        request.train = train
        request.optimizer = optimizer
        settings = Settings(
            static=static,
            sparsity=sparsity,
            depth=depth,
            group=arguments.as_list(group),
            warmup=warmup,
            steps=steps,
        )
        timed = timed or steps is not None
        _check(settings, timed)
        loaded = common.load_for_call(model, request)
        counted = count(common.prepare(loaded, request), settings)
        if timed:
            measure(counted, settings)
        heading = description.heading(counted.job, with_device=timed)
        profile = Profile(heading, result_of(counted, settings))
    for warning in counted.table.warnings():  # a total alone would not show it
        warnings.warn(warning, stacklevel=2)
    return profile
