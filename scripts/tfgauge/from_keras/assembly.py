"""Make a GraphModel of a trace, with a row for each of its layers."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tfgauge.base.tensor_types import Array, Shape, shape_of
from tfgauge.from_keras import keras_private, tracing
from tfgauge.from_keras.binding import Binding, short_name
from tfgauge.from_keras.layers.blocks import (
    Block,
    RecordedCall,
    is_keras_3,
    scope_name,
    trained_weights,
)
from tfgauge.from_keras.layers.keras_blocks import KerasBlock, NetworkBlock
from tfgauge.from_keras.tracing import Trace
from tfgauge.graph import empty_variables, live_graphs
from tfgauge.graph.job import GraphModel, Layer, ReadWeight
from tfgauge.graph.live_graphs import KnownWeight
from tfgauge.readers.keras.stored_weights import StoredArray
from tfgauge.readers.protos.nodes import node_of

# The layers of a traced model, as model.summary() lists them, and which ops
# each one made. The layers of a nested model are listed as OUTER/INNER.


def _inside(block: Block, opened: bool) -> list[Block]:
    return block.parts() if opened else block.members()


def _listed_members(model: Block, is_nested: bool, opened: bool) -> list[Block]:
    is_sequential = isinstance(model, NetworkBlock) and (
        model.network.is_sequential
    )
    lists_inputs = not is_nested and not is_sequential
    return [
        member
        for member in _inside(model, opened)
        if lists_inputs or member.spec.kind != "InputLayer"
    ]


def _key(block: Block) -> int:
    return id(block.layer if isinstance(block, KerasBlock) else block)


def _add_rows(
    model: Block, prefix: str, rows: dict[int, Block], opened: bool
) -> None:
    for member in _listed_members(model, bool(prefix), opened):
        if _key(member) in rows:  # another model has this layer too
            continue
        member.path = prefix + member.spec.name
        if _inside(member, opened):
            _add_rows(member, f"{member.path}/", rows, opened)
        rows[_key(member)] = member


def listed_blocks(root: Block, opened: bool = False) -> list[Block]:
    """Each model comes after its layers, for what it does or holds itself."""
    rows: dict[int, Block] = {}
    _add_rows(root, "", rows, opened)
    blocks = [*rows.values(), root]
    seen: Counter[str] = Counter()  # a subclassed model's may have one name
    root.path = root.spec.name
    for block in blocks:
        seen[block.path] += 1
        if seen[block.path] > 1:
            block.path += f" ({seen[block.path]})"
    return blocks


def _static_shape(tensor: Any) -> Shape:
    return shape_of(tensor.shape.as_proto())


class _NodeOwners:
    """Gives each op to the innermost listed layer that was being called."""

    def __init__(self, graph: Any, rows: dict[Block, Layer]) -> None:
        self.graph = graph
        self.ops = graph.get_operations()
        self.rows = {_key(block): row for block, row in rows.items()}
        row_of_root = list(rows.values())[-1]
        self.owners = [row_of_root] * len(self.ops)  # by the op's place

    def _note_outputs(self, row: Layer, outputs: list[Any]) -> None:
        if not row.calls:
            row.shape = _static_shape(outputs[0])
        row.calls += 1
        for tensor in outputs:
            tensor = getattr(tensor, "values", tensor)  # sparse or ragged
            if getattr(tensor, "graph", None) is self.graph:  # not a loop's
                row.outputs.append(tensor.name)

    def add(self, call: RecordedCall, outer: Layer | None = None) -> None:
        layer = call.layer
        key = _key(layer) if isinstance(layer, Block) else id(layer)
        row = self.rows.get(key)
        if row is not None and row is not outer:
            self._note_outputs(row, call.outputs)
            for place in call.ops:
                self.owners[place] = row
        if row is None or row.is_model:
            for inner in call.inner:
                self.add(inner, row or outer)

    def add_inputs(self) -> None:
        rows = [row for row in self.rows.values() if row.type == "InputLayer"]
        by_name = {row.name.lower(): row for row in rows}
        for place, op in enumerate(self.ops):
            if op.type == "Placeholder" and op.name.lower() in by_name:
                self.owners[place] = by_name[op.name.lower()]
                self._note_outputs(self.owners[place], op.outputs)


def make_rows(trace: Trace, opened: bool = False) -> dict[Block, Layer]:
    """If `opened`, the layers inside the user's own layers get rows too."""
    rows = {
        block: Layer(
            block.path, block.spec.type, is_model=bool(_inside(block, opened))
        )
        for block in listed_blocks(trace.root, opened)
    }
    owners = _NodeOwners(trace.function.graph, rows)
    owners.add(trace.calls)
    owners.add_inputs()
    for op, row in zip(owners.ops, owners.owners, strict=True):
        row.nodes.append(op.name)
    return rows


