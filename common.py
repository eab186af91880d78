"""tfgauge: load a graph, parse feeds, make a session config.

    from tfgauge.common import load_model, prepare, session_config
    from tfgauge.model import Request
    from tfgauge.runner import Runner

    request = Request("model.ckpt.meta", feeds=["x=1,32,32,3"], outputs=["y"])
    job = prepare(load_model(request), request)
    with Runner(job, session_config(request)) as runner:
        (y,) = runner.run()

Import this file from `tfgauge`, as above, so that it never clashes with a
common.py of your own.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tfgauge.base import devices, files, tf_logs
from tfgauge.base.errors import BeingWritten, UserError, first_line
from tfgauge.calls import arguments
from tfgauge.checkpoints import locate, run_folders
from tfgauge.checkpoints.file_kinds import FileKind, LfsPointerError, kind_of
from tfgauge.formats import locate_graph
from tfgauge.formats.model import Model, Signature
from tfgauge.graph import (
    description,
    endpoints,
    feeds,
    given_inputs,
    outputs,
    table_init,
    unknown_ops,
    weights,
)
from tfgauge.graph.job import Job, Request
from tfgauge.graphdef import inline
from tfgauge.graphdef.nodes import has_variables
from tfgauge.lite import jobs as lite_jobs
from tfgauge.lite_files import reading as lite_reading
from tfgauge.run.session import ConfigProto

# The code for graph files, Keras and training is imported where it is used, so
# that a TFLite model is counted sooner.
if TYPE_CHECKING:
    from tfgauge.keras_models.loading import Options


def session_config(
    request: Request, rewrite: bool = True, cpus: int = 1
) -> ConfigProto:
    """Soft placement, GPU memory growth, and the request's threads and timeout.

    With rewrite=False the session runs its graph exactly as given. `cpus` is
    the number of CPU devices, not of cores.
    """
    tf_logs.import_tensorflow()
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(
        allow_soft_placement=True,
        device_count={"CPU": cpus},
        inter_op_parallelism_threads=request.inter_op_threads,
        intra_op_parallelism_threads=request.intra_op_threads,
        operation_timeout_in_ms=max(1, round(request.timeout * 1000)),
    )
    if request.cpu_only:
        config.device_count["GPU"] = 0
    config.gpu_options.allow_growth = True
    if not rewrite:
        options = config.graph_options
        options.rewrite_options.disable_meta_optimizer = True
        options.optimizer_options.opt_level = options.optimizer_options.L0
    return config


def _start_tensorflow(request: Request) -> None:
    """Fix the thread pools before Keras can, and load custom ops."""
    if request.cpu_only:
        devices.hide_gpus()
    tf_logs.import_tensorflow()
    import tensorflow as tf

    pools = tf.config.threading
    try:
        if request.inter_op_threads:
            pools.set_inter_op_parallelism_threads(request.inter_op_threads)
        if request.intra_op_threads:
            pools.set_intra_op_parallelism_threads(request.intra_op_threads)
    except RuntimeError:
        raise UserError("This process has fixed its thread pools.") from None
    for path in request.op_libraries:
        try:
            tf.load_op_library(os.path.abspath(files.tidy(path)))
        except tf.errors.OpError as error:
            raise UserError(f"--op_library: {first_line(error)}.") from None


def _weights_beside(model: Model, notes: list[str]) -> str | None:
    """The checkpoint that comes with the model, if it needs one and has one."""
    has_weights = bool(model.layers or model.live_weights)
    if has_weights or not has_variables(model.graph.node):
        return None
    if model.is_saved_model:
        return locate.saved_model_weights(model.path)
    return run_folders.weights_beside(model.path, notes)


def _add_weights(
    model: Model, request: Request, path: str | None, notes: list[str]
) -> None:
    """Set model.store. Weights that can't be read are made up, with a warning,
    unless the user named a file that is there and is bad."""
    from tfgauge.checkpoints.opening import open_store
    from tfgauge.keras_models import weight_sources

    path = path or _weights_beside(model, notes)
    if not path:
        return
    if model.layers and weight_sources.reads_weights(path):
        return  # it has been read already
    model.store_given = bool(request.weights)
    try:
        model.store = open_store(path)
        model.store.refuse_damage()
    except UserError as error:
        is_bad = model.store_given and not isinstance(error, LfsPointerError)
        if is_bad or isinstance(error, BeingWritten):
            raise
        notes.append(str(error))


def _keras_options(request: Request, weights_path: str | None) -> Options:
    from tfgauge.keras_layers import user_code
    from tfgauge.keras_models.loading import Options

    return Options(
        user_code.load(request.imports, request.allow_code),
        weights_path,
        parse_feeds(request.feeds, "-i"),
        parse_feeds(request.layer_outputs, "--layer_output"),
        request.batch_size,
        request.train,
        request.examples,
        request.keeps_batch,
    )


def _read_graph(
    request: Request, path: str, kind: FileKind | None, weights_path: str | None
) -> Model:
    """With no `kind`, the path names an object in the user's code."""
    from tfgauge.formats import graph_files
    from tfgauge.keras_files.containers import MODEL_KINDS
    from tfgauge.keras_models import loading, objects

    if kind and kind is not FileKind.PROTO and kind not in MODEL_KINDS:
        raise UserError(
            f"{path} holds weights but no graph. Pass it as --model."
        )
    if request.layer_outputs and kind in (None, FileKind.PROTO):
        raise UserError(
            "--layer_output is only for the layers of a Keras file."
        )
    _start_tensorflow(request)
    options = _keras_options(request, weights_path)
    if kind is None:
        return objects.from_code(path, options)
    if kind is FileKind.PROTO:
        return graph_files.load(path, request.tags, request.train)
    return loading.from_file(path, kind, options)


