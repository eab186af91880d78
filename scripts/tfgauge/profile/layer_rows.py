"""The table by layer: at any depth, and with a training step's phases."""

import dataclasses
from collections import defaultdict
from typing import NamedTuple

from tfgauge.count import keras_rows, layers
from tfgauge.count.records import Record, Table
from tfgauge.formats.model import Layer
from tfgauge.graph.job import FORWARD, PHASES, Job, Step
from tfgauge.results.profile_keys import LayerRow, Phases, Work

ANY_DEPTH = 2**31


class ByLayer(NamedTuple):
    rows: list[LayerRow]
    layer_of: dict[str, str]  # by op


def _cut(name: str, depth: int) -> str:
    return "/".join(name.split("/")[:depth])


def _with_layers(job: Job, listed: list[Layer]) -> Job:
    model = dataclasses.replace(job.model, layers=listed)
    return dataclasses.replace(job, model=model)


def _cut_layers(listed: list[Layer], depth: int) -> list[Layer]:
    """A layer at this depth stands for all that is inside it."""
    by_name = {layer.name: layer for layer in listed}
    cut: dict[str, Layer] = {}
    for layer in listed:
        name = _cut(layer.name, depth)
        if name == layer.name:
            cut.setdefault(name, layer)
            continue
        if name not in cut:  # Keras 2 took names with slashes, too
            outer = by_name.get(name, Layer(name, type=""))
            cut[name] = dataclasses.replace(outer, is_model=False, nodes=[])
        cut[name].nodes = cut[name].nodes + layer.nodes
    return list(cut.values())


def _of_keras(job: Job, table: Table, depth: int | None) -> ByLayer:
    if depth:
        job = _with_layers(job, job.model.inner_layers or job.model.layers)
    layer_of = keras_rows.layer_names(table, job)
    if depth:
        layer_of = {op: _cut(name, depth) for op, name in layer_of.items()}
        job = _with_layers(job, _cut_layers(job.model.layers, depth))
    return ByLayer(keras_rows.roll_up(table, job, layer_of), layer_of)


def _of_scopes(
    job: Job, table: Table, depth: int | None, loss: dict[str, str]
) -> ByLayer:
    layer_of = layers.layer_names(table, job.model.lists_its_weights)
    if depth:
        layer_of = {op: _cut(name, depth) for op, name in layer_of.items()}
    layer_of |= loss
    with_shapes = job.model.is_saved_model or bool(job.model.lite)
    rows = layers.roll_up(table, layer_of, with_shapes)
    return ByLayer(rows, layer_of)


# Training steps.


def work_by_phase(records: list[Record], step: Step, is_timed: bool) -> Phases:
    found: Phases = {}
    for phase in PHASES:
        own = [r for r in records if step.phase_of(r.name) == phase]
        work: Work = {
            "macs": sum(record.macs for record in own),
            "flops": sum(record.flops for record in own),
        }
        if is_timed:
            work["time_us"] = sum(r.usage.time_us for r in own if r.usage)
        found[phase] = work
    return found


def _free_name(name: str, job: Job) -> str:
    """For a row that is no layer."""
    taken = {layer.name for layer in job.model.layers}
    if job.step and job.step.forward:
        taken.update(node.partition("/")[0] for node in job.step.forward.nodes)
    while name in taken:
        name += "_"
    return name


def _empty_row(name: str, job: Job) -> LayerRow:
    row = layers.summed_row(name, [], set())
    if job.model.layers:
        row["type"] = ""
        row["calls"] = 1
    if job.model.layers or job.model.is_saved_model:
        row["output_shape"] = None
    return row


def _members(table: Table, layer_of: dict[str, str]) -> dict[str, list[Record]]:
    members = defaultdict(list)
    for record in table.needed:
        members[layer_of[record.name]].append(record)
    return members


def _add_phases(row: LayerRow, phases: Phases, is_timed: bool) -> None:
    """Make the row's figures those of the whole step."""
    row["macs"] = sum(work["macs"] for work in phases.values())
    row["flops"] = sum(work["flops"] for work in phases.values())
    if is_timed:
        row["time_us"] = sum(work["time_us"] for work in phases.values())
    row["phases"] = phases


def _of_step(job: Job, step: Step, table: Table, depth: int | None) -> ByLayer:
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
        rows, layer_of = _of_keras(job, forward, depth)
    else:
        rows, layer_of = _of_scopes(job, forward, depth, loss)
    layer_of |= loss
    of_no_layer = _free_name("optimizer", job)
    for name in step.phases:
        layer_of[name] = layer_of.get(step.origins.get(name, ""), of_no_layer)

    members = _members(table, layer_of)
    listed = {row["name"] for row in rows}
    optimizer_last = sorted(members, key=lambda name: name == of_no_layer)
    for name in optimizer_last:
        own = members[name]
        has_cost = any(r.flops or (r.usage and r.usage.time_us) for r in own)
        if name not in listed and has_cost:
            rows.append(_empty_row(name, job))
    is_timed = any(record.usage for record in table.needed)
    for row in rows:
        phases = work_by_phase(members[row["name"]], step, is_timed)
        _add_phases(row, phases, is_timed)
    return ByLayer(rows, layer_of)


def _add_nonzeros(found: ByLayer, table: Table) -> None:
    members = _members(table, found.layer_of)
    for row in found.rows:
        own = members[row["name"]]
        row["nonzero_params"] = sum(r.nonzero_params or 0 for r in own)
        row["nonzero_macs"] = sum(r.nonzero_macs or 0 for r in own)


def by_layer(job: Job, table: Table, depth: int | None = None) -> ByLayer:
    """With a `depth`, a layer is so many parts of its name or its scope."""
    if job.step:
        return _of_step(job, job.step, table, depth)
    if job.model.layers:
        found = _of_keras(job, table, depth)
    else:
        found = _of_scopes(job, table, depth, loss={})
    if "nonzero_macs" in table.totals():
        _add_nonzeros(found, table)
    return found
