"""Run a job in a session of its own, with its weights and feeds."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfgauge.base import tensor_types, tf_logs, tf_private
from tfgauge.base.errors import UserError, first_line
from tfgauge.base.tensor_types import (
    Array,
    byte_size,
)
from tfgauge.core import feed_plans, timing
from tfgauge.core.backend import Job
from tfgauge.core.table import Table
from tfgauge.core.timing import ConfigProto, Runnable, TypicalRun
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import cpu_rewrites, failures, op_times, safety
from tfgauge.graph.running.traces import TracedRun
from tfgauge.readers.protos import op_types
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    Nodes,
    copy_node,
    declared_dtype,
    declared_shape,
    dtype_of,
    graph_of,
    is_control,
    make_node,
    make_placeholder,
    node_of,
    split_tensor,
)

_USUAL_TRACES = 5
_ALIGNMENT = 64


def _variable_bytes(job: GraphJob) -> int:
    return sum(
        byte_size(declared_dtype(node), declared_shape(node))
        for node in job.nodes.values()
        if node.op in op_types.VARIABLES
    )


def _add_loader(graph_def: GraphDef, variable: Node) -> str:
    """Add an op NAME that sets the variable from a feed NAME/value."""
    name = f"load_weights/{variable.name}"
    dtype = declared_dtype(variable)
    value = make_placeholder(f"{name}/value", dtype, None)
    inputs = [variable.name, value.name]
    if variable.op == "VarHandleOp":
        assign = make_node(
            f"{name}/set", "AssignVariableOp", inputs, dtype={"type": dtype}
        )
    else:
        assign = make_node(
            f"{name}/set",
            "Assign",
            inputs,
            T={"type": dtype},
            validate_shape={"b": False},
        )
    done = make_node(name, "NoOp", ["^" + assign.name])
    graph_def.node.extend([value, assign, done])
    return name


def _import_graph(graph_def: GraphDef, path: str) -> Any:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        try:
            tf.import_graph_def(graph_def, name="")
        except (ValueError, TypeError, tf.errors.OpError) as error:
            raise UserError(
                f"TensorFlow cannot import {path}: {first_line(error)}."
            ) from None
    return graph


def _aligned(array: Array) -> Array:
    """TensorFlow copies a feed at every run unless it starts at a multiple of
    64 bytes, so a latency would depend on where numpy happened to put it."""
    import numpy as np

    if array.dtype.hasobject or not array.ndim:
        return array
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    moved = room[start : start + array.nbytes].view(array.dtype)
    moved = moved.reshape(array.shape)
    moved[...] = array
    return moved


def _with_slot(tensor: str) -> str:
    """A tensor's name as a session wants it: 'a:0', not 'a'."""
    name, slot = split_tensor(tensor)
    return f"{name}:{slot}"


def _graph_element(graph: Any, nodes: Nodes, fetch: str) -> Any:
    """The tensor to fetch; or its op, where it has no value to hand back."""
    handles = (tensor_types.RESOURCE, tensor_types.VARIANT)
    if is_control(fetch) or dtype_of(nodes, fetch) in handles:
        return graph.get_operation_by_name(node_of(fetch))
    return graph.get_tensor_by_name(_with_slot(fetch))


