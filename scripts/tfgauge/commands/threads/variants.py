"""Make the variants of a model, and judge their answers against the graph's.

One worker has the user's model, and has run it: so the check for side effects
has been passed. It converts the model and gives the reference outputs. A
variant is then a file like any other, which the timed workers load.
"""

import contextlib
import dataclasses
import functools
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from typing import NamedTuple

from tfgauge import common
from tfgauge.base import console, files
from tfgauge.commands.threads import worker_tasks
from tfgauge.commands.threads.worker_tasks import (
    Conversion,
    Facts,
    Reference,
)
from tfgauge.commands.threads.workers import (
    Environment,
    Failed,
    Plan,
    Setting,
    Worker,
    Workload,
)
from tfgauge.core import agreement
from tfgauge.core.agreement import Agreement, Comparer
from tfgauge.core.request import Example
from tfgauge.core.result_keys import Exclusion, Variant
from tfgauge.core.samples import Arrays
from tfgauge.graph.converting.writing import Keys

# Keras runs the graph's own kernels, slowly. A few samples show that it has
# loaded the same model.
_SECONDS_TO_JUDGE_KERAS = 1


class Verdict(NamedTuple):
    """On a setting's answers."""

    agreement: Agreement
    samples: int = 0  # that it was judged on
    excluded: Exclusion | None = None  # why it is not to be recommended
    file_bytes: int | None = None


class Original(NamedTuple):
    """What is known of the user's model at one batch size."""

    workload: Workload
    facts: Facts


def _as_examples(inputs: Arrays) -> tuple[Example, ...]:
    return tuple(
        Example(name, True, array.shape, array.dtype.name, array)
        for name, array in inputs.items()
    )


def _size_of(path: str) -> int:
    paths = files.all_under(path) if os.path.isdir(path) else [path]
    return sum(map(files.size, paths))


def _answer_of(worker: Worker, keys: Keys | None, inputs: Arrays) -> Arrays:
    """Both are under the names that the user's model has."""
    if keys:
        inputs = {key: inputs[name] for name, key in keys.inputs.items()}
    outputs = worker.call(
        functools.partial(worker_tasks.answer, inputs), runs=1
    )
    if not keys:
        return outputs
    if lacking := set(keys.outputs.values()) - outputs.keys():
        raise Failed(f"it lacks the output {min(lacking)}")
    return {name: outputs[key] for name, key in keys.outputs.items()}


