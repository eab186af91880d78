"""The backend for TFLite files."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from tfgauge.base.errors import UserError, how_many, joined, worded
from tfgauge.core import feed_plans, layers
from tfgauge.core.backend import (
    DEVICE_FILE,
    VIEW_OF_A_RUN,
    Backend,
    Job,
    Signature,
    TensorEntry,
    TensorGroups,
    Traffic,
)
from tfgauge.core.layers import ByLayer
from tfgauge.core.lifetimes import Buffers
from tfgauge.core.request import ParsedRequest
from tfgauge.core.table import Table
from tfgauge.lite import arena, counting, interpreter
from tfgauge.lite.interpreter import LiteRunner
from tfgauge.lite.jobs import Inputs, LiteJob
from tfgauge.readers.tflite import schema
from tfgauge.readers.tflite.schema import LiteFile

_IS_CONVERTED = (
    "it is converted already; compare_runs sets it against its source"
)
_NO_LAYERS = "it has no Keras layers"
_NO_OP_TIMES = "its interpreter gives no times by op"
_NO_PREDICTION = "no latency is predicted for it"


def _tensor_groups(
    file: LiteFile, signature: schema.LiteSignature
) -> TensorGroups:
    tensors = file.subgraphs[signature.subgraph].tensors

    def entry(name: str, index: int) -> TensorEntry:
        return {
            "name": name,
            "tensor": tensors[index].name,
            "dtype": tensors[index].dtype,
            "shape": tensors[index].signature,
        }

    return {
        "inputs": [entry(*pair) for pair in signature.inputs.items()],
        "outputs": [entry(*pair) for pair in signature.outputs.items()],
    }


@dataclasses.dataclass
class LiteBackend(Backend):
    file: LiteFile

    kind = "a TFLite model"
    has_arena = True
    cannot_honour: ClassVar[Mapping[str, str]] = {
        "--model": "its weights are inside it",
        "-o": "a run computes all of a signature's outputs",
        "--tags": "it has no tags",
        "--train": "it has no gradients",
        "--op_library": "TensorFlow does not run it",
        "--import": _NO_LAYERS,
        "--allow_code": _NO_LAYERS,
        "--layer_output": _NO_LAYERS,
        "--dtype_policy": _NO_LAYERS,
        "--lora": _NO_LAYERS,
        "--decode": _NO_LAYERS,
        "--inter_op_threads": (
            "its ops run one at a time. {--intra_op_threads} sets its threads"
        ),
        # Those of model_prof.
        VIEW_OF_A_RUN: _NO_OP_TIMES,
        "--timeline": _NO_OP_TIMES,
        "--run_meta": _NO_OP_TIMES,
        "--save_run_meta": _NO_OP_TIMES,
        "--op_log": _NO_OP_TIMES,
        # Those of cost_analysis.
        "--rewriter_config": "Grappler does not rewrite it",
        "--per_node_report": f"{_NO_OP_TIMES}; model_prof counts each op",
        "--verbose": f"{_NO_OP_TIMES}; model_prof counts each op",
        "--estimator": _NO_PREDICTION,
        "--recalibrate": _NO_PREDICTION,
        "--save_device": _NO_PREDICTION,
        DEVICE_FILE: f"{_NO_PREDICTION}; a device's name gives bounds",
        # Those of thread_bench.
        "--cpu_num": "it has no devices",
        "--xla": "XLA does not compile it",
        "--variants": _IS_CONVERTED,
        "--max_error": _IS_CONVERTED,
        "--save_best": _IS_CONVERTED,
        "--dump_timeline": _NO_OP_TIMES,
    }

    @classmethod
    def of(cls, file: LiteFile) -> LiteBackend:
        signatures = {
            key: Signature(
                inputs={name: name for name in signature.inputs},
                outputs={name: name for name in signature.outputs},
            )
            for key, signature in file.signatures.items()
        }
        return cls(file.path or "(in memory)", "TFLite", signatures, [], file)

    @classmethod
    def needs_tensorflow(cls) -> bool:
        return not interpreter.has_litert()

    def choose_signature(self, asked: ParsedRequest) -> str | None:
        if asked.signature and "" in self.signatures:
            raise UserError(f"{self.path} has no signatures.")
        return super().choose_signature(asked)

    def file_bytes(self) -> int:
        return len(self.file.data)

    def list_io(self) -> dict[str, TensorGroups]:
        return {
            key: _tensor_groups(self.file, signature)
            for key, signature in self.file.signatures.items()
        }

    def plan(self, asked: ParsedRequest) -> InterpreterJob:
        self.refuse(asked.flags_used())
        signature = self.file.signatures[self.choose_signature(asked) or ""]
        inputs = Inputs(self.path, self.file, signature)
        feeds = inputs.feeds(asked)
        warnings = self.warnings + inputs.resized(feeds)
        for warning in feed_plans.unused_batch_size(asked, feeds):
            advice = worded("{-i NAME=SHAPE} resizes one all the same.")
            warnings.append(joined(" ", [warning, advice]))
        return InterpreterJob(
            backend=self,
            asked=asked,
            file=self.file,
            signature=signature,
            feeds=feeds,
            outputs=list(signature.outputs),
            outputs_note=f"signature {signature.key}" if signature.key else "",
            weights_note="in the file",
            warnings=warnings,
        )


class InterpreterJob(LiteJob):
    """A TFLite model's job, with all that the tools do with one."""

    def where_it_runs(self, with_threads: bool) -> list[str]:
        if not self.runtime:
            return []
        threads = ", " + how_many(self.asked.intra_op_threads or 1, "thread")
        return [f"Runtime:  {self.runtime}{threads if with_threads else ''}"]

    def count(self, static: bool, sparsity: bool = False) -> Table:
        return counting.count(self, static, sparsity)

    def by_layer(self, table: Table, depth: int | None) -> ByLayer:
        layer_of = layers.layer_names(table, depth)
        return layers.roll_up(table, layer_of, with_shapes=True)

    def start(self) -> LiteRunner:
        return LiteRunner(self)

    def check_can_run(self) -> None:
        interpreter.check_does_not_abort(self)

    def buffers(self, static: bool) -> Buffers:
        walk = counting.from_shapes(self)
        tensors = walk.tensors[walk.first].values()
        if not static and any(tensor.shape is None for tensor in tensors):
            walk = counting.from_a_run(self) or walk
        return arena.buffers(counting.TableBuilder(self, walk))

    def traffic(self, table: Table) -> Traffic:
        return counting.traffic(self, table)

    def at_batch(self, batch_size: int) -> Job:
        asked = dataclasses.replace(self.asked, batch_size=batch_size)
        return self.backend.plan(asked)
