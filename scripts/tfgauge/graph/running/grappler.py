"""Rewrite a job with Grappler, and ask Grappler what it thinks it costs."""

import contextlib
import copy
import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from tfgauge.base import machine, tf_logs, tf_private
from tfgauge.base.errors import UserError, did_you_mean, first_line
from tfgauge.core.timing import ConfigProto
from tfgauge.graph.job import GraphJob
from tfgauge.graph.planning import table_init
from tfgauge.graph.running import cpu_rewrites, safety
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Nodes,
    by_name,
    functions_of,
    graph_of,
    make_placeholder,
    node_of,
)
from tfgauge.readers.protos.op_types import op_def
from tfgauge.readers.protos.proto_files import MetaGraphDef

RewriterConfig = Any
J = TypeVar("J", bound=GraphJob)

LARGE_GRAPH = 10_000  # nodes, from which a rewrite takes several seconds

# Grappler's second round takes as long as its first, and changes little.
ONE_ROUND = "meta_optimizer_iterations: ONE"
ONE_ROUND_WARNING = (
    "To save time, this large graph got one of Grappler's two rounds, so it "
    "may keep a few nodes that a real run would drop. For both rounds, pass "
    "--rewriter_config 'meta_optimizer_iterations: TWO'."
)

_OPTIMIZERS = """
    arithmetic auto_mixed_precision auto_mixed_precision_cpu
    auto_mixed_precision_mkl auto_mixed_precision_onednn_bfloat16 autoparallel
    common_subgraph_elimination constfold debug_stripper dependency function
    layout loop memory pin_to_host pruning remap scoped_allocator shape
""".split()
# A field that the original tool's help suggests, and that is gone.
_OLD_LAYOUT_FIELD = r"optimize_tensor_layout\s*:\s*"


def parse_config(text: str, has_plugins: bool) -> RewriterConfig:
    """A RewriterConfig from its text.

    Grappler would skip an optimizer that it does not know, so names are checked
    here, unless plugins may have added some.
    """
    from google.protobuf import text_format
    from tensorflow.core.protobuf import rewriter_config_pb2

    text = re.sub(
        _OLD_LAYOUT_FIELD + r"([tT]\w*|1)", "layout_optimizer: ON", text
    )
    text = re.sub(
        _OLD_LAYOUT_FIELD + r"([fF]\w*|0)", "layout_optimizer: OFF", text
    )
    try:
        config = text_format.Parse(text, rewriter_config_pb2.RewriterConfig())
    except text_format.ParseError as error:
        example = 'optimizers: "constfold" optimizers: "layout"'
        raise UserError(
            f"--rewriter_config is malformed: {first_line(error)}.",
            f"Write it as in '{example}'.",
        ) from None
    custom = [optimizer.name for optimizer in config.custom_optimizers]
    for name in [*config.optimizers, *custom]:
        if name not in _OPTIMIZERS and not has_plugins:
            raise UserError(
                "--rewriter_config names the unknown optimizer "
                f"{name}.{did_you_mean(name, _OPTIMIZERS)}",
                f"Known: {', '.join(_OPTIMIZERS)}.",
            )
    if not config.min_graph_nodes:
        config.min_graph_nodes = -1  # small graphs too
    return config


@functools.cache
def _has_gpu_kernel(op: str) -> bool:

    registered = tf_private.kernels_of(op).kernel
    return any(each.device_type in ("GPU", "DEFAULT") for each in registered)


def _meta_graph(job: GraphJob, nodes: Nodes, cluster: Any) -> MetaGraphDef:
    """What Grappler takes: the graph, and as its train_op what must stay."""
    import tensorflow as tf

    graph = graph_of(nodes.values(), job.model.graph)
    has_gpu = any(
        each.properties.type == "GPU" for each in cluster.ListDevices()
    )
    for node in graph.node:  # Grappler fuses only ops that have a device
        on_gpu = has_gpu and _has_gpu_kernel(node.op)
        node.device = machine.full_device_name(
            job.device if on_gpu else machine.CPU
        )
    keep = [node_of(tensor) for tensor in job.fetches]
    keep += [name for name in nodes if table_init.holds_state(nodes[name])]
    meta = tf.compat.v1.MetaGraphDef(graph_def=graph)
    meta.collection_def["train_op"].node_list.value.extend(dict.fromkeys(keep))
    return meta


