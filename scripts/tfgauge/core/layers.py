"""Roll the table up by layer, where only scopes tell the layers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tfgauge.base.tensor_types import Shape
from tfgauge.core.result_keys import LayerRow
from tfgauge.core.table import Record, Table, summed
from tfgauge.readers.protos import op_types
from tfgauge.readers.protos.nodes import (
    canonical,
    is_control,
    node_of,
    tensor_name,
    without_number,
    without_numbers,
)
from tfgauge.readers.protos.op_types import any_of
from tfgauge.readers.protos.walk import reach

# Scopes that TensorFlow's own functions open inside a layer.
_INNER_SCOPE = re.compile(
    r"(batchnorm|moments|Tensordot|einsum|convolution|depthwise|Gelu|MatMul"
    r"|BiasAdd|Conv[123]D|(lstm|gru|simple_rnn)_cell|embedding_lookup"
    r"|separable_conv2d)(_\d+)?"
)
_SEPARABLE_LAYER = re.compile(r"(separable_conv2d[_\d]*)/separable_conv2d/")
_DIRECTION = re.compile("(for|back)ward_")
_CONTROL_FLOW_SCOPE = re.compile(r"(while|cond)(_\d+)?")
# Free ops that make a new tensor, and may be all that a layer is. Those in
# capitals are TFLite's, and those in small letters XLA's.
_COPYING_OP = any_of(r"""
    \w*Gather\w* (Mirror)?Pad(V2)? Concat(V2)? Tile Transpose OneHot
    ResizeNearestNeighbor DepthToSpace SpaceToDepth Extract\w+Patches
    GATHER\w* EMBEDDING_LOOKUP (MIRROR_)?PAD(V2)? CONCATENATION TILE TRANSPOSE
    gather concatenate pad ONE_HOT RESIZE_NEAREST_NEIGHBOR DEPTH_TO_SPACE
    SPACE_TO_DEPTH
""")
_READS = {
    *op_types.ALIASES,
    *op_types.MERGES,
    *"ReadVariableOp Cast DEQUANTIZE DENSIFY".split(),
}


class ByLayer(NamedTuple):
    rows: list[LayerRow]
    layer_of: dict[str, str]  # by op
    has_inner_layers: bool = False  # which a depth would list
    warnings: Sequence[str] = ()


def at_depth(name: str, depth: int | None) -> str:
    """So many parts of a layer's name; with no depth, all."""
    return "/".join(name.split("/")[:depth])


def _keras_layers(records: list[Record]) -> set[str]:
    """The layers that have weights, by the names of an export's variables."""
    paths = [
        record.name.split("/")
        for record in records
        if record.type in op_types.VARIABLES
    ]
    layers = set()
    parts = set()  # of a layer: its cell, and its two directions
    for *scopes, weight in paths:
        is_recurrent = weight.startswith("recurrent_kernel")
        if is_recurrent and len(scopes) > 1 and "cell" in scopes[-1]:
            parts.add(scopes.pop())
        if is_recurrent and len(scopes) > 1 and _DIRECTION.match(scopes[-1]):
            parts.add(scopes.pop())
        if len(scopes) > 1 and scopes[-1] == "attention_output":
            scopes.pop()
        if scopes:
            layers.add(scopes[-1])
    return layers - parts


def _layer_scope(name: str, keras_layers: set[str]) -> str:
    """An op's scope, short of the loops and functions inside its layer.

    A layer that is known by its weights may be called `einsum` or `cond`.
    """
    scopes: list[str] = []
    for scope in name.split("/")[:-1]:
        is_layer = keras_layers and (
            scope in keras_layers or without_number(scope) in keras_layers
        )
        if scopes and is_layer:
            return "/".join([*scopes, scope])
        if scopes and _CONTROL_FLOW_SCOPE.fullmatch(scope):
            break
        scopes.append(scope)
    while len(scopes) > 1 and _INNER_SCOPE.fullmatch(scopes[-1]):
        scopes.pop()
    return "/".join(scopes) or name


def stored_values(records: list[Record]) -> set[str]:
    """Weights and constants, and the ops that merely read them."""
    stored = set()
    for record in records:
        if record.type == "Const" or record.type in op_types.VARIABLES:
            stored.add(record.name)
        elif record.type in _READS and record.inputs:
            source = node_of(record.inputs[0])
            if source in stored:
                stored.add(record.name)
    return stored


def _join_calls(
    records: list[Record], layers: dict[str, str], stored: set[str]
) -> None:
    """Each call of a shared layer has a scope of its own: `a`, `a_1`. They read
    the same variables."""
    owners = {}  # the layer of the variable behind each read
    first_calls = {}
    for record in records:
        if record.type in op_types.VARIABLES:
            owners[record.name] = layers[record.name]
        elif record.inputs and node_of(record.inputs[0]) in owners:
            owner = owners[node_of(record.inputs[0])]
            if record.name in stored:
                owners[record.name] = owner
            own = layers[record.name]
            if without_numbers(own) == without_numbers(owner):
                first_calls[own] = owner
    for name, layer in layers.items():
        layers[name] = first_calls.get(layer, layer)


