"""Load a SavedModel, a MetaGraphDef or a GraphDef."""

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfgauge.base import files, tf_private
from tfgauge.base.errors import Damaged, UserError, joined, option, worded
from tfgauge.base.tensor_types import dtype_name, shape_of
from tfgauge.core.backend import Signature
from tfgauge.graph.job import GraphModel
from tfgauge.readers.checkpoints import encoding
from tfgauge.readers.protos import proto_files, walk
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    Nodes,
    attr,
    by_name,
    canonical,
    data_inputs,
    make_constant,
    make_node,
    node_of,
    tensor_name,
)
from tfgauge.readers.protos.proto_files import MetaGraphDef
from tfgauge.readers.protos.walk import reach

# Undo what ties a graph to its author's machine or TensorFlow.

# Up to this version of GraphDef, an empty shape meant an unknown one.
_LAST_VERSION_WITHOUT_SCALAR_SHAPES = 21
# Ops that need a variable, and what each is on a constant.
_ON_A_CONSTANT = {
    "RefSwitch": "Switch",
    "RefEnter": "Enter",
    "AssignAdd": "Add",
    "AssignSub": "Sub",
}


def unpin(graph: GraphDef) -> None:
    """Free each node of its device, its colocation and its choice of kernel."""
    bodies = [function.node_def for function in graph.library.function]
    for node in itertools.chain(graph.node, *bodies):
        node.device = ""
        for key in "_class", "_kernel":
            if key in node.attr:
                del node.attr[key]


def _mark_unknown_shape(node: Node) -> None:
    if node.op == "Placeholder" and "shape" in node.attr:
        shape = node.attr["shape"].shape
        if not shape.dim:
            shape.unknown_rank = True


def _finish_freezing(nodes: Nodes, node: Node) -> None:
    """Freezing leaves some ops pointing at what is now a constant."""
    if node.op not in _ON_A_CONSTANT or not node.input:
        return
    source = walk.origin_node(nodes, node.input[0])
    if source is not None and source.op == "Const":
        node.op = _ON_A_CONSTANT[node.op]
        node.attr.pop("use_locking", None)


def repair(model: GraphModel) -> None:
    """Change the model's graph in place. Its pins go to model.devices."""
    graph = model.graph
    nodes = by_name(graph)
    if len(nodes) < len(graph.node):
        raise UserError("The graph is broken: two nodes have the same name.")
    is_old = graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_SHAPES
    for node in graph.node:
        if node.device:
            model.devices[node.name] = node.device
        if is_old:
            _mark_unknown_shape(node)
        _finish_freezing(nodes, node)
    unpin(graph)


# The order of a signature's inputs, from the function that it was made of.


def _names_in_order(structure: Any) -> list[str]:
    """The names of the specs in nested lists. A dictionary has no order."""
    if isinstance(structure, list | tuple):
        return [name for item in structure for name in _names_in_order(item)]
    name = getattr(structure, "name", None)
    return [name] if name else []


def find(keys: Collection[str], structures: Iterable[Any]) -> list[str]:
    """`structures` holds the args and kwargs of functions. The order is empty
    if none of them takes just these inputs by position."""
    for args, _ in structures:
        names = _names_in_order(args)
        if sorted(names) == sorted(keys):
            return names
    return []


def decoded(structure: Any) -> Any:
    """A SavedModel's StructuredValue, as Python objects."""

    return tf_private.decode_structure(structure)


def structures_in(meta: Any) -> Iterator[Any]:
    """The (args, kwargs) of each of a MetaGraphDef's functions."""
    functions = meta.object_graph_def.concrete_functions
    for name in sorted(functions):
        with contextlib.suppress(ValueError):  # it has a user-defined type
            yield decoded(functions[name].canonicalized_input_signature)


def structures_of(loaded: Any) -> Iterator[Any]:
    """The same for an object from tf.saved_model.load()."""
    for member in getattr(loaded, "__dict__", {}).values():
        for function in getattr(member, "concrete_functions", []):
            yield function.structured_input_signature


# What a TF2 SavedModel holds for training, beside its signatures.
#
# tf.keras saves its call in training mode too, and what it was compiled with.
# So may a tf.Module whose __call__ takes `training`.

