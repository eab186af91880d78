"""A graph's table by layer: Keras's own, at any depth, in training too."""

import dataclasses
from collections import defaultdict

from tfgauge.base.errors import name_a_few
from tfgauge.base.tensor_types import FREE, Shape, byte_size, is_known
from tfgauge.core import layers
from tfgauge.core.layers import ByLayer
from tfgauge.core.result_keys import LayerRow
from tfgauge.core.table import FORWARD, Record, Table, summed
from tfgauge.graph.job import GraphJob, Layer, Step
from tfgauge.readers.protos.nodes import (
    dtype_of,
    node_of,
    split_tensor,
    without_number,
)

# Roll the table up by the layers that a Keras model lists.


class _Owners:
    """Tracing noted the layer of each node. The nodes of loops and functions,
    and those that the runtime adds, are named after such a node."""

    def __init__(self, job: GraphJob) -> None:
        self.job = job
        self.top = job.model.layers[-1]
        self.of_node: dict[str, Layer] = {}
        self.of_scope: dict[str, Layer] = {}
        self.by_own_name: dict[str, Layer] = {}
        for layer in job.model.layers:
            for name in layer.nodes:
                self.of_node[name] = layer
                self.of_scope.setdefault(name.rpartition("/")[0], layer)
            self.by_own_name.setdefault(layer.name.rpartition("/")[2], layer)
        for layer in job.model.layers:
            self.of_node.update(dict.fromkeys(layer.weights, layer))

    def _by_prefix(self, name: str) -> Layer:
        while name:
            if layer := self.of_node.get(name) or self.of_scope.get(name):
                return layer
            name = name.rpartition("/")[0]
        return self.top

    def by_scopes(self, name: str) -> Layer | None:
        """A subclassed model may call a layer in its own loop or function."""
        for scope in name.split("/")[:-1]:
            for own_name in scope, without_number(scope):
                layer = self.by_own_name.get(own_name)
                if layer and not layer.is_model:
                    return layer
        return None

    def of(self, name: str) -> Layer:
        if name in self.of_node:
            return self.of_node[name]
        caller, *_ = self.job.call_paths.get(name) or [name]
        layer = self._by_prefix(caller)
        inner = self.by_scopes(name) if layer.is_model else None
        return inner or layer


def _keras_layer_names(table: Table, job: GraphJob) -> dict[str, str]:
    """Each op's layer."""
    owners = _Owners(job)
    layer_of = {op.name: owners.of(op.name) for op in table.needed}
    costly = [op for op in table.needed if op.params or op.flops]
    has_row = {layer_of[op.name].name for op in costly}
    has_row.update(layer.name for layer in job.left_out_layers)
    has_row.update(layer.name for layer in job.layers if not layer.is_model)

    # A model that only hands its layers' outputs on gets no row of its own.
    names: dict[str, str] = {}
    latest = next(iter(job.layers)).name
    for op in table.needed:
        name = layer_of[op.name].name
        if name not in has_row and layer_of[op.name].is_model:
            source = node_of(op.inputs[0]) if op.inputs else ""
            name = names.get(source, latest)
        names[op.name] = name
        latest = name
    return names | table.stand_ins


def _shape_of(tensor: str, table: Table) -> Shape:
    name, slot = split_tensor(tensor)
    shapes = table.records[name].output_shapes
    return shapes[slot] if slot < len(shapes) else None


def _output_shape(layer: Layer, table: Table, job: GraphJob) -> Shape:
    """That of its first output, at the job's sizes as far as they are known."""
    first = layer.outputs[:1]
    for tensor in job.computed(first):
        if is_known(shape := _shape_of(tensor, table)):
            return shape
    if layer.shape and layer.shape[0] == FREE and first:
        return (job.batch_size, *layer.shape[1:])
    return layer.shape


def _output_bytes(layer: Layer, table: Table, job: GraphJob) -> int:
    return sum(
        byte_size(dtype_of(job.nodes, tensor), _shape_of(tensor, table))
        for tensor in job.computed(layer.outputs)
    )


def _keras_rows(
    table: Table, job: GraphJob, names: dict[str, str]
) -> list[LayerRow]:
    """A row for each layer. A model has one only for what it does itself."""
    members: dict[str, list[Record]] = defaultdict(list)
    for record in table.needed:
        members[names[record.name]].append(record)
    stored = layers.stored_values(table.needed)
    nothing = table.blank_row()
    needed = {id(layer) for layer in job.layers}

    rows = []
    for layer in job.model.layers:
        records = members.pop(layer.name, [])
        row = nothing | layers.summed_row(layer.name, records, stored)
        if layer.is_model and not records:
            continue
        if id(layer) not in needed and not row["params"]:
            continue
        if row["output_bytes"] and not layer.is_model:
            own_bytes = _output_bytes(layer, table, job)
            row["output_bytes"] = own_bytes or row["output_bytes"]
        row["type"] = layer.type
        row["output_shape"] = _output_shape(layer, table, job)
        row["calls"] = layer.calls
        rows.append(row)
    return rows


