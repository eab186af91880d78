"""The backend for TensorFlow's graphs, and for all that is traced into one."""

from __future__ import annotations

import dataclasses
import functools
import time
from typing import Protocol

from tfgauge.base import files, machine
from tfgauge.base.tensor_types import dtype_name
from tfgauge.core import description, feed_plans, timing
from tfgauge.core.backend import (
    USUAL_SIGNATURES,
    Allocations,
    Backend,
    Signature,
    TensorEntry,
    TensorGroups,
    Traffic,
)
from tfgauge.core.feed_plans import GivenInput
from tfgauge.core.layers import ByLayer
from tfgauge.core.lifetimes import Buffers
from tfgauge.core.request import ParsedRequest, Purpose
from tfgauge.core.table import Table
from tfgauge.core.timing import ConfigProto
from tfgauge.graph.counting import counting, layer_rows, nonzeros
from tfgauge.graph.job import GraphJob, GraphModel
from tfgauge.graph.planning import (
    endpoints,
    feeds,
    inline,
    outputs,
    table_init,
    weights,
)
from tfgauge.graph.planning.inline import FlatGraph
from tfgauge.graph.running import (
    grappler,
    op_times,
    session,
    simulation,
    traces,
    traffic,
)
from tfgauge.graph.running.session import Runner
from tfgauge.readers.protos import op_types
from tfgauge.readers.protos.nodes import (
    Nodes,
    by_name,
    declared_shape,
    dtype_of,
    node_of,
)

# A graph's inputs and likely outputs, for --list_io.


def _entry(nodes: Nodes, name: str, tensor: str) -> TensorEntry:
    if node_of(tensor) not in nodes:
        return {
            "name": name,
            "tensor": tensor,
            "dtype": "unknown",
            "shape": None,
        }
    return {
        "name": name,
        "tensor": tensor,
        "dtype": dtype_name(dtype_of(nodes, tensor)),
        "shape": endpoints.stated_shape(nodes, tensor),
    }


def _signature_groups(nodes: Nodes, signature: Signature) -> TensorGroups:
    sides = {"inputs": signature.inputs, "outputs": signature.outputs}
    return {
        side: [_entry(nodes, key, tensor) for key, tensor in tensors.items()]
        for side, tensors in sides.items()
    }


def _graph_groups(model: GraphModel) -> TensorGroups:
    nodes = inline.flatten(model.graph, by_name(model.graph)).nodes
    likely = outputs.likely(nodes)
    optional = [n for n in nodes if nodes[n].op == "PlaceholderWithDefault"]
    fed = endpoints.find_inputs(nodes, likely, optional)
    accounted_for = outputs.setup_and_saving(nodes) | set(fed)
    placeholders = [n for n in nodes if nodes[n].op.startswith("Placeholder")]
    groups = {
        "inputs": fed,
        "likely_outputs": likely,
        "other_inputs": [n for n in placeholders if n not in accounted_for],
        "train_ops": [name for name in model.train_ops if name in nodes],
    }
    return {
        title: [_entry(nodes, tensor, tensor) for tensor in tensors]
        for title, tensors in groups.items()
    }


def _list_io(model: GraphModel) -> dict[str, TensorGroups]:
    if not model.signatures:
        return {"": _graph_groups(model)}
    nodes = by_name(model.graph)
    return {
        key: _signature_groups(nodes, signature)
        for key, signature in model.signatures.items()
    }


class MakeConfig(Protocol):
    """common.session_config"""

    def __call__(
        self, request: ParsedRequest, rewrite: bool = ..., cpus: int = ...
    ) -> ConfigProto: ...


