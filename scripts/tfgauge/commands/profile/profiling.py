"""Count and time a model: model_prof's steps, and profile_model() on them."""

import contextlib
import dataclasses
import html
import json
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfgauge.base.errors import UserError, in_python, worded
from tfgauge.commands import calls, datasets
from tfgauge.commands.datasets import InputTimes
from tfgauge.commands.profile import profile_report, profile_result
from tfgauge.core import description, results, timing
from tfgauge.core.backend import Job
from tfgauge.core.result_keys import ProfileResult
from tfgauge.core.results import Completeness, Timing
from tfgauge.core.table import Table
from tfgauge.core.timing import RunMetadata, Runnable


class Profile:
    """A model's costs. It prints as the report, and a notebook shows a table.

    params, trainable_params, macs, flops: the totals.
    partial: whether something is left out of them; the report says what.
    latency_ms: the median, or None if it was not timed.
    input_ms, input_bound, epoch_seconds: with a dataset, if it was timed.
    layers: a dictionary for each row of the layer table.
    phases, groups, nonzero_params, nonzero_macs: None unless asked for.
    warnings: a list of sentences.
    """

    def __init__(self, heading: str, result: ProfileResult) -> None:
        self._heading = heading
        self._result = result
        result["warnings"] = [in_python(text) for text in result["warnings"]]
        totals = result["totals"]
        self.params = totals["params"]
        self.trainable_params = totals["trainable_params"]
        self.macs = totals["macs"]
        self.flops = totals["flops"]
        self.nonzero_params = totals.get("nonzero_params")
        self.nonzero_macs = totals.get("nonzero_macs")
        self.partial = not Completeness.of(result).counts
        latency = result.get("latency_ms")
        self.latency_ms = latency["median"] if latency else None
        self.input_ms = result.get("input_ms")
        self.input_bound = result.get("input_bound")
        self.epoch_seconds = result.get("epoch_seconds")
        stored = self.to_dict()
        self.layers: list[dict[str, Any]] = stored["layers"]
        self.phases = stored.get("phases")
        self.groups = stored.get("groups")
        self.warnings = result["warnings"]

    def to_dict(self) -> dict[str, Any]:
        """The result as model_prof's --json writes it."""
        stored: dict[str, Any] = json.loads(results.dumps(self._result))
        return stored

    def _preamble(self) -> str:
        lines = [
            profile_report.preamble(self._heading, self._result, in_python)
        ]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join(lines)

    def report(self, format: str = "text", top: int | None = None) -> str:
        """As text, markdown, latex or csv, with the `top` costliest layers."""
        if format not in ("text", "markdown", "latex", "csv"):
            raise ValueError("format must be text, markdown, latex or csv.")
        table = profile_report.table_of(self._result, format, top)
        return profile_report.with_preamble(self._preamble(), table, format)

    def __repr__(self) -> str:
        return self.report()

    def _repr_html_(self) -> str:
        table = profile_report.table_of(self._result, "html", top=None)
        return f"<pre>{html.escape(self._preamble())}</pre>\n{table}"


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
    # These two if its runtime can trace a run.
    tracing_overhead: float | None = None
    run_meta: RunMetadata | None = None  # of a typical run


@dataclasses.dataclass
class Counted:
    job: Job
    table: Table
    measurement: Measurement | None = None
    input_times: InputTimes | None = None  # of its dataset

    @property
    def run_meta(self) -> RunMetadata | None:
        """The trace that its times are from."""
        if self.measurement:
            return self.measurement.run_meta
        return self.job.asked.run_meta


def count(job: Job, settings: Settings) -> Counted:
    return Counted(job, job.count(settings.static, settings.sparsity))


