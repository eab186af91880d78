"""Which of a job's variables and constants are its params.

This goes by what the graph does with a variable, never by what it is called.
A weight feeds a layer or an output, or is what an optimizer updates. An
optimizer's own variables feed only the updates of others. A state is
overwritten by each run.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from tfgauge.base.errors import name_a_few
from tfgauge.base.tensor_types import (
    Array,
    Shape,
    dtype_name,
    element_count,
    is_known,
)
from tfgauge.core.request import Purpose
from tfgauge.graph.counting.inference import Inference
from tfgauge.graph.job import GraphJob
from tfgauge.graph.planning import inline
from tfgauge.readers.checkpoints.graph_constants import (
    is_weight_type,
    weight_constants,
)
from tfgauge.readers.protos import control_flow, op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    attr,
    by_name,
    constant_array,
    data_inputs,
    declared_dtype,
    declared_shape,
    dtype_of,
    has_variables,
    is_control,
    node_of,
)
from tfgauge.readers.protos.walk import reach

# Tell pruning masks from weights.
#
# A mask is not trained, holds only zeros and ones, and is applied to a kernel,
# or else lies beside one of its own shape in a Keras layer.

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


# Weights that are stored several to a byte, as in int4 or ternary layers.
#
# The graph shows how many there are, since it has to unpack them:
#
#     kernel [128, 32] -> RightShift, BitwiseAnd -> Pack [128, 32, 2]
#         -> Reshape [128, 64] -> a slice to drop any padding -> Cast to float

_TAKES_A_FIELD = ("RightShift", "BitwiseAnd", "FloorDiv", "FloorMod")
_FINISHES = ("Reshape", "Transpose", "StridedSlice", "Slice", "Identity")


def could_be_packed(dtype: int) -> bool:
    return dtype_name(dtype) in ("int8", "uint8")


class Unpacking:
    def __init__(self, inferred: Inference) -> None:
        self._inferred = inferred
        self._nodes = inferred.nodes

    @functools.cached_property
    def _users(self) -> walk.Users:
        return walk.find_users(self._nodes)

    def _size(self, tensor: str) -> int:
        """0 if it is unknown."""
        shape = self._inferred.shape(tensor)
        return element_count(shape) if is_known(shape) else 0

    def _integer_users(self, name: str) -> list[str]:
        """The ops that make integers of its values, short of a layer's work."""
        found = []
        for user, place in self._users.get(name, []):
            dtype = dtype_name(dtype_of(self._nodes, user.name))
            is_index = "Gather" in user.op and place > 0
            if op_types.LAYER.fullmatch(user.op) or is_index:
                continue
            keeps_values = user.op not in op_types.SHAPE_ONLY
            if keeps_values and ("int" in dtype or dtype == "resource"):
                found.append(user.name)
        return found

    def _finished(self, name: str) -> str:
        while len(users := self._integer_users(name)) == 1:
            if self._nodes[users[0]].op not in _FINISHES:
                break
            name = users[0]
        return name

    def weights_in(self, name: str, stored: int) -> int | None:
        """How many weights a variable of `stored` bytes holds. None if it is
        taken apart in a way that is not understood."""
        if name not in self._nodes:  # as inside a stand-in
            return None
        later = reach([name], self._integer_users)
        fields = [n for n in later if self._nodes[n].op in _TAKES_A_FIELD]
        if not fields:
            return stored
        # An embedding unpacks only the rows that it has looked up.
        first = min(fields, key=lambda field: (self._size(field), field))
        packed = self._size(self._nodes[first].input[0])
        unpacking = sorted(reach([first], self._integer_users))
        unpacked = self._size(self._finished(max(unpacking, key=self._size)))
        if not packed or unpacked <= packed:
            return None
        return stored * unpacked // packed


# What stands between a variable and the op that computes with it.
_READS = {*op_types.ALIASES, *op_types.MERGES, "ReadVariableOp"}
# Where a GraphDef has nothing else to tell an untrained statistic by.
_STATISTIC_NAME = re.compile("moving_|running_|MovingAverage")
_ADDS_TO_VARIABLE = ("AssignAdd", "AssignAddVariableOp")
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


class Param(NamedTuple):
    shape: Shape
    dtype: int
    trainable: bool


def _param_of(node: Node, trainable: bool) -> Param:
    return Param(declared_shape(node), declared_dtype(node), trainable)