_CALL = "training/StatefulPartitionedCall"
_USUAL_SIGNATURE = "serving_default"
# Fields of keras_metadata.pb: its objects, and of each its path and its JSON.
_OBJECTS = 1
_PATH = 3
_METADATA = 5


def _output_names(output_layers: Any) -> list[str]:
    """The outputs in the order that a list of losses follows."""
    if isinstance(output_layers, dict):
        return sorted(output_layers)  # as tf.nest orders them
    return [layer_name for layer_name, *_ in output_layers]


def _read_fit_settings(model: GraphModel) -> None:
    path = os.path.join(os.path.dirname(model.path), "keras_metadata.pb")
    if not files.is_file(path):
        return
    with contextlib.suppress(Damaged, ValueError, LookupError, TypeError):
        for saved in encoding.submessages(files.read(path), _OBJECTS):
            if encoding.text_field(saved, _PATH) == "root":
                metadata = json.loads(encoding.text_field(saved, _METADATA))
                model.fit.take_stored(metadata["training_config"])
                outputs = metadata["config"]["output_layers"]
                model.fit.output_names = _output_names(outputs)


def _captured_nodes(meta: MetaGraphDef) -> dict[int, str]:
    """The graph's tensor for each saved object that a function may capture."""
    objects = meta.object_graph_def.nodes
    functions = meta.object_graph_def.concrete_functions
    by_shared_name = {
        attr(node, "shared_name"): node.name
        for node in meta.graph_def.node
        if node.op == "VarHandleOp"
    }
    tensors = {}
    for place, saved in enumerate(objects):
        if saved.variable.name in by_shared_name:
            tensors[place] = by_shared_name[saved.variable.name]
        elif saved.HasField("constant"):
            tensors[place] = saved.constant.operation
    for call in meta.graph_def.node:
        if "f" in call.attr and call.attr["f"].func.name in functions:
            captured = functions[call.attr["f"].func.name].bound_inputs
            pairs = zip(
                reversed(captured), reversed(data_inputs(call)), strict=False
            )
            tensors.update(pairs)
    return tensors


def _training_functions(meta: MetaGraphDef) -> list[str]:
    """The traces of the model's __call__ that were made with training=True."""
    graph = meta.object_graph_def
    names = []
    for child in graph.nodes[0].children:
        if child.local_name != "__call__":
            continue
        if not graph.nodes[child.node_id].HasField("function"):
            continue  # a concrete function, which has only the one trace
        function = graph.nodes[child.node_id].function
        spec = decoded(function.function_spec.fullargspec)
        parameters = [name for name in spec.args if name != "self"]
        for name in function.concrete_functions:
            saved = graph.concrete_functions[name]
            args, kwargs = decoded(saved.canonicalized_input_signature)
            passed = dict(zip(parameters, args, strict=False)) | kwargs
            if passed.get("training") is True:
                names.append(name)
    return names


def _arguments(saved: Any, signature: Signature) -> list[str] | None:
    """The signature's tensors in the function's order, if they pair up."""
    import tensorflow as tf

    leaves = tf.nest.flatten(decoded(saved.canonicalized_input_signature))
    specs = [leaf for leaf in leaves if isinstance(leaf, tf.TypeSpec)]
    if len(specs) != len(signature.inputs):
        return None
    if len(specs) == 1:
        return list(signature.inputs.values())
    names = [getattr(spec, "name", "") for spec in specs]
    if set(names) != signature.inputs.keys():
        return None
    return [signature.inputs[name] for name in names]


def _output_keys(
    saved: Any, model: GraphModel, signature: Signature
) -> list[str]:
    returned = decoded(saved.output_signature)
    if isinstance(returned, dict):
        return sorted(returned)
    if set(model.fit.output_names) == signature.outputs.keys():
        return model.fit.output_names
    return list(signature.outputs)