@contextlib.contextmanager
def _virtual_cluster(
    job: GraphJob, unlimited_memory: bool = False
) -> Iterator[Any]:
    """This machine's devices as Grappler rates them. Nothing runs on them."""
    import tensorflow as tf

    try:
        with tf_logs.native_output_silenced(), tf_private.Provision() as real:
            rated = real.ListDevices()
        if not machine.is_gpu(job.device):
            rated = [each for each in rated if each.properties.type == "CPU"]
        if unlimited_memory:  # or it refuses to price a graph that is too large
            for each in rated:
                each.properties.memory_size = 2**60
        with tf_private.Provision(devices=rated) as virtual:
            yield virtual
    except (tf.errors.OpError, ValueError, RuntimeError) as error:
        raise UserError(
            f"Grappler failed on this graph: {first_line(error)}."
        ) from None


def _skip_idle_passes(
    rewriter: RewriterConfig, job: GraphJob, nodes: Nodes
) -> None:
    """Switch off the default passes that could only change this graph's order.
    They would still take half of Grappler's time."""
    if rewriter.optimizers or machine.is_gpu(job.device):
        return
    ops = {node.op for node in nodes.values()}
    idle = []
    if not rewriter.cpu_layout_conversion:
        idle.append("layout_optimizer")
    if ops.isdisjoint(op_types.SWITCHES | {"StackPushV2", "StackPush"}):
        idle.append("loop_optimization")
    if not functions_of(nodes.values(), job.model.graph):
        idle.append("implementation_selector")
        rewriter.disable_tfg_optimizer = True
    for name in idle:
        if getattr(rewriter, name) == rewriter.DEFAULT:
            setattr(rewriter, name, rewriter.OFF)
    # On a CPU, all that it does by default is to split sums that fill memory.
    if "AddN" not in ops and not rewriter.memory_optimization:
        rewriter.memory_optimization = rewriter.NO_MEM_OPT


def _name_onednn_ops(graph: GraphDef) -> None:
    """With oneDNN, Grappler fuses ops in dtypes that the fused op lacks.
    A session would go on to put oneDNN's own op in its place."""
    for node in graph.node:
        if not node.op.startswith("_Fused") or "T" not in node.attr:
            continue
        (dtype,) = [each for each in op_def(node.op).attr if each.name == "T"]
        allowed = dtype.allowed_values.list.type
        own_op = "_MklNative" + node.op.removeprefix("_")
        if allowed and node.attr["T"].type not in allowed and op_def(own_op):
            node.op = own_op
            node.attr["_kernel"].s = b"MklNameChangeOp"


def optimize(
    job: J, rewriter: RewriterConfig, session_config: ConfigProto
) -> J:
    """The same job on the graph that Grappler makes of it."""

    nodes = cpu_rewrites.runnable_nodes(job)
    if not job.asked.allow_side_effects:  # folding constants runs their ops
        foldable = [n for n in nodes.values() if not op_def(n.op).is_stateful]
        safety.check(foldable, job.model.graph)
    config = copy.deepcopy(session_config)
    config.graph_options.rewrite_options.CopyFrom(rewriter)
    if len(nodes) > LARGE_GRAPH:
        _skip_idle_passes(config.graph_options.rewrite_options, job, nodes)
    with _virtual_cluster(job) as cluster:
        graph = tf_private.OptimizeGraph(
            config,
            _meta_graph(job, nodes, cluster),
            cluster=cluster,
            verbose=False,
        )
    _name_onednn_ops(graph)
    return dataclasses.replace(
        job,
        model=dataclasses.replace(job.model, graph=graph),
        nodes=walk.prune(by_name(graph), job.fetches),
    )


def op_costs(job: GraphJob) -> tuple[Any, float]:
    """What Grappler's analytical model makes of the job, at its fed shapes:
    an OpPerformance for each op, and the seconds of a run."""

    nodes = dict(job.nodes)
    for feed in job.feeds:
        if feed.node in nodes:
            nodes[feed.node] = make_placeholder(
                feed.node, feed.dtype, feed.shape
            )
    with _virtual_cluster(job, unlimited_memory=True) as cluster:
        costs, seconds, _ = cluster.MeasureCosts(
            tf_private.Item(_meta_graph(job, nodes, cluster))
        )
    return costs, seconds
