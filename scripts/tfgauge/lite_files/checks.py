"""Refuse a TFLite file whose parts do not fit together."""

from tfgauge.base.errors import Damaged
from tfgauge.lite_files import schema
from tfgauge.lite_files.contents import ABSENT, LiteFile, LiteTensor, Subgraph

MOST_ELEMENTS = 2**60
_DEEPEST_CALLS = 50


def _check_tensor(tensor: LiteTensor) -> None:
    if min(tensor.shape, default=0) < 0 or tensor.size > MOST_ELEMENTS:
        raise Damaged("a tensor has no valid shape")
    needed = schema.packed_bytes(tensor.dtype, tensor.size)
    if 0 < tensor.data.size < needed and not tensor.sparsity:
        raise Damaged("a tensor's shape needs more data than it has")


def check_subgraph(subgraph: Subgraph) -> None:
    for tensor in subgraph.tensors:
        _check_tensor(tensor)
    named = {*subgraph.inputs, *subgraph.outputs}
    to_be_made: set[int] = set()
    for operator in subgraph.operators:
        named.update(set(operator.inputs) - {ABSENT}, operator.outputs)
        to_be_made.update(operator.outputs)
    if any(not 0 <= index < len(subgraph.tensors) for index in named):
        raise Damaged("it names a tensor that it does not have")

    to_be_made -= set(subgraph.inputs)
    for operator in subgraph.operators:
        for index in to_be_made.intersection(operator.inputs):
            if not subgraph.tensors[index].is_variable:
                raise Damaged("an op takes a tensor before it is made")
        to_be_made.difference_update(operator.outputs)


def check_calls(file: LiteFile) -> None:
    """Find cycles, by removing in rounds the subgraphs that call no other."""
    left = {
        number: {called for op in each.operators for called in op.subgraphs}
        for number, each in enumerate(file.subgraphs)
    }
    if any(called - left.keys() for called in left.values()):
        raise Damaged("it calls a subgraph that it does not have")
    for _ in range(_DEEPEST_CALLS):
        left = {
            number: called
            for number, called in left.items()
            if any(other in left for other in called)
        }
    if left:
        raise Damaged("its subgraphs call each other without end")