class Variants:
    """Each thing is made when it is first needed, and once."""

    def __init__(
        self,
        plan: Plan,
        compared: Iterable[Variant] = (Variant.GRAPH,),
        max_error: float = agreement.ROUNDING,
    ) -> None:
        self.plan = plan
        self.compares = set(compared) != {Variant.GRAPH}
        self.max_error = max_error
        self.warnings: list[str] = []
        self._folder: str | None = None  # for the converted files
        self._worker: Worker | None = None
        self._originals: dict[int | None, Original] = {}  # by batch size
        self._references: dict[int | None, Reference] = {}
        self._conversions: dict[tuple[Variant, int | None], Conversion] = {}
        self._failures: dict[Variant, str] = {}
        self._verdicts: dict[
            tuple[Variant, int | None, Environment], Verdict
        ] = {}

    def _worker_at(self, batch_size: int | None) -> Worker:
        worker = self._worker
        is_alive = worker is not None and worker.process.is_alive()
        if worker and is_alive and worker.setting.batch_size == batch_size:
            return worker
        self.rest()
        plan = dataclasses.replace(self.plan, warmup=0)
        self._worker = Worker(plan, Setting(batch_size=batch_size))
        self._worker.wait_until_ready()
        return self._worker

    def rest(self) -> None:
        """End the worker, to free its memory. It is started again if needed."""
        if self._worker:
            self._worker.close()
        self._worker = None

    def close(self) -> None:
        self.rest()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def original(self, batch_size: int | None) -> Original:
        if batch_size not in self._originals:
            worker = self._worker_at(batch_size)
            facts = worker.call(worker_tasks.facts)
            self._originals[batch_size] = Original(worker.ready.workload, facts)
        return self._originals[batch_size]

    def _reference(self, batch_size: int | None) -> Reference:
        if batch_size not in self._references:
            runs = self.original(batch_size).facts.sample_count
            found = self._worker_at(batch_size).call(
                worker_tasks.reference, runs
            )
            if not found.is_repeatable:
                self.warnings.append(
                    "The model gives other outputs on each run, so no variant "
                    "can be shown to agree with it."
                )
            self._references[batch_size] = found
        return self._references[batch_size]

    def conversion(
        self, variant: Variant, batch_size: int | None
    ) -> Conversion:
        for (made, size), conversion in self._conversions.items():
            fits = conversion.has_free_batch or size == batch_size
            if made is variant and fits:
                return conversion
        if variant in self._failures:
            raise Failed(self._failures[variant])
        worker = self._worker_at(batch_size)
        if not variant.is_of_keras:
            console.note(f"Converting the model for {variant.value}...")
        self._folder = self._folder or tempfile.mkdtemp()
        task = functools.partial(worker_tasks.convert, variant, self._folder)
        try:
            conversion = worker.call(task, worker_tasks.MOST_TO_CALIBRATE_ON)
        except Failed as error:
            prefix = "" if variant.is_of_keras else "it was not converted: "
            self._failures[variant] = f"{prefix}{error}"
            raise Failed(self._failures[variant]) from None
        self._conversions[variant, batch_size] = conversion
        return conversion

    def plan_of(self, conversion: Conversion, setting: Setting) -> Plan:
        """For a worker that loads the conversion."""
        workload, facts = self.original(setting.batch_size)
        keys = conversion.keys.inputs
        inputs = {keys[name]: facts.timed_inputs[name] for name in keys}
        asked = dataclasses.replace(
            self.plan.asked,
            path=conversion.path,
            weights=conversion.weights,
            examples=_as_examples(inputs),
            shapes={},
            values={},
            outputs=(),
            signature=None,
            tags=None,
            layer_outputs={},
            dtype_policy=None,
            decode=None,
        )
        if not setting.variant.is_of_keras:
            asked = dataclasses.replace(asked, imports=(), allow_code=False)
        if setting.variant.is_lite:
            asked = dataclasses.replace(asked, op_libraries=())
        return dataclasses.replace(
            self.plan,
            asked=asked,
            backend=common.backend_for(conversion.path),
            samples=None,
            workload=workload,
        )

    def plan_for(self, setting: Setting) -> Plan:
        """What this setting's workers load. It may raise Failed."""
        if not self.compares and not self.plan.samples:
            return self.plan
        workload, facts = self.original(setting.batch_size)
        if self.compares:
            self._reference(setting.batch_size)
        if setting.variant is not Variant.GRAPH:
            conversion = self.conversion(setting.variant, setting.batch_size)
            return self.plan_of(conversion, setting)
        # Only one batch, so that the file is not in a timed worker's memory.
        real = {name: facts.timed_inputs[name] for name in facts.sample_names}
        asked = dataclasses.replace(
            self.plan.asked, examples=_as_examples(real)
        )
        return dataclasses.replace(
            self.plan, asked=asked, samples=None, workload=workload
        )

    def prepare(self, settings: Iterable[Setting]) -> None:
        """Do all the converting before anything is timed."""
        for setting in sorted(settings, key=lambda each: each.batch_size or 0):
            with contextlib.suppress(Failed):  # its row will say why
                self.plan_for(setting)
        self.rest()

    def _exclusion(
        self, setting: Setting, found: Agreement, count: int
    ) -> Exclusion | None:
        facts = self.original(setting.batch_size).facts
        is_proof = count and facts.are_varied and not facts.why_not_real
        if setting.variant.is_lossy and not is_proof:
            return "unproven"
        return None if found.is_within(self.max_error) else "differs"

    def judge(self, worker: Worker, keys: Keys | None) -> Verdict:
        """Have a worker answer the samples. Without `keys`, it has the model's
        own names."""
        setting = worker.setting
        cases = self._reference(setting.batch_size).cases
        if setting.variant is Variant.TFLITE_INT8:
            cases = [case for case in cases if not case.calibrates]
        end = math.inf
        if setting.variant.is_of_keras:
            end = time.monotonic() + _SECONDS_TO_JUDGE_KERAS
        comparer = Comparer()
        count = 0
        for batch, expected, _ in cases:
            outputs = _answer_of(worker, keys, batch.inputs)
            comparer.add(batch, expected, outputs)
            count += batch.samples
            if time.monotonic() > end:
                break
        found = comparer.worst()
        return Verdict(found, count, self._exclusion(setting, found, count))

    def _verdict_on_the_graph(self, batch_size: int | None) -> Verdict:
        """It is the reference, but NaN does not agree even with itself."""
        cases = self._reference(batch_size).cases
        comparer = Comparer()
        for batch, outputs, _ in cases:
            comparer.add(batch, outputs, outputs)
        return Verdict(
            comparer.worst(), sum(each.batch.samples for each in cases)
        )

    def _new_verdict(self, worker: Worker) -> Verdict:
        setting = worker.setting
        file_bytes = worker.ready.workload.file_bytes
        if setting.variant is not Variant.GRAPH:
            conversion = self.conversion(setting.variant, setting.batch_size)
            verdict = self.judge(worker, conversion.keys)
            if not setting.variant.is_of_keras:
                file_bytes = _size_of(conversion.path)
        elif not self.compares:
            verdict = Verdict(Agreement(None if setting.env else 0.0))
        elif setting.env:  # a variable can lower the precision
            verdict = self.judge(worker, None)
        else:
            verdict = self._verdict_on_the_graph(setting.batch_size)
        return verdict._replace(file_bytes=file_bytes)

    def verdict(self, worker: Worker) -> Verdict:
        """On a ready worker's setting. Threads change only the rounding, so one
        worker answers for all that differ in those."""
        setting = worker.setting
        key = setting.variant, setting.batch_size, setting.env
        if key not in self._verdicts:
            self._verdicts[key] = self._new_verdict(worker)
        return self._verdicts[key]
