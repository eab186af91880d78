"""Rewrite a job with Grappler, and ask Grappler what it thinks it costs."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from tfgauge.base.errors import UserError, did_you_mean, first_line
from tfgauge.graph import table_init
from tfgauge.graph.job import Job
from tfgauge.graphdef import walk
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Nodes, by_name, graph_of, make_placeholder
from tfgauge.graphdef.op_types import op_def
from tfgauge.run import cpu_rewrites, safety

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
OPTIMIZERS = (
    "arithmetic auto_mixed_precision auto_mixed_precision_cpu "
    "auto_mixed_precision_mkl auto_mixed_precision_onednn_bfloat16 "
    "autoparallel "
    "common_subgraph_elimination constfold debug_stripper dependency function "
    "layout loop memory pin_to_host pruning remap scoped_allocator shape"
).split()


def parse_config(text: str, has_plugins: bool) -> Any:
    """A RewriterConfig from its text. Grappler skips a name it doesn't know."""
    from google.protobuf import text_format
    from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig

    def layout(old: re.Match[str]) -> str:
        return "layout_optimizer: " + ("ON" if old[1][0] in "tT1" else "OFF")

    text = re.sub(
        r"optimize_tensor_layout\s*:\s*([tTfF]\w*|[01])", layout, text
    )
    try:
        config = text_format.Parse(text, RewriterConfig())
    except text_format.ParseError as error:
        raise UserError(
            f"--rewriter_config is malformed: {first_line(error)}.\nWrite it as in "
            """'optimizers: "constfold" optimizers: "layout"'."""
        ) from None
    for name in [
        *config.optimizers,
        *(c.name for c in config.custom_optimizers),
    ]:
        if name not in OPTIMIZERS and not has_plugins:
            raise UserError(
                f"--rewriter_config names the unknown optimizer {name}."
                f"{did_you_mean(name, OPTIMIZERS)}\nKnown: {', '.join(OPTIMIZERS)}."
            )
    config.min_graph_nodes = config.min_graph_nodes or -1  # small graphs too
    return config


def _meta_graph(job: Job, nodes: Nodes) -> Any:
    import tensorflow as tf

    meta = tf.compat.v1.MetaGraphDef(
        graph_def=graph_of(nodes.values(), job.model.graph)
    )
    on_cpu = not tf.config.list_physical_devices("GPU")
    for node in meta.graph_def.node:
        node.device = CPU if on_cpu else ""  # it fuses only what is placed
    keep = [node_of(tensor) for tensor in job.fetches]
    keep += [
        name for name, node in nodes.items() if table_init.holds_state(node)
    ]
    meta.collection_def["train_op"].node_list.value.extend(dict.fromkeys(keep))
    return meta


@contextlib.contextmanager
def _cluster() -> Iterator[Any]:
    """This machine's devices as Grappler rates them. Nothing runs on them."""
    import tensorflow as tf
    from tensorflow.python.grappler import cluster

    try:
        with cluster.Provision() as real:
            devices = real.ListDevices()
        with cluster.Provision(devices=devices) as virtual:
            yield virtual
    except (tf.errors.OpError, ValueError, RuntimeError) as error:
        raise UserError(
            f"Grappler failed on this graph: {first_line(error)}."
        ) from None


def optimize(job: Job, rewriter: Any, session_config: Any) -> Job:
    """The same job on the graph that Grappler makes of it."""
    from tensorflow.python.grappler import tf_optimizer

    nodes = cpu_rewrites.runnable_nodes(job)
    if not job.request.allow_side_effects:  # folding constants runs their ops
        pure = [n for n in nodes.values() if not op_def(n.op).is_stateful]
        safety.check(pure, job.model.graph)
    config = type(session_config)()
    config.CopyFrom(session_config)
    config.graph_options.rewrite_options.CopyFrom(rewriter)
    with _cluster() as devices:
        graph = tf_optimizer.OptimizeGraph(
            config, _meta_graph(job, nodes), cluster=devices, verbose=False
        )
    return dataclasses.replace(
        job,
        model=dataclasses.replace(job.model, graph=graph),
        nodes=walk.prune(by_name(graph), job.fetches),
    )


def estimate(job: Job) -> tuple[dict[str, tuple[float, float]], float]:
    """Grappler's (compute, memory) microseconds by node, and its total in
    ms."""
    from tensorflow.python.grappler import item

    nodes = dict(job.nodes)
    for feed in (feed for feed in job.feeds if feed.node in nodes):
        nodes[feed.node] = make_placeholder(feed.node, feed.dtype, feed.shape)
    with _cluster() as devices:
        costs, seconds, _ = devices.MeasureCosts(
            item.Item(_meta_graph(job, nodes))
        )
    times = {
        c.node: (c.compute_time / 1000, c.memory_time / 1000) for c in costs
    }
    return times, 1000 * seconds