@dataclasses.dataclass
class GraphBackend(Backend):
    model: GraphModel
    make_config: MakeConfig

    kind = "a graph"

    @classmethod
    def of(cls, model: GraphModel, make_config: MakeConfig) -> GraphBackend:
        return cls(
            model.path,
            model.format,
            model.signatures,
            model.warnings,
            model,
            make_config,
        )

    def choose_signature(self, asked: ParsedRequest) -> str | None:
        if self.model.layers and asked.signature in USUAL_SIGNATURES:
            return next(iter(self.signatures))  # as its export would have it
        return super().choose_signature(asked)

    def input_names(self, asked: ParsedRequest) -> list[str]:
        return super().input_names(asked) or [
            node.name
            for node in self.model.graph.node
            if node.op in op_types.PLACEHOLDERS and declared_shape(node) != ()
        ]

    def can_be_fed(self, name: str, asked: ParsedRequest) -> bool:
        is_of_a_node = node_of(name) in by_name(self.model.graph)
        return is_of_a_node or super().can_be_fed(name, asked)

    def file_bytes(self) -> int | None:
        model = self.model
        paths = {model.path, model.weights_from or model.path}
        if not all(map(files.is_file, paths)):
            return None
        in_store = model.store.disk_bytes if model.store else 0
        return sum(map(files.size, paths)) + in_store

    def list_io(self) -> dict[str, TensorGroups]:
        return _list_io(self.model)

    def _given(
        self, asked: ParsedRequest, signature: Signature, flat: FlatGraph
    ) -> dict[str, GivenInput]:
        def find(name: str) -> tuple[str, int]:
            tensor = endpoints.resolve(name, signature.inputs, flat)
            return tensor, endpoints.dtype_to_feed(flat.nodes, tensor)

        given = asked.examples
        if asked.dataset is not None or asked.targets:  # it may have more keys
            used = [e for e in given if self.can_be_fed(e.name, asked)]
            given = tuple(used) if used and used[0].is_named else given
        examples = feed_plans.with_names(
            given,
            self.input_names(asked) if asked.examples else [],
            functools.partial(endpoints.in_order_of_a_list, signature),
        )
        return feed_plans.collect_given(
            asked.shapes, asked.values, examples, find
        )

    def _plan_on(self, model: GraphModel, asked: ParsedRequest) -> SessionJob:
        key = self.choose_signature(asked)
        signature = model.signatures[key] if key else Signature({}, {})
        is_another = asked.signature and not model.keras_step
        if model.training_signature and asked.train and not is_another:
            signature = model.training_signature
        flat = endpoints.flatten(model, asked, signature)
        chosen = outputs.choose(model, asked, key, signature, flat)
        fetches = endpoints.resolve_outputs(chosen.names, signature, flat)
        given = self._given(asked, signature, flat)
        cut = feeds.cut(flat, signature, fetches, given, asked)
        if asked.must_be_runnable:
            endpoints.refuse_unknown_ops(cut.nodes, cut.fetches)
        setup = table_init.setup_for(model, cut.nodes, flat.nodes)
        bound = weights.bind(model, cut.nodes, setup.nodes, asked)
        job = SessionJob(
            backend=self,
            asked=asked,
            model=model,
            signature=signature,
            outputs=chosen.names,
            outputs_note=chosen.note,
            nodes=cut.nodes,
            fetches=cut.fetches,
            output_places=endpoints.places_of_outputs(
                chosen.names, fetches, signature, flat
            ),
            feeds=cut.feeds,
            call_paths=flat.call_paths,
            moved=flat.moved,
            setup=setup.nodes,
            setup_ops=setup.ops,
            weights=bound.readers,
            made_up_weights=bound.made_up,
            weights_note=bound.note,
            device=_device(asked),
            uses_xla=any(inline.FROM_XLA in n.attr for n in cut.nodes.values()),
            is_whole=bool(model.layers)
            and endpoints.are_whole(cut.fetches, cut.feeds, signature, flat),
            warnings=self.warnings + cut.warnings,
        )
        job.warnings += description.stand_in_advice(job, self.model.import_hint)
        job.warnings += outputs.unused_weights(job)
        job.warnings += setup.warnings + bound.warnings
        return job

    def forward_pass(self, asked: ParsedRequest) -> SessionJob:
        """As plan(), but with no training step built on the outputs."""
        if asked.run_meta is not None:
            fed = traces.fed_shapes(asked.run_meta, by_name(self.model.graph))
            asked = dataclasses.replace(asked, shapes=asked.shapes or fed)
        job = self._plan_on(self.model, asked)
        if self.model.at_shapes:
            shapes = {feed.name: feed.shape for feed in job.feeds}
            if (model := self.model.at_shapes(shapes)) is not self.model:
                return self._plan_on(model, asked)
        return job

    def plan(self, asked: ParsedRequest) -> SessionJob:
        job = self.forward_pass(asked)
        if not asked.train:
            return job
        from tfgauge.graph.training import steps

        return steps.training_step(job)


