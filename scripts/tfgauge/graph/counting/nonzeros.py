"""Read the weights, and count the params and the MACs that are not zero.

A product's non-zero MACs are its MACs times the non-zero share of the weights
that it takes. Zeros in activations are not looked at.
"""

import dataclasses
from fractions import Fraction
from typing import NamedTuple

from tfgauge.base.errors import UserError, name_a_few, worded
from tfgauge.base.tensor_types import Array
from tfgauge.core.table import Record, Table
from tfgauge.core.timing import ConfigProto
from tfgauge.graph.counting import params
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running.session import Runner
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    Nodes,
    canonical,
    data_inputs,
    node_of,
    output_tensors,
    rewired,
)
from tfgauge.readers.protos.op_types import op_def

# These leave the share of zeros as it is.
_REARRANGES = {
    *op_types.ALIASES,
    *"Reshape Transpose ExpandDims Squeeze BroadcastTo Tile ReverseV2".split(),
}
_REARRANGES_IN_XLA = set(
    "reshape transpose broadcast reverse convert dynamic-slice".split()
)


class _Count(NamedTuple):
    nonzero: int
    size: int


class _WeightArithmetic:
    """The part of a graph that works on weights alone, taken out of its loops:
    reading them, masking, slicing, dequantizing."""

    def __init__(self, nodes: Nodes, weights: set[str]) -> None:
        self.nodes: Nodes = {}
        # For each tensor of the job that is computed here, its name here.
        self.tensors: dict[str, str] = {}
        # The nodes that depend on a weight, and not only on other constants.
        self.from_weights: set[str] = set()
        for node in control_flow.in_order(nodes):
            taken = [self.tensors.get(canonical(t)) for t in data_inputs(node)]
            if control_flow.is_loop_invariant(nodes, node):
                entry = control_flow.loop_entry(nodes, node)
                self._hand_on(node.name, self.tensors.get(entry.name))
            elif node.op in op_types.ALIASES:
                for tensor in output_tensors(node):
                    self._hand_on(tensor, taken[0])
            elif None not in taken and _is_repeatable(node.op):
                inputs = [tensor for tensor in taken if tensor]
                self.nodes[node.name] = rewired(node, inputs)
                self.tensors.update({t: t for t in output_tensors(node)})
                sources = {node_of(tensor) for tensor in inputs}
                if node.name in weights or sources & self.from_weights:
                    self.from_weights.add(node.name)

    def _hand_on(self, tensor: str, source: str | None) -> None:
        if source:
            self.tensors[tensor] = source


def _is_repeatable(op: str) -> bool:
    if op in op_types.VARIABLES or op == "ReadVariableOp":
        return True
    is_fed = op in op_types.PLACEHOLDERS or op in op_types.MERGES
    return bool(op_def(op)) and not op_def(op).is_stateful and not is_fed


def _outside_module(tensor: str, table: Table) -> str:
    """The graph's tensor that an instruction of XLA's only rearranges."""
    record = table.records[node_of(tensor)]
    while record.inside and record.type in _REARRANGES_IN_XLA:
        tensor = record.inputs[0]
        record = table.records[node_of(tensor)]
    return tensor


def _kernels_of(
    record: Record, table: Table, job: GraphJob, arithmetic: _WeightArithmetic
) -> list[str]:
    """The weights that a product takes. A bias is none of them."""
    kernels = []
    tensors = [_outside_module(tensor, table) for tensor in record.inputs]
    for tensor, shape in zip(tensors, record.input_shapes, strict=False):
        source = arithmetic.tensors.get(
            walk.origin(job.nodes, tensor, _REARRANGES)
        )
        is_weight = source and node_of(source) in arithmetic.from_weights
        if source and is_weight and len(shape or ()) > 1:
            kernels.append(source)
    return kernels


def _count(values: Array) -> _Count:
    return _Count(nonzero=int((values != 0).sum()), size=int(values.size))


def _count_kernels(
    job: GraphJob,
    config: ConfigProto,
    arithmetic: _WeightArithmetic,
    tensors: set[str],
) -> dict[str, _Count]:
    counts = {}
    computed = []
    for tensor in sorted(tensors):
        stored = walk.origin(arithmetic.nodes, tensor, {"ReadVariableOp"})
        values = params.values_of(job, stored)
        if values is None:
            computed.append(tensor)
        else:
            counts[tensor] = _count(values)
    if computed:
        nodes = walk.prune(arithmetic.nodes, computed)
        alone = dataclasses.replace(
            job, nodes=nodes, feeds=[], fetches=computed, setup={}, setup_ops=[]
        )
        with Runner(alone, config) as runner:
            counts.update(zip(computed, map(_count, runner.run()), strict=True))
    return counts


def _add_macs(table: Table, job: GraphJob, config: ConfigProto) -> None:
    weights = {record.name for record in table.needed if record.params}
    arithmetic = _WeightArithmetic(job.nodes, weights)
    products = [r for r in table.needed if r.macs and r.inputs]
    kernels = {r.name: _kernels_of(r, table, job, arithmetic) for r in products}
    tensors = {tensor for each in kernels.values() for tensor in each}
    counts = _count_kernels(job, config, arithmetic, tensors)
    for record in products:
        own = [counts[tensor] for tensor in kernels[record.name]]
        if size := sum(count.size for count in own):
            share = Fraction(sum(count.nonzero for count in own), size)
            record.nonzero_macs = round(record.macs * share)


def _add_params(table: Table, job: GraphJob) -> None:
    applied = [each for each in params.find_masks(job) if each.is_applied]
    unread = []
    for record in table.needed:
        if not record.params:
            continue
        values = None if record.inside else params.values_of(job, record.name)
        if values is None or values.size != record.params:  # or packed
            unread.append(record.name)
            continue
        is_nonzero = values != 0
        for masking in applied:
            if masking.kernel == record.name:
                is_kept = params.values_of(job, masking.mask) != 0
                is_nonzero = is_nonzero & is_kept
        record.nonzero_params = int(is_nonzero.sum())
    if unread:
        job.warnings.append(
            "The non-zero counts are an upper bound. These cannot be read, and "
            f"count in full: {name_a_few(unread, 3)}."
        )


def add_to(table: Table, job: GraphJob, config: ConfigProto) -> None:
    """Set each record's nonzero_params and nonzero_macs."""
    if job.step:
        raise UserError(
            worded("{--sparsity} is for inference. Leave out {--train}.")
        )
    if job.made_up_weights:
        raise UserError(
            worded(
                "{--sparsity} needs the real weights, and has none for "
                "{names}. {--model} names them.",
                names=name_a_few(job.made_up_weights, 3),
            )
        )
    for record in table.needed:
        record.nonzero_params = record.params
        record.nonzero_macs = record.macs
    _add_params(table, job)
    _add_macs(table, job, config)