def _has_added_numbers(records: list[Record], layers: dict[str, str]) -> bool:
    """Some versions of Keras 3 add a number to every scope as they export: the
    layer `dense_1` may be in `dense_1_2`. Its variables keep its own name."""
    variables = [each.name for each in records if each.params]
    return bool(variables) and all(
        (scope := layers[name].rpartition("/")[2]) != without_number(scope)
        and without_number(scope) in name.split("/")[:-1]
        for name in variables
    )


def layer_names(
    table: Table, depth: int | None, is_of_keras: bool = False
) -> dict[str, str]:
    """Each op's layer: its scope, or for a weight that of its first use."""
    records = table.needed
    stored = stored_values(records)
    keras_layers = _keras_layers(records) if is_of_keras else set()
    # Keras's default name for a separable layer is also a function's scope.
    for record in records:
        keras_layers.update(_SEPARABLE_LAYER.findall(record.name))
    layers: dict[str, str] = {}
    for record in reversed(records):  # so that a weight's first use wins
        is_unused_read = record.name in stored and record.name not in layers
        if record.name in layers:
            layer = layers[record.name]
        elif record.inside:  # JAX's scopes are all the user's own
            layer = record.name.rpartition("/")[0] or record.name
        else:
            layer = _layer_scope(record.name, keras_layers)
        layers[record.name] = layer
        for tensor in record.inputs:
            source = node_of(tensor)
            if is_control(tensor) or source not in stored:
                continue
            if source not in layers or not is_unused_read:
                layers[source] = layer
    if is_of_keras:
        _join_calls(records, layers, stored)
    if is_of_keras and _has_added_numbers(records, layers):
        for op, name in layers.items():
            if name != op:  # which is in no scope
                layers[op] = "/".join(map(without_number, name.split("/")))
    if depth:
        return {op: at_depth(name, depth) for op, name in layers.items()}
    return layers


def _working_ops(records: list[Record], stored: set[str]) -> list[Record]:
    """Those that do arithmetic; in a layer that does none, those that copy."""
    if computing := [record for record in records if record.flops]:
        return computing
    return [
        record
        for record in records
        if _COPYING_OP.fullmatch(record.type)
        and record.name not in stored
        and record.output_bytes
        and len(record.output_shapes[0] or ()) > 1  # no arithmetic on shapes
    ]


def fed_records(records: list[Record]) -> set[str]:
    """The ops that work on data, and not on weights alone."""
    users = defaultdict(list)
    for record in records:
        for tensor in record.inputs:
            if not is_control(tensor):
                users[node_of(tensor)].append(record.name)
    inputs = [op.name for op in records if op.type in op_types.PLACEHOLDERS]
    return reach(inputs, lambda name: users.get(name, ()))


def summed_row(name: str, records: list[Record], stored: set[str]) -> LayerRow:
    row = summed(name, [record.costs() for record in records])
    working = _working_ops(records, stored)
    row["output_bytes"] = working[-1].output_bytes if working else 0
    # The time of XLA's instructions is all in the op that calls them.
    callers = {record.inside for record in records if record.inside}
    if not callers <= {record.name for record in records}:
        row.pop("time_us", None)
    return row


def _output_shapes(table: Table, layers: dict[str, str]) -> dict[str, Shape]:
    """A layer's output is the last of its tensors that another layer takes. A
    vector is that only if there is nothing else: it may be a shape."""
    on_data = fed_records(table.needed)
    taken = {
        canonical(tensor)
        for record in table.needed
        for tensor in record.inputs
        if layers.get(node_of(tensor)) != layers[record.name]
    }
    shapes: dict[str, Shape] = {}
    for record in table.needed:
        layer = layers[record.name]
        for slot, shape in enumerate(record.output_shapes):
            is_taken = tensor_name(record.name, slot) in taken
            is_better = len(shape or ()) > 1 or len(shapes.get(layer) or ()) < 2
            if is_taken and is_better and record.name in on_data:
                shapes[layer] = shape
    return shapes


def roll_up(table: Table, layers: dict[str, str], with_shapes: bool) -> ByLayer:
    """A row for each layer that has any cost, from inputs to outputs."""
    needed = table.needed
    stored = stored_values(needed)
    on_data = fed_records(needed)
    members: dict[str, list[Record]] = defaultdict(list)
    # A layer takes its place by its first op that works on data. A file lists
    # variables, and arithmetic on them alone, in any order.
    for record in needed:
        if record.name in on_data:
            members.setdefault(layers[record.name], [])
    for record in needed:
        members[layers[record.name]].append(record)

    shapes = _output_shapes(table, layers) if with_shapes else {}
    rows = []
    for name, records in members.items():
        row = summed_row(name, records, stored)
        if with_shapes:
            row["output_shape"] = shapes.get(name)
        if row["params"] or _working_ops(records, stored) or row.get("time_us"):
            rows.append(row)
    return ByLayer(rows, layers)
