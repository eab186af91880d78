"""What a TF2 SavedModel holds for training, beside its signatures.

tf.keras saves its call in training mode too, and what it was compiled with. So
may a tf.Module whose __call__ takes `training`.
"""

import contextlib
import dataclasses
import json
import os
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import Damaged
from tfgauge.checkpoints import encoding
from tfgauge.core.backend import Signature
from tfgauge.formats import input_order
from tfgauge.formats.model import GraphModel
from tfgauge.graphdef.names import tensor_name
from tfgauge.graphdef.nodes import attr, data_inputs, make_node
from tfgauge.graphdef.proto_files import MetaGraphDef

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
        spec = input_order.decoded(function.function_spec.fullargspec)
        parameters = [name for name in spec.args if name != "self"]
        for name in function.concrete_functions:
            saved = graph.concrete_functions[name]
            args, kwargs = input_order.decoded(
                saved.canonicalized_input_signature
            )
            passed = dict(zip(parameters, args, strict=False)) | kwargs
            if passed.get("training") is True:
                names.append(name)
    return names


def _arguments(saved: Any, signature: Signature) -> list[str] | None:
    """The signature's tensors in the function's order, if they pair up."""
    import tensorflow as tf

    leaves = tf.nest.flatten(
        input_order.decoded(saved.canonicalized_input_signature)
    )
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
    returned = input_order.decoded(saved.output_signature)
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