def _foldable_macs(table: Table, names: dict[str, str]) -> list[str]:
    """Of MACs that no input takes part in, as with LoRA before it is merged."""
    on_data = layers.fed_records(table.needed)
    foldable = [op for op in table.needed if op.macs and op.name not in on_data]
    macs = sum(op.macs for op in foldable)
    if 1000 * macs <= sum(op.macs for op in table.needed):  # as for positions
        return []
    where = name_a_few(dict.fromkeys(names[op.name] for op in foldable), 3)
    return [
        f"{macs:,} of the MACs are arithmetic on weights alone, which an "
        f"export would fold away, in {where}."
    ]


# A graph's table by layer: at any depth, and with a training step's phases.


def _with_layers(job: GraphJob, listed: list[Layer]) -> GraphJob:
    model = dataclasses.replace(job.model, layers=listed)
    return dataclasses.replace(job, model=model)


def _cut_layers(listed: list[Layer], depth: int) -> list[Layer]:
    """A layer at this depth stands for all that is inside it."""
    by_name = {layer.name: layer for layer in listed}
    cut: dict[str, Layer] = {}
    for layer in listed:
        name = layers.at_depth(layer.name, depth)
        if name == layer.name:
            cut.setdefault(name, layer)
            continue
        if name not in cut:  # Keras 2 took names with slashes, too
            outer = by_name.get(name, Layer(name, type=""))
            cut[name] = dataclasses.replace(outer, is_model=False, nodes=[])
        cut[name].nodes = cut[name].nodes + layer.nodes
    return list(cut.values())


def _of_keras(job: GraphJob, table: Table, depth: int | None) -> ByLayer:
    if depth:
        job = _with_layers(job, job.model.inner_layers or job.model.layers)
    layer_of = _keras_layer_names(table, job)
    if depth:
        layer_of = {
            op: layers.at_depth(name, depth) for op, name in layer_of.items()
        }
        job = _with_layers(job, _cut_layers(job.model.layers, depth))
    return ByLayer(
        _keras_rows(table, job, layer_of),
        layer_of,
        has_inner_layers=bool(job.model.inner_layers) and not depth,
        warnings=[] if job.step else _foldable_macs(table, layer_of),
    )


def _of_scopes(
    job: GraphJob, table: Table, depth: int | None, loss: dict[str, str]
) -> ByLayer:
    layer_of = layers.layer_names(table, depth, job.model.lists_its_weights)
    return layers.roll_up(table, layer_of | loss, job.model.is_saved_model)


# Training steps.


def _free_name(name: str, job: GraphJob) -> str:
    """For a row that is no layer."""
    taken = {layer.name for layer in job.model.layers}
    if job.step and job.step.forward:
        taken.update(node.partition("/")[0] for node in job.step.forward.nodes)
    while name in taken:
        name += "_"
    return name


def _empty_row(name: str, job: GraphJob) -> LayerRow:
    row = layers.summed_row(name, [], set())
    if job.model.layers:
        row["type"] = ""
        row["calls"] = 1
    if job.model.layers or job.model.is_saved_model:
        row["output_shape"] = None
    return row


def _of_step(
    job: GraphJob, step: Step, table: Table, depth: int | None
) -> ByLayer:
    """The forward pass has the layers. Each other op goes to the layer of the
    op that it works for."""
    of_loss = step.loss_nodes
    if job.model.layers:  # a step may call them in a loop or a branch
        owners = _Owners(job)
        inlined = of_loss & job.call_paths.keys()
        of_loss = of_loss - {n for n in inlined if owners.by_scopes(n)}
    loss = dict.fromkeys(of_loss, _free_name("loss", job))
    records = {
        name: record
        for name, record in table.records.items()
        if step.phase_of(name) == FORWARD
        and not (job.model.layers and name in loss)
    }
    forward = dataclasses.replace(table, records=records)
    if job.model.layers:
        found = _of_keras(job, forward, depth)
    else:
        found = _of_scopes(job, forward, depth, loss)
    rows = found.rows
    layer_of = found.layer_of | loss
    of_no_layer = _free_name("optimizer", job)
    for name in step.phases:
        layer_of[name] = layer_of.get(step.origins.get(name, ""), of_no_layer)

    members = defaultdict(list)
    for record in table.needed:
        members[layer_of[record.name]].append(record)
    listed = {row["name"] for row in rows}
    optimizer_last = sorted(members, key=lambda name: name == of_no_layer)
    for name in optimizer_last:
        own = members[name]
        has_cost = any(r.flops or (r.usage and r.usage.time_us) for r in own)
        if name not in listed and has_cost:
            rows.append(_empty_row(name, job))
    nothing = table.blank_row()
    for row in rows:
        own_costs = [record.costs() for record in members[row["name"]]]
        whole_step = summed(row["name"], [nothing, *own_costs])
        whole_step["params"] = row["params"]
        whole_step["output_bytes"] = row["output_bytes"]
        row.update(whole_step)
    return found._replace(layer_of=layer_of)


def by_layer(job: GraphJob, table: Table, depth: int | None) -> ByLayer:
    """With a `depth`, a layer is so many parts of its name or its scope."""
    if job.step:
        return _of_step(job, job.step, table, depth)
    if job.model.layers:
        return _of_keras(job, table, depth)
    return _of_scopes(job, table, depth, loss={})
