"""A value for each variable: from the checkpoint, or else made up."""

import functools
import math
import zlib
from typing import NamedTuple

from tfgauge.base import tensor_types
from tfgauge.base.errors import UserError, name_a_few, worded
from tfgauge.base.tensor_types import (
    Array,
    dtype_name,
    is_float,
    is_known,
    numpy_dtype,
    show_shape,
)
from tfgauge.core.request import ParsedRequest
from tfgauge.graph.job import GraphModel, ReadWeight
from tfgauge.graph.planning import inline
from tfgauge.readers.checkpoints.store import Store
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    by_name,
    constant_array,
    declared_dtype,
    declared_shape,
    node_of,
    split_tensor,
)


class _Place(NamedTuple):
    """Where a variable is in a checkpoint."""

    key: str
    window: tuple[slice, ...] = ()  # if it is only a slice of that tensor


def _parse_slice(spec: str) -> tuple[slice, ...]:
    """A slice as savers write it: '10 4 0,5:-' is rows 0 to 4 of a 10 x 4."""
    if not spec:
        return ()
    window = []
    for span in spec.split()[-1].split(":"):
        if span == "-":
            window.append(slice(None))
        else:
            start, length = map(int, span.split(","))
            window.append(slice(start, start + length))
    return tuple(window)


def _restored_from(nodes: Nodes, assign: Node) -> _Place | None:
    """The place that an assignment takes its value from, if it restores."""
    through = op_types.ALIASES | {"Reshape", "Cast"}
    source, slot = split_tensor(walk.origin(nodes, assign.input[1], through))
    restore = nodes.get(source)
    if restore is None or not restore.op.startswith("Restore"):
        return None
    # After the file come the keys and, in most kinds of restore, their slices.
    keys = walk.const_value(nodes, restore.input[1])
    if keys is None:
        return None
    key = keys.flat[slot].decode()
    if len(restore.input) > 2:
        specs = walk.const_value(nodes, restore.input[2])
        if specs is not None:
            return _Place(key, _parse_slice(specs.flat[slot].decode()))
    return _Place(key)


def _saved_places(model: GraphModel) -> dict[str, _Place]:
    """Each variable's place, read off the graph's own restore ops."""
    nodes = by_name(model.graph)
    if model.restore_op in nodes:
        restoring = walk.prune(nodes, [model.restore_op])
        nodes = inline.flatten(model.graph, restoring).nodes
    places = {}
    for node in nodes.values():
        if node.op not in op_types.ASSIGNS or len(node.input) < 2:
            continue
        if place := _restored_from(nodes, node):
            places[node_of(walk.origin(nodes, node.input[0]))] = place
    return places


def _read(store: Store, place: _Place) -> Array:
    array = store.load(place.key)
    if place.window:
        return array[place.window]
    return array


def _misfit(variable: Node, store: Store, place: _Place) -> str | None:
    """What is wrong with the stored shape, if anything."""
    stored = store.tensors[place.key].shape
    if place.window and stored:
        parts = zip(stored, place.window, strict=False)
        stored = tuple(len(range(size)[part]) for size, part in parts)
    wanted = declared_shape(variable)
    states_no_shape = variable.op == "Variable" and not wanted  # in old graphs
    if stored == wanted or states_no_shape or not is_known(wanted):
        return None
    return (
        f"{variable.name} is {show_shape(wanted)} in the graph but "
        f"{show_shape(stored)} in {store.path}"
    )


def _keys_by_name(store: Store) -> dict[str, str]:
    """The store's key for each name that a graph may know a tensor by."""
    keys = {}
    for key, tensor in store.tensors.items():
        if tensor.label:
            keys[tensor.label] = key
    for key in store.tensors:
        keys[key.removesuffix(":0")] = key
    return keys


def _unused_in(store: Store, used_keys: set[str]) -> list[str]:
    """A warning, if it has weights that the graph lacks."""
    unused = [
        key
        for key, tensor in store.tensors.items()
        if key not in used_keys and tensor.role == "weights"
    ]
    if not unused:
        return []
    return [f"In {store.path} but not in the graph: {name_a_few(unused)}."]


