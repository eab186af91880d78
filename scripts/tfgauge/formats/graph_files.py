"""Read a SavedModel, a MetaGraphDef or a GraphDef as a Model."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from tfgauge.base.data_types import dtype_name
from tfgauge.base.errors import UserError
from tfgauge.base.reach import reach
from tfgauge.base.shapes import shape_of
from tfgauge.base.wording import joined, option, worded
from tfgauge.core.backend import Signature
from tfgauge.formats import input_order, repair, saved_training
from tfgauge.formats.model import GraphModel
from tfgauge.graphdef import proto_files
from tfgauge.graphdef.names import canonical, node_of
from tfgauge.graphdef.nodes import data_inputs, make_constant, make_node
from tfgauge.graphdef.proto_files import MetaGraphDef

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
            signature.functions = lambda: input_order.structures_in(meta)
    model.init_ops += _collection(meta, "saved_model_main_op")
    model.init_ops += _collection(meta, "legacy_init_op")
    model.train_ops += _collection(meta, "train_op")
    model.restore_op = node_of(meta.saver_def.restore_op_name)
    if train and meta.object_graph_def.nodes:
        saved_training.add_to(model, meta)
    repair.repair(model)
    return model
