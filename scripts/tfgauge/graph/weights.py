"""A value for each variable: from the checkpoint, or else made up."""

import functools
import math
import re
import zlib
from collections.abc import Callable

from tfgauge.base import data_types
from tfgauge.base.data_types import Array, dtype_name, numpy_dtype
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.base.shapes import Shape, is_known, shape_of, show_shape
from tfgauge.checkpoints import roles
from tfgauge.checkpoints.encoding import Damaged
from tfgauge.checkpoints.graph_constants import is_weight_type, weight_constants
from tfgauge.checkpoints.store import Store, Tensor
from tfgauge.graph.job import Job, Model
from tfgauge.graphdef import inline, op_types, walk
from tfgauge.graphdef.names import node_of, split_tensor
from tfgauge.graphdef.nodes import Node, Nodes, attr, by_name, declared_shape

_STATISTIC = re.compile(
    "moving_|running_|EMA|MovingAverage|(/|_)(mean|variance)$"
)


def shape(weight: Node) -> Shape:
    """The shape of a variable or a constant."""
    if weight.op == "Const":
        return shape_of(weight.attr["value"].tensor.tensor_shape)
    return declared_shape(weight)


def _saved_as(model: Model) -> dict[str, tuple[str, str]]:
    """Each variable's key and slice, read off the graph's own restore ops."""
    nodes = by_name(model.graph)
    if model.restore_op in nodes:
        nodes, _ = inline.flatten(
            model.graph, walk.prune(nodes, [model.restore_op])
        )
    found = {}
    through = op_types.ALIASES | {"Reshape", "Cast"}
    for node in nodes.values():
        if node.op not in op_types.ASSIGNS or len(node.input) < 2:
            continue
        source, slot = split_tensor(walk.origin(nodes, node.input[1], through))
        restore = nodes.get(source)
        if restore is not None and restore.op.startswith("Restore"):
            texts = [walk.const_value(nodes, t) for t in restore.input[1:3]]
            words = [t.flat[slot].decode() for t in texts if t is not None]
            variable = node_of(walk.origin(nodes, node.input[0]))
            if words:
                found[variable] = words[0], "".join(words[1:])
    return found


def _window(spec: str) -> tuple[slice, ...]:
    """A slice as savers write it: '10 4 0,5:-' is rows 0 to 4 of a 10 x 4."""
    spans = spec.split()[-1].split(":") if spec else []
    pairs = [[int(n) for n in span.split(",") if n != "-"] for span in spans]
    return tuple(slice(p[0], p[0] + p[1]) if p else slice(None) for p in pairs)


def _read(store: Store, key: str, spec: str) -> Array:
    try:
        return store.array(key)[(*_window(spec), ...)]
    except Damaged as error:
        raise UserError(f"{key} in {store.path} is damaged: {error}.") from None


def _made_up(variable: Node, seed: int) -> Array:
    """Values that keep activations in range, so that timing is typical."""
    import numpy as np

    size, dtype = (
        shape(variable),
        dtype_name(variable.attr["dtype"].type),
    )
    if size is None or not is_known(size):
        raise UserError(f"{variable.name} has no known shape. Pass --model.")
    if dtype == "string":
        return np.full(size, b"", object)
    if "float" not in dtype:
        return np.zeros(size, numpy_dtype(dtype))
    rng = np.random.default_rng([seed, zlib.crc32(variable.name.encode())])
    values: Array = rng.random(size, np.float32)
    if len(size) > 1:
        values = (values - 0.5) * (12 / max(1, math.prod(size[:-1]))) ** 0.5
    else:  # positive, as a variance must be
        values = 0.5 + values / 2
    return np.asarray(values, numpy_dtype(dtype))


def _constant_start(nodes: Nodes, variable: Node) -> Callable[[], Array] | None:
    """The variable's initial value if that is a constant. No other
    initializer is run: it might read its author's disk."""
    assign = nodes.get(variable.name + "/Assign")
    if assign is not None and assign.op in op_types.ASSIGNS:
        source = nodes.get(node_of(walk.origin(nodes, assign.input[1])))
        if source is not None and source.op == "Const":
            return functools.partial(walk.const_value, nodes, source.name)
    return None


