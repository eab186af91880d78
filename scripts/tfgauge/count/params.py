"""Which of a job's variables and constants are its params.

This goes by what the graph does with a variable, never by what it is called.
A weight feeds a layer or an output, or is what an optimizer updates. An
optimizer's own variables feed only the updates of others. A state is
overwritten by each run.
"""

import re
from collections.abc import Container
from typing import NamedTuple

from tfgauge.base.errors import name_a_few
from tfgauge.base.reach import reach
from tfgauge.base.shapes import Shape
from tfgauge.checkpoints.graph_constants import is_weight_type, weight_constants
from tfgauge.core.request import Purpose
from tfgauge.count import masks
from tfgauge.count.masks import Masking
from tfgauge.graph.job import GraphJob
from tfgauge.graphdef import inline, op_types, walk
from tfgauge.graphdef.names import is_control, node_of
from tfgauge.graphdef.nodes import (
    Node,
    attr,
    by_name,
    data_inputs,
    declared_dtype,
    declared_shape,
    has_variables,
)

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
            if op_types.is_layer_or_lookup(node.op):
                results.append(node.name)
        # The nodes behind a layer or an output, and those that follow an input.
        self.forward = reach(map(node_of, results), self._value_sources)
        self.fed = reach([feed.node for feed in job.feeds], self._value_users)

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
        return any(
            op_types.WRITES_VARIABLE.fullmatch(self.nodes[later].op)
            for later in reach([name], self._value_users) - own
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
    return masks.masks_among(job, shapes, trainable)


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
