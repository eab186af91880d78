"""Bring in what was recorded elsewhere: a RunMetadata and an op log."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from tfgauge.base import files, outputs
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.core.request import ParsedRequest
from tfgauge.core.table import Frame, Stack, Table
from tfgauge.core.timing import RunMetadata
from tfgauge.run import traces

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
