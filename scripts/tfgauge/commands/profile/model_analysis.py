"""print_model_analysis(), and the recorded runs and op logs that it takes."""

import contextlib
import copy
import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any

from tfgauge import common
from tfgauge.base import console, files, outputs
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.commands.profile import view_options, view_output, views
from tfgauge.commands.profile.view_options import GivenOptions, Options
from tfgauge.commands.profile.view_output import ViewProto
from tfgauge.core.request import ParsedRequest, Purpose, Request
from tfgauge.core.table import Frame, Stack, Table
from tfgauge.core.timing import RunMetadata
from tfgauge.graph.running import traces

# Bring in what was recorded elsewhere: a RunMetadata and an op log.

OpLogProto = Any


def _read_message(path: str, message_class: Any) -> Any:
    """A proto from a binary or a text file."""
    from google.protobuf import message, text_format

    data = files.read(files.tidy(path))
    with contextlib.suppress(message.DecodeError, UnicodeError):
        parsed = message_class.FromString(data)
        if parsed.ListFields():
            return parsed
    with contextlib.suppress(text_format.ParseError):
        parsed = text_format.Parse(files.decode(data), message_class())
        if parsed.ListFields():
            return parsed
    raise UserError(f"{path} is empty, damaged or no {message_class.__name__}.")


def with_run_of(path: str, asked: ParsedRequest) -> ParsedRequest:
    from tensorflow.core.protobuf import config_pb2

    run_meta = _read_message(path, config_pb2.RunMetadata)
    return dataclasses.replace(asked, run_meta=run_meta)


def write_run(
    run_meta: RunMetadata, timeline: str | None, path: str | None
) -> None:
    """As a Chrome trace and as it is, each if it has a file to go to."""
    if timeline:
        outputs.write(timeline, outputs.TIMELINE, traces.chrome_trace(run_meta))
    if path:
        outputs.write(path, outputs.RECORDED_RUN, run_meta.SerializeToString())


def read_op_log(path: str) -> OpLogProto:
    from tensorflow.core.profiler import tfprof_log_pb2

    return _read_message(path, tfprof_log_pb2.OpLogProto)


def _logged_stack(entry: Any, strings: Mapping[int, str]) -> Stack:
    """Old logs spell out files and functions, and new ones number them."""
    frames = []
    for trace in entry.code_def.traces:
        file = getattr(trace, "file", "") or strings.get(trace.file_id, "")
        function = getattr(trace, "function", "")
        function = function or strings.get(trace.function_id, "")
        frames.append(Frame(file, trace.lineno, function))
    return tuple(frames)


def apply_op_log(table: Table, op_log: OpLogProto) -> list[str]:
    """Add the log's types, FLOPs and stacks. Returns warnings."""
    overruled = []
    for entry in op_log.log_entries:
        record = table.records.get(entry.name)
        if record is None:
            continue
        record.more_types = list(entry.types)
        if "_trainable_variables" in entry.types:
            record.trainable = True
        record.logged_stack = _logged_stack(entry, op_log.id_to_string)
        if entry.float_ops and record.needed:
            flops = entry.float_ops
            if record.runs is not None:
                flops *= record.runs
                record.uncounted = ""
            if record.flops not in (0, flops):
                overruled.append(entry.name)
            record.flops = flops
    if not overruled:
        return []
    return [
        "The op log's FLOPs replace the counted ones of "
        f"{name_a_few(overruled)}."
    ]


# print_model_analysis(): tfprof's views from Python, as TensorFlow 1 had.

DEFAULT_OPTIONS = copy.deepcopy(view_options.PARAMS)
FLOAT_OPS_OPTIONS = copy.deepcopy(view_options.FLOAT_OPS)


def _check_outputs(options: Options) -> None:
    if options.output == "file":
        outputs.check(options.output_path, outputs.VIEWS)
    elif options.output == "timeline":
        outputs.check(options.output_path, outputs.TIMELINE)
        outputs.check_apart([options.output_path, options.dump_to_file])
    if options.dump_to_file:
        outputs.check(options.dump_to_file, outputs.VIEWS)


def _deliver_view(text: str, options: Options, run_meta: RunMetadata) -> None:
    if options.output == "file":
        outputs.write(options.output_path, outputs.VIEWS, text + "\n")
    elif options.output == "timeline":
        trace = traces.chrome_trace(run_meta)
        outputs.write(options.output_path, outputs.TIMELINE, trace)
    if options.dump_to_file:
        outputs.write(options.dump_to_file, outputs.VIEWS, text + "\n")
    elif options.output == "stdout":
        console.say(text)


def print_model_analysis(
    graph: Any,
    run_meta: RunMetadata | None = None,
    op_log: OpLogProto | None = None,
    tfprof_cmd: str = "scope",
    tfprof_options: GivenOptions = DEFAULT_OPTIONS,
) -> ViewProto:
    """Print one of tfprof's views of a model, and return it as a proto.

    graph: a tf.Graph, a concrete function, a built Keras model or a path.
        It is never run or changed. A free batch size counts as 1.
    run_meta: a traced run's RunMetadata; adds time, memory and real shapes.
    op_log: an OpLogProto; adds types, FLOPs and stacks.
    tfprof_cmd: 'scope' or 'graph', which return a GraphNodeProto; or 'op' or
        'code', which return a MultiGraphNodeProto.
    tfprof_options: see docs/views.md.
    """
    import tensorflow as tf

    try:
        view_options.one_of("tfprof_cmd", tfprof_cmd, view_options.VIEWS)
    except UserError as error:
        raise tf.errors.InvalidArgumentError(None, None, str(error)) from None
    options = view_options.check(tfprof_options)
    _check_outputs(options)

    if run_meta is not None and not run_meta.step_stats.dev_stats:
        run_meta = None
    if run_meta is None and options.output == "timeline":
        raise UserError("A timeline needs the run_meta of a traced run.")
    path = os.fspath(graph) if isinstance(graph, str | os.PathLike) else ""
    asked = dataclasses.replace(
        common.parse(Request(path), Purpose.VIEWS), run_meta=run_meta
    )
    table = common.load(asked, graph).plan(asked).count(static=True)
    overruled = []
    if op_log is not None:
        overruled = apply_op_log(table, op_log)
    # The job's own warnings are of running it, and nothing runs.
    for warning in table.warnings() + table.gaps_in_times + overruled:
        warnings.warn(warning, stacklevel=2)

    root = views.build(table, tfprof_cmd, options)
    text = view_output.as_text(table, root, tfprof_cmd, options)
    _deliver_view(text, options, run_meta)
    return view_output.as_proto(root, tfprof_cmd)
