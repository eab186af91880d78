"""Bring in what was recorded elsewhere: a RunMetadata and an op log."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.count.records import Table
from tfgauge.formats.model import Frame, Model, Stack
from tfgauge.graph.job import Request
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import by_name
from tfgauge.run import traces
from tfgauge.run.traces import Execution, RunMetadata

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


def read_run_meta(path: str) -> RunMetadata:
    from tensorflow.core.protobuf import config_pb2

    return _read_message(path, config_pb2.RunMetadata)


def read_op_log(path: str) -> OpLogProto:
    from tensorflow.core.profiler import tfprof_log_pb2

    return _read_message(path, tfprof_log_pb2.OpLogProto)


def _recorded_feeds(model: Model, executions: list[Execution]) -> list[str]:
    """NAME=SHAPE for each tensor that the run was fed."""
    nodes = by_name(model.graph)
    specs = []
    for name, _, stats in executions:
        was_fed = stats.node_name.startswith(("_arg_", "_recv_"))
        if was_fed and node_of(name) in nodes and stats.output:
            dims = stats.output[0].tensor_description.shape.dim
            specs.append(f"{name}={','.join(str(dim.size) for dim in dims)}")
    return specs


def as_recorded(
    request: Request, model: Model, run_meta: RunMetadata
) -> Request:
    """The request, with the ops and the input shapes of a recorded run."""
    executions = traces.executions(run_meta)
    if not executions:
        raise UserError("The run_meta has no trace. Record it with FULL_TRACE.")
    return dataclasses.replace(
        request,
        feeds=request.feeds or _recorded_feeds(model, executions),
        recorded={node_of(execution.name) for execution in executions},
    )


def device_of(run_meta: RunMetadata) -> str:
    """A trace tells the kind of device, and not which."""
    ran_on = {execution.device for execution in traces.executions(run_meta)}
    has_gpu = any("gpu:" in device.lower() for device in ran_on)
    return f"{'GPU' if has_gpu else 'CPU'} (of the recorded run)"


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
        if not record.stack:
            record.stack = _logged_stack(entry, op_log.id_to_string)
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