def _device(asked: ParsedRequest) -> str:
    if asked.run_meta is None:
        return machine.chosen_device(asked.cpu_only)
    return traces.device_of(asked.run_meta)


@dataclasses.dataclass(kw_only=True)
class SessionJob(GraphJob):
    """A graph's job, with all that the tools do with one."""

    backend: GraphBackend
    # The text of Grappler's settings, once it has rewritten the graph.
    rewritten_with: str | None = None

    def where_it_runs(self, with_threads: bool) -> list[str]:
        return [f"Device:   {self.device}"]

    def _config(self, rewrite: bool) -> ConfigProto:
        asked = self.asked
        return self.backend.make_config(asked, rewrite, asked.cpu_devices)

    def _tracer(self, static: bool) -> counting.Tracer | None:
        if static:
            return None
        config = self._config(rewrite=False)
        return functools.partial(session.trace_in_order, self, config)

    def count(self, static: bool, sparsity: bool = False) -> Table:
        table = counting.count(self, self._tracer(static))
        if sparsity:
            nonzeros.add_to(table, self, self._config(rewrite=False))
        if self.asked.run_meta is not None:
            op_times.charge(table, self, [self.asked.run_meta])
        return table

    def count_as_it_runs(self, static: bool) -> Table:
        """For time and memory: with the shapes of free ops too, and with work
        whose result is not used."""
        return counting.count(self, self._tracer(static), as_it_runs=True)

    def by_layer(self, table: Table, depth: int | None) -> ByLayer:
        return layer_rows.by_layer(self, table, depth)

    def start(self, rewrite: bool = True) -> Runner:
        return Runner(self, self._config(rewrite))

    def buffers(self, static: bool) -> Buffers:
        table = self.count_as_it_runs(static)
        return simulation.buffers(self, table, at_worst=True)

    def traffic(self, table: Table) -> Traffic:
        return traffic.of_job(self, table)

    def allocations(self) -> Allocations:
        with self.start(rewrite=False) as runner:

            def peak() -> int:
                run_meta = runner.trace().run_meta
                return traces.allocator_peak(run_meta, self.device)

            start = time.monotonic()
            peaks = timing.repeat(peak, None, usual=20, seconds=2, fewest=3)
            seconds = (time.monotonic() - start) / len(peaks)
        return Allocations(peaks, seconds)

    def overlap_bytes(self) -> int | None:
        return simulation.overlap_bytes(
            self, self.count_as_it_runs(static=True)
        )

    def at_batch(self, batch_size: int) -> SessionJob:
        asked = dataclasses.replace(self.asked, batch_size=batch_size)
        if not self.model.at_shapes:  # so its graph is the same
            resized = self.backend.forward_pass(asked).feeds
            return dataclasses.replace(self, asked=asked, feeds=resized)
        job = self.backend.plan(asked)
        if self.rewritten_with is None:
            return job
        return job.as_it_runs(self.rewritten_with)

    def as_it_runs(self, rewriter_config: str = "") -> SessionJob:
        has_plugins = bool(self.asked.op_libraries)
        rewriter = grappler.parse_config(rewriter_config, has_plugins)
        job = grappler.optimize(self, rewriter, self._config(rewrite=True))
        return dataclasses.replace(job, rewritten_with=rewriter_config)

    def compiled(self) -> SessionJob | None:
        if not self.uses_xla:
            return None
        asked = dataclasses.replace(self.asked, purpose=Purpose.LATENCY)
        return self.backend.plan(asked)
