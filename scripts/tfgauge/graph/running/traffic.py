"""The bytes that a graph's ops move, and the dtypes that its products take."""

from tfgauge.base.tensor_types import byte_size, dtype_name
from tfgauge.core.backend import Traffic
from tfgauge.core.table import Record, Table
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import buffer_rules
from tfgauge.readers.protos import op_types
from tfgauge.readers.protos.nodes import (
    Nodes,
    data_inputs,
    dtype_of,
    input_dtypes,
    node_of,
    split_tensor,
)

_KEEPS_VALUES = {*op_types.ALIASES, "Cast", "Reshape", "Transpose"}


def moved_bytes(record: Record, nodes: Nodes) -> int:
    """The bytes that an op reads and writes over all its runs."""
    if buffer_rules.is_view(record, nodes):
        return 0
    dtypes = input_dtypes(nodes, nodes[record.name])
    read = (record.runs or 0) * sum(map(byte_size, dtypes, record.input_shapes))
    if record.picks_rows:
        read = min(read, record.output_bytes)
    return read + record.output_bytes


def _operand_dtype(nodes: Nodes, tensor: str) -> str:
    """Keras widens int8 operands where TensorFlow has no kernel for them. A
    device that has one need not."""
    dtypes = [dtype_of(nodes, tensor)]
    while (node := nodes[node_of(tensor)]).op in _KEEPS_VALUES:
        tensor = node.input[0]
        dtypes.append(dtype_of(nodes, tensor))
    names = [dtype_name(each) for each in dtypes]
    return "int8" if "int8" in names else names[0]


def _output_bytes(job: GraphJob, table: Table) -> int:
    total = 0
    for name, place in job.output_places.items():
        tensor = job.fetches[place]
        node, slot = split_tensor(tensor)
        shapes = table.records[node].output_shapes
        if slot < len(shapes) and (name == "logits" or not job.cache_feeds):
            total += byte_size(dtype_of(job.nodes, tensor), shapes[slot])
    return total


def of_job(job: GraphJob, table: Table) -> Traffic:
    nodes = job.nodes
    ops = [op for op in table.needed if op.name in nodes]
    dtypes = {}
    for op in ops:
        if op.macs:
            inputs = data_inputs(nodes[op.name])
            operands = [_operand_dtype(nodes, each) for each in inputs]
            dtypes[op.name] = [name for name in operands if name != "int32"][:2]
    return Traffic(
        {op.name: moved_bytes(op, nodes) for op in ops},
        dtypes,
        0 if job.step else _output_bytes(job, table),
    )
