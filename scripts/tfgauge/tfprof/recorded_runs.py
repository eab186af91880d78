"""Bring in what was recorded elsewhere: a RunMetadata and an op log."""

import dataclasses
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.count.records import Table
from tfgauge.formats.model import Model
from tfgauge.graph.job import Request
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import by_name
from tfgauge.run import traces


def _read(path: str, kind: Any) -> Any:
    """A RunMetadata or an OpLogProto from a binary or a text file."""
    from google.protobuf import message, text_format

    data = files.read(files.tidy(path))
    try:
        parsed = kind.FromString(data)
    except (message.DecodeError, UnicodeError):
        parsed = kind()
    try:
        if not parsed.ListFields():
            text_format.Parse(files.decode(data), parsed)
    except text_format.ParseError:
        parsed = kind()
    if not parsed.ListFields():
        raise UserError(f"{path} is empty, damaged or no {kind.__name__}.")
    return parsed


def read_run_meta(path: str) -> Any:
    from tensorflow.core.protobuf.config_pb2 import RunMetadata

    return _read(path, RunMetadata)


def read_op_log(path: str) -> Any:
    from tensorflow.core.profiler.tfprof_log_pb2 import OpLogProto

    return _read(path, OpLogProto)


def as_recorded(request: Request, model: Model, run_meta: Any) -> Request:
    """The request, with the ops and the input shapes of a recorded run."""
    ran = traces.executions(run_meta)
    if not ran:
        raise UserError("The run_meta has no trace. Record it with FULL_TRACE.")
    nodes, feeds = by_name(model.graph), list(request.feeds)
    for name, _, record in ran if not feeds else ():
        fed = record.node_name.startswith(("_arg_", "_recv_"))
        if fed and node_of(name) in nodes and record.output:
            dims = record.output[0].tensor_description.shape.dim
            feeds.append(f"{name}={','.join(str(dim.size) for dim in dims)}")
    names = {node_of(name) for name, _, _ in ran}
    return dataclasses.replace(request, feeds=feeds, recorded=names)


def apply_op_log(table: Table, op_log: Any) -> list[str]:
    """Add the log's types, FLOPs and stacks. Returns warnings."""
    words, changed = op_log.id_to_string, []
    for entry in op_log.log_entries:
        if (record := table.records.get(entry.name)) is None:
            continue
        record.more_types = list(entry.types)
        record.trainable |= "_trainable_variables" in entry.types
        if entry.float_ops and record.needed:
            flops = entry.float_ops * (
                1 if record.runs is None else record.runs
            )
            if record.flops not in (0, flops):
                changed.append(entry.name)
            record.flops = flops
            if record.runs is not None:
                record.uncounted = ""
        record.stack = record.stack or tuple(
            (
                getattr(frame, "file", "") or words.get(frame.file_id, ""),
                frame.lineno,
                getattr(frame, "function", "")
                or words.get(frame.function_id, ""),
            )
            for frame in entry.code_def.traces
        )
    if changed:
        return [
            f"The op log's FLOPs replace the counted ones of {name_a_few(changed)}."
        ]
    return []