def _match(job: Job, variables: list[Node]) -> None:
    """Fill job.weights from the checkpoint, and say what does not match."""
    model, store = job.model, job.model.store
    keys = {t.label: key for key, t in store.tensors.items() if t.label}
    keys |= {key.removesuffix(":0"): key for key in store.tensors}
    saved_as, misfits = _saved_as(model), []
    for variable in variables:
        key, spec = saved_as.get(variable.name, ("", ""))
        if key not in keys:
            key, spec = variable.name, ""
        if key not in keys:
            continue
        stored, wanted = store.tensors[keys[key]].shape, shape(variable)
        sizes = zip(stored, _window(spec), strict=False)
        stored = tuple(len(range(n)[part]) for n, part in sizes) or stored
        legacy = variable.op == "Variable" and not wanted
        if is_known(wanted) and stored != wanted and not legacy:
            misfits.append(
                f"{variable.name} is {show_shape(wanted)} in the graph but "
                f"{show_shape(stored)} in {store.path}"
            )
        else:
            job.weights[variable.name] = functools.partial(
                _read, store, keys[key], spec
            )
    if misfits and model.store_given:
        raise UserError(f"--model does not fit: {name_a_few(misfits, 2)}.")
    job.warnings += [f"{misfit}." for misfit in misfits[:3]]
    if model.store_given:
        wanted_keys = {key for key, _ in saved_as.values()}
        wanted_keys |= {node.name for node in model.graph.node}
        used = {keys[key] for key in wanted_keys & keys.keys()}
        extra = [
            k
            for k, t in store.tensors.items()
            if k not in used and t.role == "weights"
        ]
        if extra:
            job.warnings.append(
                f"In {store.path} but not in the graph: {name_a_few(extra)}."
            )


def attach(job: Job) -> None:
    """Set job.weights to a reader for each variable. Nothing is read yet."""
    model, store = job.model, job.model.store
    every = {**job.setup, **job.nodes}.values()
    variables = [node for node in every if node.op in op_types.VARIABLES]
    job.weights = {
        v.name: model.held[v.name] for v in variables if v.name in model.held
    }
    job.weights_note = "constants in the graph"
    if variables:
        job.weights_note = job.request.weights or "in the model"
    if store and not store.why_absent:
        _match(job, variables)
        job.weights_note = store.path
    nodes, missing = by_name(model.graph), []
    for variable in variables:
        if variable.name not in job.weights:
            made_up = functools.partial(_made_up, variable, job.request.seed)
            job.weights[variable.name] = (
                _constant_start(nodes, variable) or made_up
            )
            if (
                variable.name in job.nodes
                and variable.attr["dtype"].type != data_types.STRING
            ):
                missing.append(variable.name)
    if missing and store and not store.why_absent:
        job.weights_note += f" ({len(missing)} made up)"
        job.warnings.append(
            f"Missing from {store.path}, so made up: {name_a_few(missing)}."
        )
    elif missing:
        why = (
            store.why_absent if store else "none were found; --model names them"
        )
        job.weights_note = "made up"
        job.warnings.append(f"The weights are made up: {why}.")


def _weight_variables(job: Job) -> dict[str, bool]:
    """The variables that are weights, and whether each is trainable."""
    declared = {
        name: Tensor(name, dtype_name(dtype), shape(node) or (), 0)
        for name, node in job.nodes.items()
        if node.op in op_types.VARIABLES
        and is_weight_type(dtype := node.attr["dtype"].type)
    }
    roles.assign(declared)
    found = {}
    for name, tensor in declared.items():
        if job.model.trainable is None:  # the file does not say: go by the name
            trains = tensor.role == "weights" and not _STATISTIC.search(name)
        else:
            trains = name in job.model.trainable
        if trains or tensor.role in ("weights", "moving_averages"):
            found[name] = trains
    return found


def parameters(job: Job) -> dict[str, bool]:
    """The weights that the outputs depend on, and whether each is trainable."""
    nodes, users = job.nodes, walk.find_users(job.nodes)
    through = op_types.ALIASES | op_types.MERGES | {"ReadVariableOp"}
    fetched = {
        walk.origin(nodes, t, through) for t in job.fetches if t[0] != "^"
    }
    found, handles = dict.fromkeys(weight_constants(nodes), False), set()
    for name, trains in _weight_variables(job).items():
        takers = walk.final_uses(users, name, through)
        # What each run overwrites is a state, such as a stateful RNN's.
        overwritten = any(
            user.op in op_types.ASSIGNS and i == 0 for user, i in takers
        )
        state = overwritten and not trains and not _STATISTIC.search(name)
        used = (takers or name in fetched) and not state
        handle = attr(nodes[name], "shared_name") or name
        if (used or job.request.whole_graph) and handle not in handles:
            handles.add(handle)
            found[name] = trains
    return found