# Make a Model of a trace: its graph, its layers and their weights.


def _read_as(array: StoredArray, dtype: Any) -> Array:
    return array.read().astype(dtype.as_numpy_dtype, copy=False)


def _zeros(shape: Any, dtype: Any) -> Array:
    import numpy as np

    return np.zeros(shape, dtype.as_numpy_dtype)


def _inner_layers(block: Block) -> Iterator[Any]:
    for each in block.walk():
        if isinstance(each, KerasBlock) and hasattr(each.layer, "weights"):
            yield from keras_private.all_layers(each.layer)


def _add_scopes(block: Block, outer: str, scopes: dict[int, str]) -> None:
    """The scope of each weight, by its id, as it is once Keras has loaded the
    file. A wrapper adds its name, and so does a Sequential in Keras 3."""
    scope = f"{outer}{scope_name(block.spec.name)}/"
    if isinstance(block, NetworkBlock):
        is_in_names = block.network.is_sequential and is_keras_3()
        scope = scope if is_in_names else ""
    for inner in block.inner_blocks():
        _add_scopes(inner, scope, scopes)
    if not block.inner_blocks():
        for weight in block.weights():
            scopes.setdefault(id(weight), scope)


class _Weights:
    """Names each weight, and says where its values are."""

    def __init__(self, root: Block, binding: Binding, is_live: bool) -> None:
        self.scopes: dict[int, str] = {}
        _add_scopes(root, "", self.scopes)
        self.binding = binding
        self.is_live = is_live
        self.trainable = {id(weight) for weight in trained_weights(root)}
        self.of_lookups = {
            id(weight)
            for layer in _inner_layers(root)
            if hasattr(layer, "set_vocabulary")
            for weight in layer.weights
        }

    def _name(self, variable: Any) -> str:
        name = node_of(getattr(variable, "path", variable.name))
        if self.is_live:
            return name
        scope = self.scopes[id(variable)]
        layer = scope.split("/")[-2]
        _, found, inside = f"/{name}".partition(f"/{layer}/")
        return scope + (inside if found else name)

    def _reader(self, variable: Any, dtype: Any) -> ReadWeight | None:
        if array := self.binding.arrays.get(id(variable)):
            return functools.partial(_read_as, array, dtype)
        is_lora = short_name(variable.name).startswith("lora_")
        if is_lora and self.binding.arrays:
            # Keras adds them into the kernel when it saves.
            return functools.partial(_zeros, variable.shape, dtype)
        if self.binding.keeps_values or id(variable) in self.of_lookups:
            read: ReadWeight = variable.numpy
            return read
        return None

    def of_variable(self, variable: Any) -> KnownWeight:
        import tensorflow as tf

        dtype = tf.as_dtype(keras_private.inner_variable(variable).dtype)
        shape = tf.TensorShape(variable.shape)
        if not shape.is_fully_defined():
            shape = tf.TensorShape(variable.numpy().shape)
        return KnownWeight(
            self._name(variable),
            shape,
            dtype,
            trainable=id(variable) in self.trainable,
            read=self._reader(variable, dtype),
            handle=variable.handle,
        )

    def of_array(self, array: StoredArray, block: Block) -> KnownWeight:
        """For a stored array that no variable matches. Only its name can tell
        whether it is trained."""
        import tensorflow as tf

        name = re.sub(r".*/vars/", "", node_of(array.name))
        is_statistic = re.search("moving_|running_", name)
        dtype = getattr(tf.dtypes, array.dtype, tf.float32)
        return KnownWeight(
            f"{scope_name(block.spec.name)}/{short_name(name)}",
            tf.TensorShape(array.shape),
            dtype,
            trainable=block.spec.trainable
            and dtype.is_floating
            and not is_statistic,
        )

    def by_block(self, blocks: list[Block]) -> dict[Block, list[KnownWeight]]:
        """A weight that two layers share is the first one's."""
        seen = set(self.binding.absent)
        found: dict[Block, list[KnownWeight]] = {}
        for block in blocks:
            found[block] = []
            for variable in block.weights():
                if id(variable) not in seen:
                    seen.add(id(variable))
                    found[block].append(self.of_variable(variable))
            for inner in block.walk():
                for array in self.binding.spare.get(inner, []):
                    if id(array) not in seen:
                        seen.add(id(array))
                        found[block].append(self.of_array(array, block))
        return found


