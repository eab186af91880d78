"""tfgauge: load a graph, parse feeds, make a session config.

    request = Request("model.ckpt.meta", feeds=["x=1,32,32,3"], outputs=["y"])
    job = prepare(load_model(request), request)
    with Runner(job, session_config(request)) as runner:
        runner.run()

Scripts import this file as `from tfgauge import common`.
"""

import os
from typing import Any

from tfgauge.base import files, tf_logs
from tfgauge.base.data_types import Array
from tfgauge.base.errors import UserError, first_line, name_a_few
from tfgauge.base.shapes import Shape
from tfgauge.checkpoints import locate
from tfgauge.checkpoints.file_kinds import (
    KERAS_KINDS,
    FileKind,
    LfsPointerError,
    kind_of,
)
from tfgauge.checkpoints.opening import open_store
from tfgauge.formats import graph_files, keras_files, locate_graph
from tfgauge.graph import endpoints, feeds, made_up_values, outputs, weights
from tfgauge.graph import table_init as startup
from tfgauge.graph.job import Job, Model, Request, Signature
from tfgauge.graphdef import inline, op_types, walk
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Nodes, by_name, dtype_of
from tfgauge.graphdef.op_types import op_def


def session_config(
    request: Request, rewrite: bool = True, cpus: int = 1
) -> Any:
    """Soft placement, GPU memory growth, and the request's threads and timeout.

    With rewrite=False the session runs its graph exactly as given.
    """
    tf_logs.import_tensorflow()
    from tensorflow.core.protobuf.config_pb2 import ConfigProto

    config = ConfigProto(
        allow_soft_placement=True,
        device_count={"CPU": cpus},
        inter_op_parallelism_threads=request.inter_op_threads,
        intra_op_parallelism_threads=request.intra_op_threads,
        operation_timeout_in_ms=max(1, round(request.timeout * 1000)),
    )
    config.gpu_options.allow_growth = True
    if not rewrite:
        options = config.graph_options
        options.rewrite_options.disable_meta_optimizer = True
        options.optimizer_options.opt_level = options.optimizer_options.L0
    return config


def _start_tensorflow(request: Request) -> None:
    """Fix the thread pools before Keras can, and load custom ops."""
    tf_logs.import_tensorflow()
    import tensorflow as tf

    threading = tf.config.threading
    try:
        if request.inter_op_threads:
            threading.set_inter_op_parallelism_threads(request.inter_op_threads)
        if request.intra_op_threads:
            threading.set_intra_op_parallelism_threads(request.intra_op_threads)
    except RuntimeError:
        raise UserError("This process has fixed its thread pools.") from None
    for path in map(files.tidy, request.op_libraries):
        try:
            tf.load_op_library(os.path.abspath(path))
        except tf.errors.OpError as error:
            raise UserError(f"--op_library: {first_line(error)}.") from None


def load_model(request: Request) -> Model:
    """Read request.path, in any format, and find its weights."""
    notes: list[str] = []
    path, source = locate_graph.find_graph(files.tidy(request.path), notes)
    if request.weights:
        source = locate.find_weights(files.tidy(request.weights), notes)
    kind = kind_of(path)
    if kind not in (FileKind.PROTO, *KERAS_KINDS):
        raise UserError(
            f"{path} holds weights but no graph. Pass it as --model."
        )
    _start_tensorflow(request)
    own = [path, *([source] if source else [])]
    if kind is FileKind.PROTO:
        model = graph_files.load(path, request.tags)
    else:
        by_keras = (
            source and files.is_file(source) and kind_of(source) in KERAS_KINDS
        )
        model = keras_files.load(
            path, kind is FileKind.KERAS_ZIP, source if by_keras else None
        )
        source = None if by_keras else source
    if not source and not model.held and _has_variables(model):
        saved = model.format.startswith("SavedModel")
        source = (
            locate.saved_model_weights(model.path)
            if saved
            else locate.weights_beside(model.path, notes)
        )
    if kind is not FileKind.PROTO:
        model.path, model.format = path, "Keras model"
    if source:
        try:
            model.store = open_store(source)
        except UserError as error:
            if request.weights and not isinstance(error, LfsPointerError):
                raise
            notes.append(str(error))
        model.store_given = bool(request.weights)
        own.append(source)
    model.warnings += notes
    model.files = [other for path in own for other in locate.companions(path)]
    given = (spec.partition("=@")[2] for spec in request.feeds)
    model.files += [*filter(None, given), *request.op_libraries]
    return model


def _has_variables(model: Model) -> bool:
    return any(node.op in op_types.VARIABLES for node in model.graph.node)


def parse_feeds(specs: list[str], flag: str) -> dict[str, str]:
    """['a=1,2', 'b=3'] as {'a': '1,2', 'b': '3'}."""
    parsed: dict[str, str] = {}
    for spec in specs:
        name, equals, text = (part.strip() for part in spec.partition("="))
        if not name or not equals:
            example = "NAME=1,224,224,3" if flag == "-i" else "NAME=VALUE"
            raise UserError(f"{flag} {spec}: write it as {example}.")
        if parsed.setdefault(name, text) != text:
            raise UserError(f"{flag} gives {name} twice.")
    return parsed


