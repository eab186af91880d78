"""A graph's table by layer: at any depth, and with a training step's phases."""

import dataclasses
from collections import defaultdict

from tfgauge.core import layers
from tfgauge.core.layers import ByLayer
from tfgauge.core.table import FORWARD, Table, summed
from tfgauge.count import keras_rows
from tfgauge.formats.model import Layer
from tfgauge.graph.job import GraphJob, Step
from tfgauge.results.profile_keys import LayerRow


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
    layer_of = keras_rows._keras_layer_names(table, job)
    if depth:
        layer_of = {
            op: layers.at_depth(name, depth) for op, name in layer_of.items()
        }
        job = _with_layers(job, _cut_layers(job.model.layers, depth))
    return ByLayer(
        keras_rows._keras_rows(table, job, layer_of),
        layer_of,
        has_inner_layers=bool(job.model.inner_layers) and not depth,
        warnings=[] if job.step else keras_rows._foldable_macs(table, layer_of),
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
    loss = dict.fromkeys(step.loss_nodes, _free_name("loss", job))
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
