"""Run a TFLite job: in ai_edge_litert if that is there, and else in tf.lite."""

import contextlib
import functools
import importlib.util
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfgauge.base import files, processes, tensor_types, tf_logs
from tfgauge.base.errors import (
    CannotRunError,
    UserError,
    first_line,
    name_a_few,
    option,
    worded,
)
from tfgauge.base.tensor_types import Array
from tfgauge.core import feed_plans
from tfgauge.core.formulas.rules import Unknown
from tfgauge.core.timing import Runnable
from tfgauge.lite import inference, jobs, operands
from tfgauge.lite.jobs import LiteJob
from tfgauge.lite.operands import Operand
from tfgauge.lite.walk import Known
from tfgauge.readers.protos.nodes import Node
from tfgauge.readers.tflite.schema import LiteFile

_FAILURES = (RuntimeError, ValueError)


def _check_flex_ops(file: LiteFile) -> None:
    """They are TensorFlow's own ops, and can do all that those can."""
    nodes: list[Node] = []
    for operator in operands.flex_ops(file):
        try:
            node = operands.flex_node(file, operator)
        except Unknown as reason:
            raise UserError(
                f"This model was not run: {operator.type} cannot be checked, "
                f"since {reason}.",
                worded("Pass {--allow_side_effects} if you trust it."),
            ) from None
        node.name = f"{operator.type}_{len(nodes) + 1}"
        node.input[:] = ["unknown"] * max(2, len(operator.inputs))
        nodes.append(node)
    if not nodes:
        return
    import tensorflow as tf

    from tfgauge.graph.running import safety

    safety.check(nodes, tf.compat.v1.GraphDef(), other_way=option("--static"))


def has_litert() -> bool:
    return importlib.util.find_spec("ai_edge_litert") is not None


def _runtime(file: LiteFile) -> tuple[Any, str]:
    """The module that has the Interpreter, and its name for the report."""
    has_flex_ops = any(operands.flex_ops(file))  # which only TensorFlow has
    if has_litert() and not has_flex_ops:
        package = importlib.import_module("ai_edge_litert")
        module = importlib.import_module("ai_edge_litert.interpreter")
        version = getattr(package, "__version__", "")
        return module, f"ai_edge_litert {version}".strip()
    tf_logs.import_tensorflow()
    import tensorflow as tf

    return tf.lite, f"tf.lite {tf.__version__}"


def _within(seconds: float, action: Callable[[], list[Any]]) -> list[Any]:
    """An interpreter cannot be stopped, so it gets a thread of its own."""
    outcome = processes.in_a_thread(action, seconds)
    if not outcome.done():
        raise UserError(
            worded(
                "The run did not end within {seconds} s. Pass a higher "
                "{--timeout}, or {--static}.",
                seconds=f"{seconds:g}",
            )
        )
    return outcome.result()