def load_model(request: Request) -> Model:
    """Read request.path, in any format, and find its weights."""
    notes: list[str] = []
    path = files.tidy(request.path)
    kind = None
    weights_path = None
    if not locate_graph.names_an_object(path):
        path, weights_path = locate_graph.find_graph(path, notes)
        kind = kind_of(path)
    if kind is FileKind.TFLITE:
        model = lite_jobs.as_model(lite_reading.read(path))
    else:
        if request.weights:
            weights_path = run_folders.find_weights(
                files.tidy(request.weights), notes
            )
        model = _read_graph(request, path, kind, weights_path)
        _add_weights(model, request, weights_path, notes)
    model.warnings += notes
    return model


def load_for_call(thing: object, request: Request) -> Model:
    """request.path, or else a Keras model, a tf.Module, a function, a tf.Graph
    or a TFLite model in memory."""
    if request.path:
        model = load_model(request)
    elif isinstance(thing, bytes | bytearray):
        model = lite_jobs.as_model(lite_reading.parse(bytes(thing)))
    else:
        from tfgauge.keras_models import objects

        _start_tensorflow(request)
        model = objects.from_object(thing, _keras_options(request, None))
    if not model.lite:
        arguments.keep_thread_pools(request)
    return model


def parse_feeds(specs: list[str], flag: str) -> dict[str, str]:
    """['a=1,2', 'b=3'] as {'a': '1,2', 'b': '3'}. `flag` is for errors."""
    parsed: dict[str, str] = {}
    for spec in specs:
        name, equals, text = spec.partition("=")
        name = name.strip()
        text = text.strip()
        if not name or not equals:
            example = "NAME=1,224,224,3" if flag == "-i" else "NAME=VALUE"
            raise UserError(f"{flag} {spec}: write it as {example}.")
        if parsed.get(name, text) != text:
            raise UserError(f"{flag} gives {name} twice.")
        parsed[name] = text
    return parsed


def plan(model: Model, request: Request) -> Job:
    """As prepare(), but with no training step built on the outputs."""
    shapes = parse_feeds(request.feeds, "-i")
    values = parse_feeds(request.values, "--set")
    if model.lite:
        return lite_jobs.prepare(model, request, shapes, values)
    key = endpoints.choose_signature(model, request)
    signature = model.signatures[key] if key else Signature({}, {})
    if model.training_signature and request.train and not request.signature:
        signature = model.training_signature
    flat = endpoints.flatten(model, request, signature)
    chosen = outputs.choose(model, request, key, signature, flat)
    job = Job(
        model,
        request,
        nodes={},
        feeds=[],
        outputs=chosen.names,
        fetches=endpoints.resolve_outputs(chosen.names, signature, flat),
        call_paths=flat.call_paths,
        moved=flat.moved,
        signature=signature,
        outputs_note=chosen.note,
        device=devices.chosen(request.cpu_only),
        warnings=list(model.warnings),
    )
    given = given_inputs.collect(
        shapes,
        values,
        given_inputs.with_names(request.examples, model, signature),
        given_inputs.find_in_graph(signature, flat),
    )
    feeds.attach(job, flat, signature, given)
    if model.layers:
        job.is_whole = endpoints.are_whole(job, signature, flat)
        job.warnings += description.stand_in_advice(job)
    if request.must_be_runnable:
        unknown_ops.refuse(job)
    job.compiled = any(
        inline.FROM_XLA in node.attr for node in job.nodes.values()
    )
    outputs.warn_of_unused_weights(job)
    table_init.attach(job, flat.nodes)
    weights.attach(job)
    return job


def prepare(model: Model, request: Request) -> Job:
    """Choose the outputs, inputs and weights of one computation."""
    if request.optimizer is not None and not request.train:
        raise UserError("--optimizer is only for --train.")
    job = plan(model, request)
    if not request.train:
        return job
    from tfgauge.training import steps

    return steps.training_step(job)
