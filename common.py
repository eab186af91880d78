"""Load a graph, parse feeds, make a session config.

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

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfgauge.base import files, machine, tf_logs
from tfgauge.base.errors import BeingWritten, UserError, first_line, worded
from tfgauge.core.backend import Backend, Job
from tfgauge.core.request import ParsedRequest, Purpose, Request
from tfgauge.core.timing import ConfigProto
from tfgauge.lite.backend import LiteBackend
from tfgauge.readers import locate, locate_graph, run_folders
from tfgauge.readers.file_kinds import FileKind, LfsPointerError, kind_of
from tfgauge.readers.protos.nodes import has_variables
from tfgauge.readers.tflite import reading

# The code for graphs, Keras and training is imported where it is used, so that
# a TFLite model is counted sooner.
if TYPE_CHECKING:
    from tfgauge.graph.job import GraphModel


def parse_feeds(specs: Sequence[str], flag: str) -> dict[str, str]:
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


def parse(request: Request, purpose: Purpose) -> ParsedRequest:
    """A copy that cannot change, with its NAME=VALUE lists taken apart."""
    if request.optimizer is not None and not request.train:
        raise UserError(worded("{--optimizer} is only for {--train}."))
    if request.lora and not request.train:
        raise UserError(worded("{--lora} is only for {--train}."))
    if request.decode and request.feeds:
        raise UserError(
            worded(
                "{--decode} and {--batch_size} give the shapes, and not {-i}."
            )
        )
    if request.decode and request.train:
        raise UserError(worded("Pass {--decode} or {--train}, not both."))
    return ParsedRequest(
        request=request,
        purpose=purpose,
        path=request.path,
        weights=request.weights,
        shapes=parse_feeds(request.feeds, "-i"),
        values=parse_feeds(request.values, "--set"),
        outputs=tuple(request.outputs or ()),
        batch_size=request.batch_size,
        signature=request.signature,
        tags=None if request.tags is None else tuple(request.tags),
        op_libraries=tuple(request.op_libraries or ()),
        allow_side_effects=request.allow_side_effects,
        inter_op_threads=request.inter_op_threads,
        intra_op_threads=request.intra_op_threads,
        seed=request.seed,
        timeout=request.timeout,
        cpu_only=request.cpu_only,
        imports=tuple(request.imports or ()),
        allow_code=request.allow_code,
        layer_outputs=parse_feeds(request.layer_outputs, "--layer_output"),
        dtype_policy=request.dtype_policy,
        lora=request.lora,
        decode=request.decode,
        train=request.train,
        optimizer=request.optimizer,
    )


def session_config(
    request: Request | ParsedRequest, rewrite: bool = True, cpus: int = 1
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


def start_tensorflow(asked: ParsedRequest) -> None:
    """Fix the thread pools before Keras can, and load custom ops."""
    if asked.cpu_only:
        machine.hide_gpus()
    tf_logs.import_tensorflow()
    import tensorflow as tf

    pools = tf.config.threading
    try:
        if asked.inter_op_threads:
            pools.set_inter_op_parallelism_threads(asked.inter_op_threads)
        if asked.intra_op_threads:
            pools.set_intra_op_parallelism_threads(asked.intra_op_threads)
    except RuntimeError:
        raise UserError("This process has fixed its thread pools.") from None
    for path in asked.op_libraries:
        try:
            tf.load_op_library(os.path.abspath(files.tidy(path)))
        except tf.errors.OpError as error:
            raise UserError(
                worded("{--op_library}: {why}.", why=first_line(error))
            ) from None


def _weights_beside(model: GraphModel, notes: list[str]) -> str | None:
    """The checkpoint that comes with the model, if it needs one and has one."""
    has_weights = bool(model.layers or model.live_weights)
    if has_weights or not has_variables(model.graph.node):
        return None
    if model.is_saved_model:
        return locate.saved_model_weights(model.path)
    return run_folders.weights_beside(model.path, notes)


def _add_weights(
    model: GraphModel, asked: ParsedRequest, path: str | None, notes: list[str]
) -> None:
    """Set model.store. Weights that can't be read are made up, with a warning,
    unless the user named a file that is there and is bad."""
    from tfgauge.from_keras import weight_sources
    from tfgauge.readers.checkpoints.opening import open_store

    path = path or _weights_beside(model, notes)
    if not path:
        return
    if model.layers and weight_sources.reads_weights(path):
        return  # it has been read already
    model.store_given = bool(asked.weights)
    try:
        model.store = open_store(path)
        model.store.refuse_damage()
    except UserError as error:
        is_bad = model.store_given and not isinstance(error, LfsPointerError)
        if is_bad or isinstance(error, BeingWritten):
            raise
        notes.append(str(error))


def _load_graph(
    asked: ParsedRequest,
    thing: object,
    kind: FileKind | None = None,
    weights_path: str | None = None,
) -> GraphModel:
    """With a `kind`, `thing` is the path of such a file. Without, it is
    FILE.py:NAME if the request has a path, and else an object."""
    from tfgauge.from_keras import loading, objects, user_code
    from tfgauge.graph import graph_files
    from tfgauge.readers.keras.containers import MODEL_KINDS

    if kind and kind is not FileKind.PROTO and kind not in MODEL_KINDS:
        raise UserError(
            worded(
                "{thing} holds weights but no graph. Pass it as {--model}.",
                thing=thing,
            )
        )
    has_no_stand_ins = asked.path and kind in (None, FileKind.PROTO)
    if asked.layer_outputs and has_no_stand_ins and not asked.is_for_several:
        raise UserError(
            worded("{--layer_output} is only for the layers of a Keras file.")
        )
    start_tensorflow(asked)
    code = user_code.load(asked.imports, asked.allow_code)
    options = loading.KerasOptions(asked, code, weights_path)
    if kind is FileKind.PROTO:
        loading.refuse_what_ifs(asked, str(thing))
        return graph_files.load(str(thing), asked.tags, asked.train)
    if kind:
        return loading.from_file(str(thing), kind, options)
    if asked.path:
        return objects.from_code(str(thing), options)
    return objects.from_object(thing, options)


def _as_backend(model: GraphModel) -> Backend:
    from tfgauge.graph.backend import GraphBackend

    return GraphBackend.of(model, session_config)


def _load_path(asked: ParsedRequest) -> Backend:
    notes: list[str] = []
    path = files.tidy(asked.path)
    kind = None
    weights_path = None
    if not locate_graph.names_an_object(path):
        path, weights_path = locate_graph.find_graph(path, notes)
        kind = kind_of(path)
    if kind is FileKind.TFLITE:
        return LiteBackend.of(reading.read(path))
    if asked.weights:
        weights_path = run_folders.find_weights(
            files.tidy(asked.weights), notes
        )
    model = _load_graph(asked, path, kind, weights_path)
    _add_weights(model, asked, weights_path, notes)
    model.warnings += notes
    return _as_backend(model)


def load(asked: ParsedRequest, thing: object = None) -> Backend:
    """The model at asked.path. With no path it is `thing`: a Keras model, a
    tf.Module, a function, a tf.Graph, or the bytes of a TFLite model."""
    if asked.path:
        return _load_path(asked)
    if isinstance(thing, bytes | bytearray):
        return LiteBackend.of(reading.parse(bytes(thing)))
    return _as_backend(_load_graph(asked, thing))


def backend_for(path: str) -> type[Backend]:
    """What load() will give, for a process that must not load it itself."""
    if locate_graph.kind_of_model(path) is FileKind.TFLITE:
        return LiteBackend
    from tfgauge.graph.backend import GraphBackend

    return GraphBackend


def load_model(request: Request) -> Backend:
    """Read request.path, in any format, and find its weights."""
    to_load = dataclasses.replace(request, optimizer=None)  # that is for a job
    return _load_path(parse(to_load, Purpose.COUNTING))


def prepare(model: Backend, request: Request) -> Job:
    """Choose the outputs, inputs and weights of one computation."""
    return model.plan(parse(request, Purpose.COUNTING))