def _call_in_training_mode(
    model: GraphModel, meta: MetaGraphDef, name: str
) -> bool:
    """Point the signature's outputs at a call of this function, if it fits."""
    signature = model.signatures[_USUAL_SIGNATURE]
    saved = meta.object_graph_def.concrete_functions[name]
    arguments = _arguments(saved, signature)
    captured = _captured_nodes(meta)
    if arguments is None or not captured.keys() >= set(saved.bound_inputs):
        return False
    (definition,) = [
        function.signature
        for function in model.graph.library.function
        if function.signature.name == name
    ]
    keys = _output_keys(saved, model, signature)
    if not len(keys) == len(definition.output_arg) == len(signature.outputs):
        return False
    call = make_node(
        _CALL,
        "StatefulPartitionedCall",
        arguments + [captured[place] for place in saved.bound_inputs],
        f={"func": {"name": name}},
        Tin={"list": {"type": [arg.type for arg in definition.input_arg]}},
        Tout={"list": {"type": [arg.type for arg in definition.output_arg]}},
    )
    model.graph.node.append(call)
    outputs = {key: tensor_name(_CALL, slot) for slot, key in enumerate(keys)}
    model.training_signature = dataclasses.replace(signature, outputs=outputs)
    return True


def add_to(model: GraphModel, meta: MetaGraphDef) -> None:
    _read_fit_settings(model)
    if _USUAL_SIGNATURE not in model.signatures:
        return
    for name in _training_functions(meta):
        if _call_in_training_mode(model, meta, name):
            return


# Read a SavedModel, a MetaGraphDef or a GraphDef as a Model.

# Signatures that only name an op.
_INIT_KEY = "__saved_model_init_op"
_TRAIN_KEY = "__saved_model_train_op"


def _choose_by_tags(
    metas: list[MetaGraphDef], tags: Sequence[str] | None
) -> MetaGraphDef:
    if tags is None and len(metas) == 1:
        return metas[0]
    offered = {frozenset(meta.meta_info_def.tags): meta for meta in metas}
    wanted = frozenset(["serve"] if tags is None else tags)
    if wanted not in offered:
        choices = [
            option(f"--tags {','.join(sorted(choice))}") for choice in offered
        ]
        raise UserError(
            worded(
                "This model's graphs go by other tags. Pass {choices}.",
                choices=joined(" or ", choices),
            )
        )
    return offered[wanted]


def _collection(meta: MetaGraphDef, key: str) -> list[str]:
    """The nodes in a collection, whichever way it was written."""
    from google.protobuf.message import DecodeError
    from tensorflow.core.framework.variable_pb2 import VariableDef

    if key not in meta.collection_def:
        return []
    names = list(meta.collection_def[key].node_list.value)
    for data in meta.collection_def[key].bytes_list.value:
        with contextlib.suppress(DecodeError):
            names.append(VariableDef.FromString(data).variable_name)
    return [node_of(name) for name in names]


# Signatures.


def _tensors_by_key(infos: Mapping[str, Any]) -> dict[str, str]:
    """The tensors of TensorInfos. A sparse or ragged one has several."""
    tensors = {}
    for key, info in sorted(infos.items()):
        if info.HasField("coo_sparse"):
            sparse = info.coo_sparse
            tensors[f"{key}/indices"] = sparse.indices_tensor_name
            tensors[f"{key}/values"] = sparse.values_tensor_name
            tensors[f"{key}/dense_shape"] = sparse.dense_shape_tensor_name
        elif info.HasField("composite_tensor"):
            for i, component in enumerate(info.composite_tensor.components):
                tensors[f"{key}/{i}"] = component.name
        else:
            tensors[key] = info.name
    return tensors


def _signature(definition: Any) -> Signature:
    """A SignatureDef, read."""
    shapes = {
        canonical(info.name): shape_of(info.tensor_shape)
        for info in definition.inputs.values()
        if info.name and info.HasField("tensor_shape")
    }
    inputs = _tensors_by_key(definition.inputs)
    return Signature(inputs, _tensors_by_key(definition.outputs), shapes)


# Which variables are trainable. A TF2 model has a graph of its Python objects,
# which refer to each other by their place in a list.


def _members(owner: Any) -> dict[str, int]:
    """The place of each of an object's attributes, by the attribute's name."""
    return {child.local_name: child.node_id for child in owner.children}


def _frozen_by_keras(objects: Sequence[Any]) -> set[int]:
    """Freezing a layer leaves its variables' own flags as they were. It shows
    only in the lists of variables that Keras saves."""

    def children(place: int) -> set[int]:
        return {child.node_id for child in objects[place].children}

    frozen: set[int] = set()
    for owner in objects:
        members = _members(owner)
        if "variables" not in members:
            continue
        if "trainable_variables" in members:
            trainable = children(members["trainable_variables"])
            frozen |= children(members["variables"]) - trainable
        if "states" in members:  # Keras 2 marks an RNN's states trainable
            frozen |= reach([members["states"]], children)
    return frozen