def _from_store(
    model: GraphModel, store: Store, variables: list[Node]
) -> tuple[dict[str, ReadWeight], list[str]]:
    """Readers from the checkpoint, and warnings of what does not match."""
    keys = _keys_by_name(store)
    saved_places = _saved_places(model)
    # Any two checkpoints may share a count of steps or a learning rate.
    wanted = [each.name for each in variables if declared_shape(each) != ()]
    fitting: dict[str, ReadWeight] = {}
    misfits = []
    for variable in variables:
        place = saved_places.get(variable.name)
        if place is None or place.key not in keys:
            place = _Place(variable.name)
        if place.key not in keys:
            continue
        place = place._replace(key=keys[place.key])
        if misfit := _misfit(variable, store, place):
            misfits.append(misfit)
        else:
            fitting[variable.name] = functools.partial(_read, store, place)

    if not model.store_given:
        return fitting, [f"{misfit}." for misfit in misfits[:3]]
    if misfits:
        raise UserError(
            worded(
                "{--model} does not fit: {names}.", names=name_a_few(misfits, 2)
            )
        )
    if wanted and fitting.keys().isdisjoint(wanted):
        raise UserError(
            worded(
                "{--model} does not fit: {path} has none of the model's "
                "weights, such as {names}.",
                path=store.path,
                names=name_a_few(wanted, 2),
            )
        )
    names = {place.key for place in saved_places.values()}
    names |= {node.name for node in model.graph.node}
    used_keys = {keys[name] for name in names if name in keys}
    return fitting, _unused_in(store, used_keys)


def _random_weight(variable: Node, seed: int) -> Array:
    """Values that keep activations in range, so that timing is typical."""
    import numpy as np

    shape = declared_shape(variable)
    dtype = declared_dtype(variable)
    if shape is None or not is_known(shape):
        raise UserError(
            worded(
                "{name} has no known shape. Pass {--model}.", name=variable.name
            )
        )
    if dtype == tensor_types.STRING:
        return np.full(shape, b"", object)
    element_type = numpy_dtype(dtype_name(dtype))
    if not is_float(dtype):
        return np.zeros(shape, element_type)
    rng = np.random.default_rng([seed, zlib.crc32(variable.name.encode())])
    uniform = rng.random(shape, np.float32)
    if len(shape) < 2:  # positive, as batch norm's variance must be
        return np.asarray(0.5 + uniform / 2, element_type)
    fan_in = max(1, math.prod(shape[:-1]))
    width = math.sqrt(12 / fan_in)  # for a variance of 1 / fan_in
    return np.asarray((uniform - 0.5) * width, element_type)


def _made_up(nodes: Nodes, variable: Node, seed: int) -> ReadWeight:
    """The variable's initial value if that is a constant, or else a random one.

    No other initializer is run: it might read its author's disk.
    """
    assign = nodes.get(variable.name + "/Assign")
    if assign is not None and assign.op in op_types.ASSIGNS:
        source = walk.origin_node(nodes, assign.input[1])
        if source is not None and source.op == "Const":
            return functools.partial(constant_array, source)
    return functools.partial(_random_weight, variable, seed)


def _listed(model: GraphModel) -> list[str]:
    """The names of the weights of a Keras model's layers."""
    return [name for layer in model.layers for name in layer.weights]


def _source(
    model: GraphModel,
    given: str | None,
    has_variables: bool,
    made_up: list[str],
) -> tuple[str, list[str]]:
    """Where the weights come from, and a warning if any are made up."""
    store = model.store
    source = ""
    if store and not store.why_absent:
        source = store.path
    elif made_up and not model.live_weights.keys().isdisjoint(_listed(model)):
        source = model.weights_from or model.path

    if source and made_up:
        missing = f"Missing from {source}, so made up: {name_a_few(made_up)}."
        return f"{source} ({len(made_up)} made up)", [missing]
    if source:
        return source, []
    if made_up:
        why = model.why_no_weights or worded(
            "none were found; {--model} names them"
        )
        if store:
            why = store.why_absent
        return "made up", [worded("The weights are made up: {why}.", why=why)]
    if has_variables:
        return given or model.weights_from or "in the model", []
    return "none are used" if _listed(model) else "constants in the graph", []


class BoundWeights(NamedTuple):
    readers: dict[str, ReadWeight]  # by variable
    made_up: list[str]
    note: str  # where they come from, for the report
    warnings: list[str]


def bind(
    model: GraphModel, nodes: Nodes, setup: Nodes, asked: ParsedRequest
) -> BoundWeights:
    """A reader for each variable of a job. Nothing is read yet."""
    every = setup | nodes
    variables = [n for n in every.values() if n.op in op_types.VARIABLES]
    readers = {
        variable.name: model.live_weights[variable.name]
        for variable in variables
        if variable.name in model.live_weights
    }
    mismatches: list[str] = []
    if model.store and not model.store.why_absent:
        stored, mismatches = _from_store(model, model.store, variables)
        readers |= stored

    file_nodes = by_name(model.graph)
    made_up = []
    for variable in variables:
        name = variable.name
        if name in readers:
            continue
        readers[name] = _made_up(file_nodes, variable, asked.seed)
        if name in nodes and declared_dtype(variable) != tensor_types.STRING:
            made_up.append(name)
    note, warnings = _source(model, asked.weights, bool(variables), made_up)
    return BoundWeights(readers, made_up, note, mismatches + warnings)