class Runner(Runnable):
    """A session that is ready to run a job. Use it in a `with` statement.

    `nodes` may replace the job's graph. Any failure is a UserError.
    """

    def __init__(
        self, job: Job, config: ConfigProto, nodes: Nodes | None = None
    ) -> None:
        import tensorflow as tf

        if not isinstance(job, GraphJob):
            raise UserError(f"A session cannot run {job.backend.kind}.")
        self.job = job
        self.config = config
        self._init_failures: list[str] = []
        nodes = job.setup | (nodes or cpu_rewrites.runnable_nodes(job))
        feed_plans.check_room(job.feeds, _variable_bytes(job))
        self.feed = self._make_feed(nodes)
        if not job.asked.allow_side_effects:
            safety.check(
                nodes.values(), job.model.graph, self._given_strings(nodes)
            )

        graph_def = graph_of(nodes.values(), job.model.graph)
        loaders = {
            name: _add_loader(graph_def, nodes[name])
            for name in job.weights
            if name in nodes
        }
        graph = _import_graph(graph_def, job.model.path)
        start = graph.create_op("NoOp", [], name="start")
        self.fetches = [_graph_element(graph, nodes, f) for f in job.fetches]
        try:
            self.session = tf.compat.v1.Session(graph=graph, config=config)
        except (tf.errors.OpError, ValueError, TypeError) as error:
            raise failures.cannot_run(error) from None
        # Some versions log their first run, whatever the level of their logs.
        with tf_logs.native_output_silenced():
            self._run(start, {})
        self._load_weights(loaders)
        self._run_setup_ops()

    def close(self) -> None:
        self.session.close()

    def for_another_client(self) -> "Runner":
        """A session serves any number at once."""
        return self

    def _make_feed(self, nodes: Nodes) -> dict[str, Array]:
        import numpy as np

        rng = np.random.default_rng(self.job.asked.seed)
        return {
            _with_slot(feed.node): _aligned(feed.make(rng))
            for feed in self.job.feeds
            if feed.node in nodes
        }

    def _given_strings(self, nodes: Nodes) -> Iterator[bytes]:
        """Those of the feeds and the variables, any of which may be a path."""
        import numpy as np
        import tensorflow as tf

        arrays = list(self.feed.values())
        for name, read in self.job.weights.items():
            if (
                name in nodes
                and declared_dtype(nodes[name]) == tensor_types.STRING
            ):
                arrays.append(np.asarray(read(), object))
        for array in arrays:
            if array.dtype == object:
                yield from map(tf.compat.as_bytes, array.flat)

    def _load_weights(self, loaders: dict[str, str]) -> None:
        values = {
            f"{loader}/value:0": self.job.weights[variable]()
            for variable, loader in loaders.items()
        }
        if values:
            self._run(list(loaders.values()), values)

    def _run_setup_ops(self) -> None:
        """One that fails is a warning, since the outputs may not need it."""
        for op in self.job.setup_ops:
            try:
                self._run(op, {})
            except UserError as error:
                self._init_failures.append(f"An init op failed. {error.cause}")
        self.job.warnings += self._init_failures

    def _has_kernels(self) -> bool:
        """Can the graph be placed on devices, and its kernels be made?

        Making a callable does just that, and runs nothing.
        """
        import tensorflow as tf
        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        targets = [node_of(fetch) for fetch in self.job.fetches]
        options = CallableOptions(feed=list(self.feed), target=targets)
        try:
            tf_private.make_callable(self.session, options)
        except tf.errors.OpError:
            return False
        return True

    def _run(self, fetches: Any, feed: dict[str, Array], *tracing: Any) -> Any:
        import tensorflow as tf

        try:
            return self.session.run(fetches, feed, *tracing)
        except tf.errors.DeadlineExceededError:
            failure = failures.timed_out(self.job)
        except tf.errors.ResourceExhaustedError as error:
            failure = failures.out_of_memory(error)
        except (tf.errors.OpError, ValueError, TypeError) as error:
            if self._has_kernels():
                failure = failures.failed(self.job, error, self._init_failures)
            else:
                failure = failures.cannot_run(error)
        raise failure

    def run(self) -> list[Any]:
        """Run once. Returns the value of each output; None for an op."""
        values: list[Any] = self._run(self.fetches, self.feed)
        return values

    def answer(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        import numpy as np

        other = {
            _with_slot(feed.node): inputs[feed.name]
            for feed in self.job.feeds
            if feed.name in inputs and _with_slot(feed.node) in self.feed
        }
        values = self._run(self.fetches, self.feed | other)
        return {
            name: np.asarray(values[place])
            for name, place in self.job.output_places.items()
            if values[place] is not None
        }

    def trace(self, also: Iterable[str] = ()) -> TracedRun:
        """Run once with a full trace, and fetch these further tensors."""
        import tensorflow as tf

        v1 = tf.compat.v1
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        run_meta = v1.RunMetadata()
        further = {tensor: _with_slot(tensor) for tensor in also}
        _, values = self._run(
            [self.fetches, further], self.feed, options, run_meta
        )
        return TracedRun(run_meta, values)

    def trace_several(self, count: int | None) -> list[TypicalRun]:
        """Traced runs, quickest first."""

        def trace_once() -> TypicalRun:
            start = time.perf_counter()
            run_meta = self.trace().run_meta
            return TypicalRun(1000 * (time.perf_counter() - start), run_meta)

        runs = timing.repeat(trace_once, count, _USUAL_TRACES)
        return sorted(runs, key=lambda run: run.milliseconds)

    def time_ops(self, table: Table, runs: int | None) -> TypicalRun:
        traced = self.trace_several(runs)
        op_times.charge(table, self.job, [run.run_meta for run in traced])
        return traced[(len(traced) - 1) // 2]


def trace_in_order(
    job: GraphJob, config: ConfigProto, also: Iterable[str]
) -> TracedRun:
    """A trace to count from: each loop runs one iteration at a time."""
    nodes = cpu_rewrites.runnable_nodes(job)
    for name, node in nodes.items():
        if node.op in op_types.ENTERS:
            nodes[name] = copy_node(node)
            nodes[name].attr["parallel_iterations"].i = 1
    with Runner(job, config, nodes) as runner:
        return runner.trace(also)._replace(is_as_given=True)