class _Roles:
    """What the job's graph does with each of its variables."""

    def __init__(self, job: GraphJob) -> None:
        self.nodes = job.nodes
        self.users = walk.find_users(job.nodes)
        self.writes = walk.variable_writes(job.nodes)
        results = [t for t in job.fetches if not is_control(t)]
        for node in job.nodes.values():
            if op_types.is_layer_or_lookup(
                node.op
            ) and not self._may_serve_update(node):
                results.append(node.name)
        # The nodes behind a layer or an output, and those that follow an input.
        self.forward = reach(map(node_of, results), self._value_sources)
        self.fed = reach([feed.node for feed in job.feeds], self._value_users)

    def _may_serve_update(self, node: Node) -> bool:
        """A sparse update looks up rows of its slots, or of what it made of
        them. A lookup in a trained table leads on to a layer or an output."""
        if "Gather" not in node.op:
            return False
        table = walk.origin_node(self.nodes, node.input[0], _READS)
        return table.op not in op_types.VARIABLES or table.name in self.writes

    def _value_sources(self, name: str) -> list[str]:
        node = self.nodes[name]
        tensors = data_inputs(node)
        if op_types.WRITES_VARIABLE.fullmatch(node.op):  # its result is that
            tensors = tensors[:1]
        return [node_of(tensor) for tensor in tensors]

    def _value_users(self, name: str) -> list[str]:
        if op_types.WRITES_VARIABLE.fullmatch(self.nodes[name].op):
            return []
        uses = self.users.get(name, [])
        return [
            user.name for user, _ in uses if user.op not in op_types.SHAPE_ONLY
        ]

    def is_read(self, name: str) -> bool:
        if name in self.forward:
            return True
        return bool(walk.final_uses(self.users, name, _READS))

    def is_written_by(self, name: str, ops: Container[str]) -> bool:
        return any(write.op in ops for write in self.writes.get(name, []))

    def is_optimized(self, name: str) -> bool:
        return any("Apply" in write.op for write in self.writes.get(name, []))

    def is_a_cache(self, name: str) -> bool:
        """Does each run write some of its rows?"""
        writes = self.writes.get(name, [])
        return any(re.search("Scatter(Nd)?Update", op.op) for op in writes)

    def follows_a_mean(self, name: str) -> bool:
        """Is it written from a mean over the batch, as a statistic is?"""

        def sources(later: str) -> list[str]:
            node = self.nodes[later]
            if node.op == "Mean" or op_types.is_layer_or_lookup(node.op):
                return []
            return self._value_sources(later)

        values = [node_of(write.input[1]) for write in self.writes[name]]
        for source in reach(values, sources):
            if self.nodes[source].op == "Mean":
                axes = walk.const_value(self.nodes, self.nodes[source].input[1])
                if axes is not None and 0 in axes.flat:
                    return True
        return False

    def is_slot(self, name: str) -> bool:
        """Does only an optimizer's op take it, beside the weight it updates?"""
        uses = walk.final_uses(self.users, name, _READS)
        return any("Apply" in user.op and place > 0 for user, place in uses)

    def serves_another_update(self, name: str) -> bool:
        """Does its value go into a write to another variable?"""
        own = {write.name for write in self.writes.get(name, [])}
        # In TensorFlow 1, a write hands on the variable's new value.
        readers = [use.node.name for w in own for use in self.users.get(w, [])]
        return any(
            op_types.WRITES_VARIABLE.fullmatch(self.nodes[later].op)
            for later in reach([name, *readers], self._value_users) - own
        )

    def is_statistic(self, name: str) -> bool:
        """Batch norm's mean and variance: taken as such, or kept up from the
        layer's inputs by no optimizer."""
        for user, position in walk.final_uses(self.users, name, _READS):
            if user.op in _BATCH_NORMS:
                return position >= 3  # after the input, scale and offset
        if not declared_shape(self.nodes[name]) or self.is_optimized(name):
            return False
        if self.is_written_by(name, _ADDS_TO_VARIABLE):
            return False  # a metric's sums
        writes = self.writes.get(name, [])
        follows_inputs = any(node_of(w.input[1]) in self.fed for w in writes)
        return follows_inputs and not self.serves_another_update(name)

    def is_param(self, name: str, is_trainable: bool) -> bool:
        rank = len(declared_shape(self.nodes[name]) or ())
        is_overwritten = self.is_written_by(name, op_types.ASSIGNS)
        if self.is_optimized(name):
            return True
        if name in self.forward:
            is_state = self.is_a_cache(name) or (
                is_overwritten and rank != 1 and not self.follows_a_mean(name)
            )
            is_sum = self.is_written_by(name, _ADDS_TO_VARIABLE)
            return is_trainable or not (is_state or is_sum)
        if name not in self.writes:
            is_setting = rank == 0 and self.serves_another_update(name)
            return not is_setting and not self.is_slot(name)
        if is_overwritten and self.serves_another_update(name):
            return False
        return is_trainable or self.is_statistic(name)


def _guess_trainable(
    job: GraphJob, roles: _Roles, names: list[str]
) -> set[str]:
    """For a file that does not say: all that the graph leaves alone or that an
    optimizer updates, less batch norm's statistics."""
    whole = by_name(job.model.graph)
    written_elsewhere = walk.variable_writes(whole)
    trainable = set()
    by_name_alone = []
    for name in names:
        writes = written_elsewhere.get(name, []) + roles.writes.get(name, [])
        # An assignment outside the job only initializes or restores.
        updates = [
            write
            for write in writes
            if write.op not in op_types.ASSIGNS or write.name in job.nodes
        ]
        if any("Apply" in write.op for write in updates):
            trainable.add(name)
        elif updates or roles.is_statistic(name):
            continue
        elif _STATISTIC_NAME.search(name):
            by_name_alone.append(name)
        else:
            trainable.add(name)
    if by_name_alone:
        job.warnings.append(
            "The file does not say what is trainable. By their names alone, "
            f"these are taken not to be: {name_a_few(by_name_alone, 3)}."
        )
    return trainable