class LiteRunner(Runnable):
    """An interpreter with its inputs made. It sets job.runtime.

    With `keeps_tensors` it runs each op as the file has it, and frees nothing.
    """

    def __init__(self, job: LiteJob, keeps_tensors: bool = False) -> None:
        self.job = job
        self._file = job.file
        self._signature = job.signature
        self._has_run = False
        if not job.asked.allow_side_effects:
            _check_flex_ops(self._file)
        feed_plans.check_room(
            job.feeds, weight_bytes=0
        )  # they stay in the file
        rng = np.random.default_rng(job.asked.seed)
        self._inputs = {int(feed.node): feed.make(rng) for feed in job.feeds}
        module, job.runtime = _runtime(self._file)
        try:
            with tf_logs.native_output_silenced(), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that tf.lite is deprecated
                self._interpreter = self._load(module, keeps_tensors)
                self._invoke = self._prepare()
        except _FAILURES as error:
            raise self._failure(error) from None

    def _load(self, module: Any, keeps_tensors: bool) -> Any:
        path = self._file.path
        options: dict[str, Any] = {"model_path": path}
        if not path or files.has_scheme(path):
            options = {"model_content": bytes(self._file.data)}
        if threads := self.job.asked.intra_op_threads:
            options["num_threads"] = threads
        if keeps_tensors:
            resolvers = getattr(module, "experimental", module).OpResolverType
            options["experimental_preserve_all_tensors"] = True
            options["experimental_op_resolver_type"] = (
                resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            )
        return module.Interpreter(**options)

    def _prepare(self) -> Callable[[dict[int, Array]], list[Any]]:
        """Only a signature's runner reaches a subgraph other than the first."""
        interpreter = self._interpreter
        signature = self._signature
        if signature.subgraph:
            runner = interpreter.get_signature_runner(signature.key)

            def call(inputs: dict[int, Array]) -> list[Any]:
                named = {n: inputs[i] for n, i in signature.inputs.items()}
                outputs = runner(**named)
                return [outputs[name] for name in signature.outputs]

            return call

        tensors = self._file.subgraphs[0].tensors
        for index, values in self._inputs.items():
            if values.shape != tensors[index].shape:
                interpreter.resize_tensor_input(index, values.shape)
        interpreter.allocate_tensors()

        def invoke(inputs: dict[int, Array]) -> list[Any]:
            for index, values in inputs.items():
                interpreter.set_tensor(index, values)
            interpreter.invoke()
            return [
                interpreter.get_tensor(i) for i in signature.outputs.values()
            ]

        return invoke

    def close(self) -> None:
        """An interpreter is freed with its last reference."""

    def for_another_client(self) -> "LiteRunner":
        """An interpreter serves only one at a time."""
        other = LiteRunner(self.job)
        other.run()
        return other

    def _failure(self, error: Exception) -> CannotRunError:
        # Its messages follow each other with no space between.
        cause = re.split(r"\.(?=[A-Z])", first_line(error))[0]
        if "Select TensorFlow op" in cause:
            types = sorted({op.type for op in operands.flex_ops(self._file)})
            cause = f"it lacks TensorFlow's ops ({name_a_few(types, 3)})"
        return CannotRunError(
            f"{self.job.runtime} cannot run this model: {cause}.",
            worded("{--static} counts it without a run."),
        )

    def _run(self, inputs: dict[int, Array], has_ended: bool) -> list[Any]:
        """A run that `has_ended` before will again, and needs no watching."""
        try:
            if has_ended:
                return self._invoke(inputs)
            with tf_logs.native_output_silenced():
                invoke = functools.partial(self._invoke, inputs)
                return _within(self.job.asked.timeout, invoke)
        except UserError:  # which is a ValueError too
            raise
        except _FAILURES as error:
            raise self._failure(error) from None

    def run(self) -> list[Any]:
        """Run once. Returns the value of each output."""
        outputs = self._run(self._inputs, self._has_run)
        self._has_run = True
        return outputs

    def answer(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        other = {
            int(feed.node): inputs[feed.name]
            for feed in self.job.feeds
            if feed.name in inputs
        }
        stored = self._run(self._inputs | other, has_ended=False)
        tensors = self._file.subgraphs[self._signature.subgraph].tensors
        outputs = {}
        for (name, index), array in zip(
            self._signature.outputs.items(), stored, strict=True
        ):
            scale = jobs.scale_of(self._file, tensors[index])
            outputs[name] = scale.to_real(array) if scale else np.asarray(array)
        return outputs

    def tensors(self) -> Known:
        """What the last run left in the tensors that its ops made."""
        number = self._signature.subgraph
        subgraph = self._file.subgraphs[number]
        made = [index for op in subgraph.operators for index in op.outputs]
        found = {}
        for index in [*subgraph.inputs, *made]:
            tensor = subgraph.tensors[index]
            if tensor.dtype in tensor_types.OPAQUE - {"string"}:
                continue
            try:
                values = self._interpreter.get_tensor(index, number)
            except ValueError:  # it has no memory, as when it is empty
                continue
            values = np.asarray(values)
            is_small = inference.can_hold_values(tensor, values.shape)
            found[index] = Operand(values.shape, values if is_small else None)
        return found


def check_does_not_abort(job: LiteJob) -> None:
    """Some models for microcontrollers make the interpreter abort."""
    _, job.runtime = _runtime(job.file)  # so that it is imported once

    def attempt() -> None:
        with contextlib.suppress(Exception):  # the real run will report it
            LiteRunner(job).run()

    if crash := processes.run_isolated(attempt, patience=0):
        raise CannotRunError(
            f"{job.runtime} ends with {crash.signal_name} on this model."
        )
