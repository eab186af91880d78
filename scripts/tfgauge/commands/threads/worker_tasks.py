"""What a worker does for its parent besides timing: see Worker.call()."""

import contextlib
import dataclasses
import io
import os
import random
from collections.abc import Sequence
from typing import NamedTuple, cast

from tfgauge.base import tf_logs
from tfgauge.base.errors import UserError
from tfgauge.commands.threads.workers import Served
from tfgauge.core import agreement
from tfgauge.core.agreement import Comparer
from tfgauge.core.request import Purpose
from tfgauge.core.result_keys import Variant
from tfgauge.core.samples import Arrays, Batch, Samples
from tfgauge.graph.converting import writing
from tfgauge.graph.converting.writing import Keys
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import traces
from tfgauge.graph.running.session import Runner
from tfgauge.readers.protos.nodes import node_of

MOST_TO_CALIBRATE_ON = 100  # samples


def trace(served: Served) -> str:
    """A Chrome trace of one more run."""
    if not isinstance(served.runner, Runner):
        raise UserError("only a session's runs can be traced")
    return traces.chrome_trace(served.runner.trace().run_meta)


def answer(inputs: Arrays, served: Served) -> Arrays:
    return served.runner.answer(inputs)


# All that follows is for the worker that has the user's own model.


class Facts(NamedTuple):
    timed_inputs: Arrays
    sample_names: list[str]  # of the inputs that --samples gives
    sample_count: int
    are_varied: bool
    is_keras: bool
    why_not_real: str  # its answers are not those of the user's model
    why_not_written: str


def facts(served: Served) -> Facts:
    job = served.job
    samples = cast(Samples, served.samples)
    inputs = next(samples.batches(range(len(samples)))).inputs
    graph_job = job if isinstance(job, GraphJob) else None
    return Facts(
        timed_inputs=inputs,
        sample_names=list(samples.arrays),
        sample_count=len(samples),
        are_varied=samples.are_varied,
        is_keras=bool(
            graph_job and graph_job.model.why_not_for_keras is not None
        ),
        why_not_real=job.why_not_real,
        why_not_written=writing.why_not_written(graph_job) if graph_job else "",
    )


def _for_converting(served: Served) -> Samples:
    """Its made-up floats are random too, where the timed ones are all 1."""
    asked = dataclasses.replace(served.job.asked, purpose=Purpose.CONVERTING)
    job = served.job.backend.plan(asked)
    return dataclasses.replace(cast(Samples, served.samples), job=job)


def _split(samples: Samples) -> tuple[Sequence[int], Sequence[int]]:
    """The places of the samples to calibrate on, and of the others. They are
    drawn at random, since a file may be sorted by class."""
    places = list(range(len(samples)))
    random.Random(0).shuffle(places)
    count = min(max(1, len(places) // 2), MOST_TO_CALIBRATE_ON)
    return places[:count], places[count:]


class Case(NamedTuple):
    batch: Batch
    outputs: Arrays  # the graph's
    calibrates: bool


class Reference(NamedTuple):
    cases: list[Case]
    is_repeatable: bool  # a second run on the same inputs gives the same


def reference(served: Served) -> Reference:
    samples = _for_converting(served)
    cases = [
        Case(batch, served.runner.answer(batch.inputs), calibrates)
        for places, calibrates in zip(
            _split(samples), [True, False], strict=True
        )
        for batch in samples.batches(places)
    ]
    batch, outputs, _ = cases[0]
    comparer = Comparer()
    comparer.add(batch, outputs, served.runner.answer(batch.inputs))
    error = comparer.worst().output_error or 0
    return Reference(cases, is_repeatable=error <= agreement.ROUNDING)


class Conversion(NamedTuple):
    path: str  # for a worker to load
    keys: Keys
    has_free_batch: bool
    weights: str | None = None


def _for_keras(job: GraphJob) -> Conversion:
    """Nothing is converted. Keras takes the inputs in its own order."""
    from tfgauge.from_keras import serving

    serving.check_may_load(job)
    name_of = {feed.node: feed.name for feed in job.feeds}
    nodes = [node_of(tensor) for tensor in job.signature.inputs.values()]
    if unused := [node for node in nodes if node not in name_of]:
        raise UserError(f"Keras needs {unused[0]}, which the model never uses.")
    keys = Keys(
        inputs={name_of[node]: name_of[node] for node in nodes},
        outputs={name: name for name in job.output_places},
    )
    model = job.model
    weights = (model.weights_from or None) if job.asked.weights else None
    return Conversion(model.path, keys, True, weights)


def _write(samples: Samples, variant: Variant, stem: str, is_free: bool) -> str:
    job = cast(GraphJob, samples.job)
    stem += "any" if is_free else str(job.batch_size)
    is_compiled = variant is Variant.XLA
    saved_model = f"{stem}_{'xla' if is_compiled else 'graph'}"
    if not os.path.exists(saved_model):  # the TFLite variants share one
        writing.write_saved_model(
            job, f"{saved_model}_part", is_free, is_compiled
        )
        os.rename(f"{saved_model}_part", saved_model)
    if not variant.is_lite:
        return saved_model
    calibration = []
    if variant is Variant.TFLITE_INT8:
        keys = writing.keys_of(job).inputs
        for batch in samples.batches(_split(samples)[0]):
            calibration.append({keys[n]: batch.inputs[n] for n in keys})
    converted = writing.to_tflite(saved_model, variant.is_lossy, calibration)
    with open(f"{stem}_{variant.value}.tflite", "wb") as file:
        file.write(converted)
    return file.name


def convert(variant: Variant, folder: str, served: Served) -> Conversion:
    """For any batch size if that can be done, which for TFLite's loops it
    cannot, and else for this worker's."""
    if variant.is_of_keras:
        return _for_keras(cast(GraphJob, served.job))
    samples = _for_converting(served)
    keys = writing.keys_of(cast(GraphJob, samples.job))
    stem = os.path.join(folder, "batch_")
    quiet = contextlib.redirect_stdout(io.StringIO())
    with quiet, tf_logs.native_output_silenced():
        if any(feed.batched for feed in samples.job.feeds):
            with contextlib.suppress(UserError):
                path = _write(samples, variant, stem, is_free=True)
                return Conversion(path, keys, True)
        path = _write(samples, variant, stem, is_free=False)
        return Conversion(path, keys, False)