def _trainable_in_object_graph(meta: MetaGraphDef) -> set[str]:
    objects = meta.object_graph_def.nodes
    functions = meta.object_graph_def.concrete_functions
    frozen = _frozen_by_keras(objects)
    trainable = set()
    for call in meta.graph_def.node:
        if "f" not in call.attr or call.attr["f"].func.name not in functions:
            continue
        # A call's last inputs are the objects that its function captured.
        captured = functions[call.attr["f"].func.name].bound_inputs
        inputs = data_inputs(call)
        pairs = zip(reversed(inputs), reversed(captured), strict=False)
        for tensor, place in pairs:
            if objects[place].variable.trainable and place not in frozen:
                trainable.add(node_of(tensor))
    return trainable


def _trainable(meta: MetaGraphDef) -> set[str] | None:
    if meta.object_graph_def.nodes:
        return _trainable_in_object_graph(meta)
    if any(key.endswith("variables") for key in meta.collection_def):
        return set(_collection(meta, "trainable_variables"))
    return None


def _note_keras_weights(model: GraphModel, meta: MetaGraphDef) -> None:
    """Find the weights in Keras's list that no function of the model reads."""
    objects = meta.object_graph_def.nodes
    if not objects:
        return
    members = _members(objects[0])
    if "variables" not in members or "trainable_variables" not in members:
        return
    model.lists_its_weights = True
    functions = meta.object_graph_def.concrete_functions.values()
    read = {place for function in functions for place in function.bound_inputs}
    for child in objects[members["variables"]].children:
        variable = objects[child.node_id].variable
        is_seed = (
            dtype_name(variable.dtype) == "uint32"
            or "seed_generator" in variable.name
        )
        if child.node_id not in read and not variable.trainable and not is_seed:
            model.baked_weights[variable.name] = make_node(
                variable.name,
                "VarHandleOp",
                dtype={"type": variable.dtype},
                shape={"shape": variable.shape},
            )


def _point_at_assets(meta: MetaGraphDef, folder: str) -> None:
    """Make each asset's tensor the path of the file in this copy."""
    from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

    assets = list(meta.asset_file_def)
    if "saved_model_assets" in meta.collection_def:
        packed = meta.collection_def["saved_model_assets"].any_list.value
        assets += [AssetFileDef.FromString(item.value) for item in packed]
    file_names = {
        node_of(asset.tensor_info.name): os.path.basename(asset.filename)
        for asset in assets
    }
    for node in meta.graph_def.node:
        if node.name in file_names:
            path = os.path.join(folder, "assets", file_names[node.name])
            node.CopyFrom(make_constant(node.name, os.fsencode(path)))


def load(
    path: str, tags: Sequence[str] | None, train: bool = False
) -> GraphModel:
    """The file's graph. `tags` choose among those of a SavedModel."""
    parsed = proto_files.parse(path)
    is_saved_model = parsed.kind == "SavedModel"
    meta = _choose_by_tags(parsed.meta_graphs, tags if is_saved_model else None)
    _point_at_assets(meta, os.path.dirname(path))

    model = GraphModel(path, parsed.format, meta.graph_def, is_saved_model)
    model.trainable = _trainable(meta)
    _note_keras_weights(model, meta)
    for key, definition in sorted(meta.signature_def.items()):
        signature = _signature(definition)
        if key == _INIT_KEY:
            model.init_ops += map(node_of, signature.outputs.values())
        elif key == _TRAIN_KEY:
            model.train_ops += map(node_of, signature.outputs.values())
        elif signature.outputs:
            model.signatures[key] = signature
            signature.functions = lambda: structures_in(meta)
    model.init_ops += _collection(meta, "saved_model_main_op")
    model.init_ops += _collection(meta, "legacy_init_op")
    model.train_ops += _collection(meta, "train_op")
    model.restore_op = node_of(meta.saver_def.restore_op_name)
    if train and meta.object_graph_def.nodes:
        add_to(model, meta)
    repair(model)
    return model
