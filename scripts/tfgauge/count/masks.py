"""Tell pruning masks from weights.

A mask is not trained, holds only zeros and ones, and is applied to a
kernel, or else lies beside one of its own shape in a Keras layer.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfgauge.base.data_types import Array
from tfgauge.base.shapes import Shape
from tfgauge.graph.job import GraphJob
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.nodes import Node, Nodes, constant_array, declared_shape

_READS_OF_A_MASK = op_types.ALIASES | {"ReadVariableOp", "Cast"}
_BY_NAME = "With no weights to read, pruning masks are told by their names."


class Masking(NamedTuple):
    mask: str
    kernel: str
    is_applied: bool  # by the graph


def stored_behind(nodes: Nodes, tensor: str) -> str:
    """The node that a tensor is read from, also from within a loop."""
    while True:
        node = walk.origin_node(nodes, tensor, _READS_OF_A_MASK)
        if not control_flow.is_loop_invariant(nodes, node):
            return str(node.name)
        tensor = control_flow.loop_entry(nodes, node).name


def values_of(job: GraphJob, name: str) -> Array | None:
    """Those of a variable or a constant; None if the model has none for it."""
    node = job.nodes.get(name)
    if node is not None and node.op == "Const":
        return constant_array(node)
    read = job.weights.get(name) or job.model.live_weights.get(name)
    return read() if read and name not in job.made_up_weights else None


def _pairs_in(nodes: Nodes, node: Node) -> list[tuple[str, str]]:
    """The masks and kernels that an op would have, if it applies a mask."""
    if node.op == "Mul":
        first, second = [stored_behind(nodes, t) for t in node.input[:2]]
        return [(second, first), (first, second)]
    if node.op not in ("Select", "SelectV2"):
        return []
    condition, kernel, other = [stored_behind(nodes, t) for t in node.input[:3]]
    value = walk.const_value(nodes, other)
    if nodes[other].op != "ZerosLike" and (value is None or value.any()):
        return []
    if nodes[condition].op in ("Greater", "NotEqual"):
        condition = stored_behind(nodes, nodes[condition].input[0])
    return [(condition, kernel)]


def _applied(job: GraphJob, shapes: Mapping[str, Shape]) -> Iterator[Masking]:
    for node in job.nodes.values():
        for mask, kernel in _pairs_in(job.nodes, node):
            is_stored = job.nodes[mask].op in ("Const", *op_types.VARIABLES)
            is_kernel = len(shapes.get(kernel) or ()) > 1 and mask != kernel
            if is_stored and is_kernel:
                yield Masking(mask, kernel, is_applied=True)


def _side_by_side(
    job: GraphJob, shapes: Mapping[str, Shape]
) -> Iterator[Masking]:
    for layer in job.model.inner_layers or job.model.layers:
        names = [n for n in layer.weights if len(shapes.get(n) or ()) > 1]
        for mask in reversed(names):
            for kernel in names:
                if mask != kernel and shapes[mask] == shapes[kernel]:
                    yield Masking(mask, kernel, is_applied=False)


def _is_mask(
    job: GraphJob, found: Masking, shapes: Mapping[str, Shape], is_trained: bool
) -> bool:
    shape = shapes.get(found.mask) or declared_shape(job.nodes[found.mask])
    has_same_shape = shape == shapes[found.kernel]
    # A stand-in's weights are in no graph, so only their values can tell.
    is_of_stand_in = found.mask not in job.nodes and bool(job.left_out_layers)
    if not shape or (is_trained and not is_of_stand_in):
        return False
    values = values_of(job, found.mask)
    if values is None:  # so there is only its name to go by
        own_name = found.mask.rpartition("/")[2]
        if not has_same_shape or "mask" not in own_name.lower():
            return False
        if _BY_NAME not in job.warnings:
            job.warnings.append(_BY_NAME)
        return True
    ones = int((values == 1).sum())
    zeros = int((values == 0).sum())
    if ones == 0 or ones + zeros != values.size:
        return False
    # A frozen scale of all ones is no mask, and has another shape.
    return has_same_shape or zeros > 0


def masks_among(
    job: GraphJob, shapes: Mapping[str, Shape], trainable: set[str]
) -> list[Masking]:
    """The masks on these weights. Only their candidates' values are read."""
    found: dict[str, Masking] = {}
    kernels = set()
    for each in [*_applied(job, shapes), *_side_by_side(job, shapes)]:
        if each.mask in found or each.mask in kernels or each.kernel in found:
            continue
        if _is_mask(job, each, shapes, is_trained=each.mask in trainable):
            found[each.mask] = each
            kernels.add(each.kernel)
    return list(found.values())
