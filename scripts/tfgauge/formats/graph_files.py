"""Read a SavedModel, a MetaGraphDef or a GraphDef, told apart by content."""

import contextlib
import os
from typing import Any

from tfgauge.base.errors import UserError
from tfgauge.base.shapes import shape_of
from tfgauge.graph.job import Model, Signature
from tfgauge.graphdef import proto_files, walk
from tfgauge.graphdef.names import node_of, split_tensor, tensor_name
from tfgauge.graphdef.nodes import by_name, data_inputs, make_constant

MAX_BYTES = 2**31  # protobuf's own limit
_INIT_KEY = "__saved_model_init_op"
_TRAIN_KEY = "__saved_model_train_op"


def _choose(metas: list[Any], tags: list[str] | None) -> Any:
    offered = {frozenset(meta.meta_info_def.tags): meta for meta in metas}
    if tags is None and len(metas) == 1:
        return metas[0]
    wanted = frozenset(["serve"] if tags is None else tags)
    if wanted not in offered:
        choices = " or ".join(f"--tags {','.join(sorted(t))}" for t in offered)
        raise UserError(
            f"This model's graphs go by other tags. Pass {choices}."
        )
    return offered[wanted]


def _tensors(infos: Any) -> dict[str, str]:
    """A signature's tensors by key. A sparse or ragged one has several."""
    found = {}
    for key, info in sorted(infos.items()):
        if info.HasField("coo_sparse"):
            for part in "indices", "values", "dense_shape":
                name = getattr(info.coo_sparse, f"{part}_tensor_name")
                found[f"{key}/{part}"] = name
        elif info.HasField("composite_tensor"):
            for i, component in enumerate(info.composite_tensor.components):
                found[f"{key}/{i}"] = component.name
        else:
            found[key] = info.name
    return found


def _collection(meta: Any, key: str) -> list[str]:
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


def _frozen_by_keras(objects: Any) -> set[int]:
    """Freezing a layer leaves its variables' own flags as they were. It shows
    only in the lists of variables that Keras saves."""
    found: set[int] = set()
    for owner in objects:
        lists = {child.local_name: child.node_id for child in owner.children}
        if {"variables", "trainable_variables"} <= lists.keys():
            every, trained = (
                {item.node_id for item in objects[lists[key]].children}
                for key in ("variables", "trainable_variables")
            )
            found |= every - trained
        if {
            "variables",
            "states",
        } <= lists.keys():  # Keras 2 marks these trainable
            found |= walk.reach(
                [lists["states"]],
                lambda i: [c.node_id for c in objects[i].children],
            )
    return found


def _trainable(meta: Any) -> set[str] | None:
    objects = meta.object_graph_def
    if not objects.nodes:
        known = any(key.endswith("variables") for key in meta.collection_def)
        return set(_collection(meta, "trainable_variables")) if known else None
    found, frozen = set(), _frozen_by_keras(objects.nodes)
    for call in meta.graph_def.node:  # its last inputs are captured objects
        name = call.attr["f"].func.name if "f" in call.attr else ""
        if name in objects.concrete_functions:
            bound = objects.concrete_functions[name].bound_inputs
            inputs = data_inputs(call)
            for tensor, index in zip(inputs[::-1], bound[::-1], strict=False):
                if (
                    objects.nodes[index].variable.trainable
                    and index not in frozen
                ):
                    found.add(node_of(tensor))
    return found


def _point_at_assets(meta: Any, folder: str) -> None:
    """Make each asset's tensor the path of the file in this copy."""
    from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

    assets = list(meta.asset_file_def)
    if "saved_model_assets" in meta.collection_def:
        packed = meta.collection_def["saved_model_assets"].any_list.value
        assets += [AssetFileDef.FromString(item.value) for item in packed]
    paths = {node_of(a.tensor_info.name): a.filename for a in assets}
    for node in meta.graph_def.node if paths else ():
        if node.name in paths:
            name = os.path.basename(paths[node.name])
            path = os.fsencode(os.path.join(folder, "assets", name))
            node.CopyFrom(make_constant(node.name, path))


def repair(model: Model) -> Model:
    """Undo what ties a graph to its author's machine or TensorFlow."""
    graph = model.graph
    model.devices = {n.name: n.device for n in graph.node if n.device}
    nodes = by_name(graph)
    if len(nodes) < len(graph.node):
        raise UserError("The graph is broken: two nodes have the same name.")
    bodies = [function.node_def for function in graph.library.function]
    for node in (node for body in [graph.node, *bodies] for node in body):
        node.device = ""
        for key in "_class", "_kernel":
            if key in node.attr:
                del node.attr[key]
    for node in graph.node:
        shape = node.attr.get("shape")
        if node.op == "Placeholder" and graph.versions.producer <= 21:
            if shape is not None and not shape.shape.dim:
                shape.shape.unknown_rank = True  # what "empty" meant then
        elif node.op in ("RefSwitch", "RefEnter", "AssignSub", "AssignAdd"):
            # Freezing leaves these pointing at what is now a constant.
            target = walk.origin(nodes, "".join(node.input[:1]))
            source = nodes.get(node_of(target))
            if source is not None and source.op == "Const":
                node.op = node.op.removeprefix("Ref").removeprefix("Assign")
                node.attr.pop("use_locking", None)
    return model


def _from_meta_graph(path: str, form: str, meta: Any) -> Model:
    model = Model(path, form, meta.graph_def, trainable=_trainable(meta))
    for key, entry in sorted(meta.signature_def.items()):
        outputs = _tensors(entry.outputs)
        if key == _INIT_KEY:
            model.init_ops += map(node_of, outputs.values())
        elif key == _TRAIN_KEY:
            model.train_ops += map(node_of, outputs.values())
        elif outputs:
            shapes = {
                tensor_name(*split_tensor(i.name)): shape_of(i.tensor_shape)
                for i in entry.inputs.values()
                if i.name and i.HasField("tensor_shape")
            }
            model.signatures[key] = Signature(
                _tensors(entry.inputs), outputs, shapes
            )
    for key in "saved_model_main_op", "legacy_init_op":
        model.init_ops += _collection(meta, key)
    model.train_ops += _collection(meta, "train_op")
    model.restore_op = node_of(meta.saver_def.restore_op_name)
    return model


def load(path: str, tags: list[str] | None) -> Model:
    parsed = proto_files.parse(path)
    form, metas = parsed.format, parsed.meta_graphs
    meta = _choose(metas, tags if form.startswith("SavedModel") else None)
    _point_at_assets(meta, os.path.dirname(path))
    return repair(_from_meta_graph(path, form, meta))
