"""A view as tfprof's GraphNodeProto or MultiGraphNodeProto."""

from typing import Any

from tfgauge.tfprof import view_rows
from tfgauge.tfprof.view_options import ONE_OP_A_ROW
from tfgauge.tfprof.view_rows import ViewRow, amounts_of

ViewProto = Any

# The field of each amount. Another, with total_ before it, has its total.
_FIELDS = {
    "params": "parameters",
    "float_ops": "float_ops",
    "bytes": "requested_bytes",
    "peak_bytes": "peak_bytes",
    "residual_bytes": "residual_bytes",
    "output_bytes": "output_bytes",
    "micros": "exec_micros",
    "accelerator_micros": "accelerator_exec_micros",
    "cpu_micros": "cpu_exec_micros",
}


def _set_amounts(message: ViewProto, row: ViewRow) -> None:
    message.name = row.name
    for name, proto_field in _FIELDS.items():
        if own := row.own.of(name):
            setattr(message, proto_field, own)
        if total := row.total.of(name):
            setattr(message, f"total_{proto_field}", total)


def _fill_graph_node(message: ViewProto, row: ViewRow) -> None:
    _set_amounts(message, row)
    message.run_count = row.own.runs
    message.total_run_count = row.total.runs
    message.total_definition_count = row.total.nodes
    for record in row.records:
        if record.device:
            message.devices.append(record.device)
        for index, shape in enumerate(record.input_shapes):
            proto = message.input_shapes[index]
            proto.unknown_rank = shape is None
            if shape is not None:
                for size in shape or (1,):  # tfprof gives a scalar size 1
                    proto.dim.add(size=size)


def _fill_multi_graph_node(message: ViewProto, row: ViewRow) -> None:
    _set_amounts(message, row)
    for record in row.records:
        own = amounts_of(record)
        member = ViewRow(record.name, [record], own=own, total=own)
        _fill_graph_node(message.graph_nodes.add(), member)


def as_proto(root: ViewRow, kind: str) -> ViewProto:
    """Built in place: protobuf refuses to parse or copy a deep message."""
    from tensorflow.core.profiler import tfprof_output_pb2

    if kind in ONE_OP_A_ROW:
        top = tfprof_output_pb2.GraphNodeProto()
        fill = _fill_graph_node
    else:
        top = tfprof_output_pb2.MultiGraphNodeProto()
        fill = _fill_multi_graph_node
    path = [top]  # the message of each row on the way down
    for row, depth in view_rows.top_down(root):
        if row is not root:
            del path[depth:]
            path.append(path[-1].children.add())
        fill(path[-1], row)
    return top