class Timer:
    """Times jobs in turns. Use it in a `with` statement."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sessions = contextlib.ExitStack()
        self._added: list[tuple[Counted, Runnable]] = []

    def __enter__(self) -> "Timer":
        return self

    def __exit__(self, *error: object) -> None:
        self._sessions.close()

    def add(self, counted: Counted) -> None:
        """Load it and run it once, so that one that cannot run fails here."""
        runner = self._sessions.enter_context(counted.job.start())
        runner.run()
        self._added.append((counted, runner))

    def _compiled_runners(self) -> dict[int, Runnable]:
        """For the latency alone, since no trace can see inside XLA. They go by
        the place of their job."""
        runners = {}
        for place, (counted, _) in enumerate(self._added):
            if compiled := counted.job.compiled():
                counted.job.warnings.append(
                    "Part of this model is compiled by XLA. The latency is "
                    "with XLA; the times of layers and ops are without it."
                )
                runners[place] = self._sessions.enter_context(compiled.start())
        return runners

    def measure(self) -> None:
        """Set each one's measurement, and charge op times to its table."""
        if not self._added:
            return
        compiled = self._compiled_runners()
        runners = [runner for _, runner in self._added]
        steps = self._settings.steps
        latencies = timing.latencies(
            [*runners, *compiled.values()], self._settings.warmup, steps
        )
        with_xla = dict(zip(compiled, latencies[len(runners) :], strict=True))
        for place, (counted, runner) in enumerate(self._added):
            latency = with_xla.get(place, latencies[place])
            counted.measurement = Measurement(latency)
            if traced := runner.time_ops(counted.table, steps):
                overhead = traced.milliseconds / latencies[place]["median"] - 1
                counted.measurement = Measurement(
                    latency, overhead, traced.run_meta
                )
            asked = counted.job.asked
            if asked.dataset is not None:
                step = compiled.get(place, runner).run
                counted.input_times = datasets.time_input(
                    asked.dataset, step, asked.timeout
                )


def measure(counted: Counted, settings: Settings) -> None:
    with Timer(settings) as timer:
        timer.add(counted)
        timer.measure()


def _add_epoch(result: ProfileResult, counted: Counted) -> None:
    """A shuffle that fills its buffer at the start does the work of later
    batches then, so the start is not simply added to them."""
    steps = datasets.length_of(counted.job.asked.dataset)
    result["epoch_steps"] = steps
    if steps:
        result["epoch_flops"] = steps * result["totals"]["flops"]
    if (times := counted.input_times) is None:
        return
    step = result["latency_ms"]["median"] / 1000
    each_batch = max(times.alone, times.start / steps if steps else 0)
    result["input_ms"] = 1000 * each_batch
    result["input_bound"] = each_batch > step
    result["epoch_seconds"] = None
    if steps:
        result["epoch_seconds"] = max(
            steps * max(times.with_step, each_batch), times.start + steps * step
        )


def result_of(counted: Counted, settings: Settings) -> ProfileResult:
    result = profile_result.make_result(
        counted.job, counted.table, settings.depth, settings.group
    )
    if counted.measurement:
        result["latency_ms"] = counted.measurement.latency
        if (overhead := counted.measurement.tracing_overhead) is not None:
            result["tracing_overhead"] = overhead
    if counted.job.asked.dataset is not None:
        _add_epoch(result, counted)
    return result


def _check(settings: Settings, timed: bool) -> None:
    calls.whole_number("depth", settings.depth, least=1)
    calls.whole_number("steps", settings.steps, least=1)
    calls.whole_number("warmup", settings.warmup, least=0)
    profile_result.check_groups(settings.group)
    if settings.static and timed:
        raise UserError(
            worded("{--static} never runs, so it has no time to show.")
        )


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
        in a list or a dictionary. Or a dataset, or a batch (x, y). Leave it
        out if the model declares them.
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
    with calls.visiting():
        settings = Settings(
            static=static,
            sparsity=sparsity,
            depth=depth,
            group=calls.as_list(group),
            warmup=warmup,
            steps=steps,
        )
        timed = timed or steps is not None
        _check(settings, timed)
        job = calls.plan_job(model, inputs, train, optimizer, options)
        counted = count(job, settings)
        if timed:
            measure(counted, settings)
        heading = description.heading(job, with_device=timed, say=in_python)
        profile = Profile(heading, result_of(counted, settings))
    for warning in counted.table.warnings():  # a total alone would not show it
        warnings.warn(warning, stacklevel=2)
    return profile