def _variable_params(job: GraphJob) -> dict[str, Param]:
    names = [
        name
        for name, node in job.nodes.items()
        if node.op in op_types.VARIABLES
        and is_weight_type(declared_dtype(node))
    ]
    if not names:
        return {}
    roles = _Roles(job)
    trainable = job.model.trainable
    if trainable is None:
        trainable = _guess_trainable(job, roles, names)
    params = {}
    handles = set()  # two nodes with one shared_name are one variable
    for name in names:
        node = job.nodes[name]
        handle = attr(node, "shared_name") or name
        is_used = job.asked.purpose is Purpose.VIEWS or roles.is_read(name)
        if not is_used or handle in handles:
            continue
        if roles.is_param(name, name in trainable):
            handles.add(handle)
            params[name] = _param_of(node, trainable=name in trainable)
    return params


def _constant_params(job: GraphJob) -> dict[str, Param]:
    """A function that is called twice has its constants once."""
    if job.model.lists_its_weights and has_variables(job.model.graph.node):
        return {}
    weights = weight_constants(job.nodes)
    params = {}
    originals = set()
    for name, node in job.nodes.items():
        if name not in weights:
            continue
        original = attr(node, inline.COPY_OF) or name
        if original not in originals:
            originals.add(original)
            params[name] = _param_of(node, trainable=False)
    return params


def _baked_params(job: GraphJob) -> dict[str, Param]:
    """The weights of the job's layers that its graph has only as constants."""
    if not job.model.baked_weights:
        return {}
    scopes = {}  # the whole scope of each layer, by the layer's own name
    for name in job.nodes:
        parts = name.split("/")
        for depth in range(1, len(parts)):
            scopes[parts[depth - 1]] = "/".join(parts[:depth])
    params = {}
    for name, node in job.model.baked_weights.items():
        path, _, weight = name.rpartition("/")
        layer = path.rpartition("/")[2]
        if scope := scopes.get(layer) or scopes.get(f"{layer}_1"):
            stored_name = f"{scope}/stored_{weight}"
            params[stored_name] = _param_of(node, trainable=False)
    return params


def _listed_params(job: GraphJob) -> dict[str, Param]:
    """A Keras model lists its weights, so no constant of its graph is one, and
    each is one whether the graph reads it or not."""
    trainable = job.model.trainable or set()
    used = {} if job.is_whole else _variable_params(job)
    in_job = {id(layer) for layer in job.layers if not layer.is_model}
    params = {}
    for layer in job.model.layers:
        for name, node in layer.weights.items():
            is_elsewhere = name not in job.nodes and id(layer) in in_job
            if job.is_whole or name in used or is_elsewhere:
                params[name] = _param_of(node, trainable=name in trainable)
    return params


def _weights(job: GraphJob) -> dict[str, Param]:
    if job.model.layers:
        return _listed_params(job)
    return _constant_params(job) | _variable_params(job) | _baked_params(job)


def _masks_among(job: GraphJob, weights: dict[str, Param]) -> list[Masking]:
    shapes = {name: weight.shape for name, weight in weights.items()}
    trainable = {name for name, weight in weights.items() if weight.trainable}
    return masks_among(job, shapes, trainable)


def find_masks(job: GraphJob) -> list[Masking]:
    return _masks_among(job, _weights(job))


def _pruning_state(job: GraphJob, weights: dict[str, Param]) -> set[str]:
    """The masks, and the thresholds and step counters in Keras layers of their
    class. A wrapper has a counter even where it has nothing to mask."""
    found = {each.mask for each in _masks_among(job, weights)} & weights.keys()
    stand_ins = {id(layer) for layer in job.left_out_layers}
    classes = {
        layer.type
        for layer in job.model.layers
        if not found.isdisjoint(layer.weights)
    }
    for layer in job.model.layers:
        if layer.type in classes:
            found.update(
                name
                for name in layer.weights.keys() & weights.keys()
                if weights[name].shape == ()
                and (id(layer) in stand_ins or not weights[name].trainable)
            )
    return found


def find_params(job: GraphJob) -> dict[str, Param]:
    """The weights that the outputs depend on, by name."""
    forward = job.step.forward if job.step and job.step.forward else job
    weights = _weights(forward)
    if pruning := _pruning_state(forward, weights):
        job.warnings.append(
            "Pruning masks and their settings are not counted as params: "
            f"{name_a_few(sorted(pruning), 3)}."
        )
    return {name: weights[name] for name in weights if name not in pruning}