def _flat_graph(
    model: Model, request: Request, signature: Signature
) -> tuple[Nodes, dict[str, str]]:
    """The graph with its calls inlined, less the other signatures."""
    nodes = by_name(model.graph)
    if signature.outputs:
        asked = [
            *request.outputs,
            *(s.split("=")[0] for s in request.feeds + request.values),
        ]
        roots = [*signature.outputs.values(), *signature.inputs.values()]
        roots += [t for t in asked + model.train_ops if node_of(t) in nodes]
        nodes = walk.prune(nodes, roots + startup.roots(nodes, model.init_ops))
    return inline.flatten(model.graph, nodes, request.keep_compiled)


def _choose_outputs(
    model: Model, request: Request, key: str | None, nodes: Nodes
) -> tuple[list[str], str]:
    """The outputs' names, and how they were chosen."""
    if request.outputs:
        return request.outputs, ""
    declared = list(model.signatures[key].outputs) if key else []
    if request.train_op and (ops := [n for n in model.train_ops if n in nodes]):
        return ops + declared, "the train_op collection; --fetch picks others"
    if declared:
        return declared, f"signature {key}" if len(model.signatures) > 1 else ""
    if request.whole_graph:
        chores = outputs.housekeeping(nodes)
        return ["^" + n for n in nodes if n not in chores], "the whole graph"
    if request.recorded is not None:
        if found := ["^" + name for name in nodes if name in request.recorded]:
            return found, "what the recorded run computed"
        raise UserError("The recorded run has no op of this graph.")
    if found := outputs.likely(nodes):
        return found, "picked from the graph; -o picks others"
    raise UserError("No output stands out in this graph. Name one with -o.")


def _attach_feeds(
    job: Job, nodes: Nodes, signature: Signature, moved: dict[str, str]
) -> None:
    """Cut the graph at its inputs, and set job.nodes and job.feeds."""
    request = job.request
    names = {}  # by tensor; the user's own spelling wins
    for key in sorted(signature.inputs, reverse=True):
        names[endpoints.resolve(key, signature.inputs, nodes, moved)] = key
    shapes: dict[str, Shape] = {}
    values: dict[str, tuple[str, Array]] = {}
    for flag, specs in ("-i", request.feeds), ("--set", request.values):
        for name, text in parse_feeds(specs, flag).items():
            tensor = endpoints.resolve(name, signature.inputs, nodes, moved)
            names[tensor] = name.removesuffix(":0")
            dtype = dtype_of(nodes, tensor)
            if flag == "--set":
                values[tensor] = text, made_up_values.parse(name, text, dtype)
            elif text.startswith("@"):
                values[tensor] = (
                    text[1:],
                    made_up_values.read(name, text[1:], dtype),
                )
            else:
                shapes[tensor] = feeds.parse_shape(text)
    switches = feeds.switches(nodes) if request.recorded is None else []
    inputs = endpoints.find_inputs(nodes, job.fetches, [*names, *switches])
    if idle := [names[t] for t in {**shapes, **values} if t not in inputs]:
        job.warnings.append(f"The outputs do not depend on {name_a_few(idle)}.")
    made = endpoints.cut(nodes, inputs, signature.shapes, shapes)
    job.fetches = [made.get(tensor, tensor) for tensor in job.fetches]
    job.nodes = walk.prune(nodes, job.fetches)
    job.feeds = feeds.plan(
        job.nodes,
        {made[t]: names.get(t, t) for t in inputs},
        {made[t]: shape for t, shape in shapes.items() if t in made},
        {made[t]: value for t, value in values.items() if t in made},
        request,
    )
    if request.batch_size and not any(feed.batched for feed in job.feeds):
        job.warnings.append(
            "--batch_size has no effect: no input has a free first dimension."
        )


def prepare(model: Model, request: Request) -> Job:
    """Settle the outputs, inputs and weights of one computation."""
    key = endpoints.choose_signature(
        model, request.signature, not request.outputs
    )
    signature = model.signatures[key] if key else Signature({}, {})
    whole, moved = _flat_graph(model, request, signature)
    names, how = _choose_outputs(model, request, key, whole)
    keys = signature.inputs | signature.outputs
    fetches = [endpoints.resolve(n, keys, whole, moved) for n in names]
    for name in moved.keys() & names:  # a call means all its outputs
        fetches += [to for t, to in moved.items() if node_of(t) == name]
    job = Job(model, request, {}, [], names, list(dict.fromkeys(fetches)))
    job.outputs_note, job.warnings = how, list(model.warnings)
    _attach_feeds(job, dict(whole), signature, moved)
    unknown = {n.op for n in job.nodes.values() if not op_def(n.op)}
    if unknown and not request.whole_graph and request.recorded is None:
        raise UserError(
            f"The outputs need {name_a_few(sorted(unknown))}, which this TensorFlow "
            "does not have.\nPass the library that defines it as --op_library "
            "FILE.so, or choose outputs or inputs that avoid it."
        )
    job.compiled = any(
        inline.FROM_XLA in node.attr for node in job.nodes.values()
    )
    startup.attach(job, whole)
    weights.attach(job)
    return job