def _warn_of_empty_lookups(model: GraphModel, root: Block) -> None:
    empty = [
        layer.name
        for layer in _inner_layers(root)
        if hasattr(layer, "set_vocabulary")
        and not layer.get_vocabulary(include_special_tokens=False)
    ]
    if empty:
        model.warnings.append(
            f"There is no vocabulary for {empty[0]}, so every token is unknown."
        )


def _add_aliases(model: GraphModel, trace: Trace) -> None:
    """-o takes a layer's name, and an output's number as an export has it."""
    (signature,) = model.signatures.values()
    nodes = {node.name for node in model.graph.node}
    for layer in model.layers:
        if layer.outputs and layer.name not in nodes:
            signature.aliases[layer.name] = layer.outputs[0]
    for number, name in enumerate(tracing.output_names(trace.root)):
        if name in signature.outputs:
            signature.aliases[f"output_{number}"] = signature.outputs[name]


def _share_out_weights(
    inner: dict[Block, Layer], known: dict[Block, list[KnownWeight]]
) -> None:
    """Give each weight to the innermost layer that has it."""
    waiting = {
        id(weight.handle): weight
        for weights in known.values()
        for weight in weights
        if weight.handle is not None
    }
    for block, row in inner.items():
        own = [waiting.pop(id(w.handle), None) for w in block.weights()]
        own += [w for w in known.get(block, []) if w.handle is None]
        row.weights = {weight.name: weight.node() for weight in own if weight}


def _state_variables(
    trace: Trace, weights: list[KnownWeight]
) -> list[KnownWeight]:
    """The graph's other variables: an RNN's states, a random generator's, and
    those of optimizers and metrics."""
    handles = {id(weight.handle) for weight in weights}
    states = []
    for wrapped in [*trace.function.graph.variables, *trace.variables]:
        variable = keras_private.inner_variable(wrapped)
        if id(variable.handle) not in handles:
            handles.add(id(variable.handle))
            state = live_graphs.known_weight(variable)
            state.trainable = False
            if empty_variables.is_unallocated(variable):
                state.read = functools.partial(_zeros, state.shape, state.dtype)
            states.append(state)
    return states


def assemble(
    trace: Trace, binding: Binding, is_live: bool
) -> tuple[GraphModel, dict[Block, Layer]]:
    """A live model's variables have their values; a file's are empty."""
    inner_layers = make_rows(trace, opened=True)
    layers = make_rows(trace)  # last, since each call sets Block.path
    known = _Weights(trace.root, binding, is_live).by_block(list(layers))
    listed = [weight for weights in known.values() for weight in weights]

    graph = trace.function.graph
    states = _state_variables(trace, listed)
    captured = trace.function.captured_inputs
    model = live_graphs.from_function(graph, captured, listed + states)
    model.path = trace.root.spec.name
    model.format = "Keras model"
    for block, row in layers.items():
        row.weights = {weight.name: weight.node() for weight in known[block]}
    model.layers = list(layers.values())
    if len(inner_layers) > len(layers):
        _share_out_weights(inner_layers, known)
        model.inner_layers = list(inner_layers.values())
    _add_aliases(model, trace)
    _warn_of_empty_lookups(model, trace.root)
    return model, layers
