"""Run a job in a session of its own, with its weights and feeds."""

import math
import re
from typing import Any

from tfgauge.base import data_types, machine
from tfgauge.base.errors import UserError, first_line
from tfgauge.base.shapes import byte_size, show_shape
from tfgauge.base.units import show_size
from tfgauge.graph import weights
from tfgauge.graph.job import Job
from tfgauge.graphdef import op_types
from tfgauge.graphdef.names import split_tensor, tensor_name
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    dtype_of,
    graph_of,
    make_node,
    make_placeholder,
)
from tfgauge.run import cpu_rewrites as portable
from tfgauge.run import safety


def _check_room(job: Job) -> None:
    fed = sum(
        byte_size(f.dtype, f.shape) or 64 * math.prod(f.shape or ())
        for f in job.feeds
    )
    variables = [n for n in job.nodes.values() if n.op in op_types.VARIABLES]
    held = sum(
        byte_size(v.attr["dtype"].type, weights.shape(v)) for v in variables
    )
    if 2 * fed + held > (free := machine.free_memory()):
        raise UserError(
            f"The inputs ({show_size(fed)}, and a copy) and weights "
            f"({show_size(held)}) exceed the {show_size(free)} of free "
            "memory. Pass a smaller -i shape or --batch_size, or --static."
        )


class Runner:
    """A session that is ready to run the job. `nodes` may replace its graph."""

    def __init__(
        self,
        job: Job,
        config: Any,
        nodes: Nodes | None = None,
    ) -> None:
        import numpy as np
        import tensorflow as tf

        self.job = job
        nodes = {**job.setup, **(nodes or portable.runnable(job))}
        library = job.model.graph
        _check_room(job)
        rng = np.random.default_rng(job.request.seed)
        self.feed = {
            f.node + ":0": f.make(rng) for f in job.feeds if f.node in nodes
        }
        if not job.request.allow_side_effects:
            texts = (
                t
                for a in self.feed.values()
                if a.dtype == object
                for t in a.flat
            )
            safety.check(
                nodes.values(), library, map(tf.compat.as_bytes, texts)
            )
        graph_def = graph_of(nodes.values(), library)
        loads = {
            name: _loader(graph_def, nodes[name])
            for name in job.weights
            if name in nodes
        }
        with tf.Graph().as_default() as graph:
            try:
                tf.import_graph_def(graph_def, name="")
            except (ValueError, TypeError, tf.errors.OpError) as error:
                raise UserError(
                    f"TensorFlow cannot import {job.model.path}: {first_line(error)}."
                ) from None
        self.fetches = [
            graph.get_operation_by_name(name)
            if slot < 0
            or dtype_of(nodes, tensor_name(name, slot))
            in (data_types.RESOURCE, data_types.VARIANT)
            else graph.get_tensor_by_name(f"{name}:{slot}")
            for name, slot in map(split_tensor, job.fetches)
        ]
        self.session: Any = self._try(
            lambda: tf.compat.v1.Session(graph=graph, config=config)
        )
        values = {
            f"{load}/value:0": job.weights[name]()
            for name, load in loads.items()
        }
        if values:
            self._try(lambda: self.session.run(list(loads.values()), values))
        for op in job.setup_ops:
            try:
                self._try(lambda op=op: self.session.run(op))
            except UserError as error:
                job.warnings.append(
                    f"An init op failed. {error}".split("\n")[0]
                )

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *error: object) -> None:
        self.session.close()

    def _try(self, action: Any) -> Any:
        import tensorflow as tf

        try:
            return action()
        except (tf.errors.OpError, ValueError, TypeError) as error:
            raise UserError(explain(self.job, error)) from None

    def run(self) -> Any:
        return self._try(lambda: self.session.run(self.fetches, self.feed))

    def trace(self, also: tuple[str, ...] = ()) -> tuple[Any, dict[str, Any]]:
        """A traced run's RunMetadata, and the values of further tensors."""
        import tensorflow as tf

        v1 = tf.compat.v1
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        recorded = v1.RunMetadata()
        extra = {t: "{}:{}".format(*split_tensor(t)) for t in also}
        _, values = self._try(
            lambda: self.session.run(
                [self.fetches, extra], self.feed, options, recorded
            )
        )
        return recorded, values


def _loader(graph_def: Any, variable: Node) -> str:
    """Add an op that sets the variable from a feed, and return its name."""
    name, dtype = f"load_weights/{variable.name}", variable.attr["dtype"].type
    value = make_placeholder(f"{name}/value", dtype, None)
    inputs, typed = [variable.name, value.name], {"type": dtype}
    if variable.op == "VarHandleOp":
        assign = make_node(
            f"{name}/set", "AssignVariableOp", inputs, dtype=typed
        )
    else:
        assign = make_node(
            f"{name}/set",
            "Assign",
            inputs,
            T=typed,
            validate_shape={"b": False},
        )
    graph_def.node.extend(
        [value, assign, make_node(name, "NoOp", ["^" + assign.name])]
    )
    return name


def input_advice(job: Job, cause: str) -> str:
    """What to pass, given TensorFlow's words for what went wrong."""
    clash = re.search(r"are (\d+) and (\d+)|batch: (\d+).* batch: (\d+)", cause)
    sizes = {int(n) for n in clash.groups() if n} if clash else set()
    if job.batch_size in sizes and len(sizes) == 2 and "onv" in cause:
        (size,) = sizes - {job.batch_size}
        return (
            f"A batch size may be built in. Try --batch_size {size}, or -i "
            "NAME=SHAPE."
        )
    fed = [f"{feed.name}={show_shape(feed.shape)}" for feed in job.feeds]
    if not fed:
        return "Choose other outputs with -o, or feed a tensor with -i."
    return (
        f"It was fed {' '.join(fed[:6])}. If it needs other sizes (a batch "
        "size can be built in), pass --batch_size or -i NAME=SHAPE; for real "
        "values, --set NAME=VALUE or -i NAME=@FILE."
    )


def explain(job: Job, error: Exception) -> str:
    """Why a run failed, and what to try."""
    kind, text = type(error).__name__, first_line(error)
    if kind == "DeadlineExceededError":
        waits = [
            n.name
            for n in job.nodes.values()
            if re.search("Dequeue|Enqueue|GetNext|Barrier", n.op)
        ]
        cause = "The model may be slow, or a loop may never end"
        if waits:
            cause = f"It probably waits on the queue or iterator at {waits[0]}"
        return (
            f"One run took over {job.request.timeout:g} s and was stopped. "
            f"{cause}.\nRaise --timeout, or feed a later tensor with -i."
        )
    if kind == "ResourceExhaustedError":
        return (
            f"Out of memory: {text}.\nPass a smaller --batch_size or -i shape."
        )
    if re.search("No OpKernel|only supports|not supported on CPU", text):
        return (
            f"This machine cannot run the graph: {text}.\n--static counts it "
            "without running."
        )
    if failed := [w for w in job.warnings if w.startswith("An init op")]:
        return f"The run failed: {text}.\n{failed[0]}"
    where = getattr(getattr(error, "node_def", None), "name", "")
    return (
        f"The run failed{where and ' at ' + where}: {text}.\n"
        f"{input_advice(job, where + text)}"
    )
