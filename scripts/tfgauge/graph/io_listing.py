"""A graph's inputs and likely outputs, for --list_io."""

from tfgauge.base.data_types import dtype_name
from tfgauge.core.backend import Signature, TensorEntry, TensorGroups
from tfgauge.formats.model import GraphModel
from tfgauge.graph import inputs, outputs
from tfgauge.graphdef import inline
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Nodes, by_name, dtype_of


def _entry(nodes: Nodes, name: str, tensor: str) -> TensorEntry:
    if node_of(tensor) not in nodes:
        return {
            "name": name,
            "tensor": tensor,
            "dtype": "unknown",
            "shape": None,
        }
    return {
        "name": name,
        "tensor": tensor,
        "dtype": dtype_name(dtype_of(nodes, tensor)),
        "shape": inputs.stated_shape(nodes, tensor),
    }


def _signature_groups(nodes: Nodes, signature: Signature) -> TensorGroups:
    sides = {"inputs": signature.inputs, "outputs": signature.outputs}
    return {
        side: [_entry(nodes, key, tensor) for key, tensor in tensors.items()]
        for side, tensors in sides.items()
    }


def _graph_groups(model: GraphModel) -> TensorGroups:
    nodes = inline.flatten(model.graph, by_name(model.graph)).nodes
    likely = outputs.likely(nodes)
    optional = [n for n in nodes if nodes[n].op == "PlaceholderWithDefault"]
    fed = inputs.find_inputs(nodes, likely, optional)
    accounted_for = outputs.setup_and_saving(nodes) | set(fed)
    placeholders = [n for n in nodes if nodes[n].op.startswith("Placeholder")]
    groups = {
        "inputs": fed,
        "likely_outputs": likely,
        "other_inputs": [n for n in placeholders if n not in accounted_for],
        "train_ops": [name for name in model.train_ops if name in nodes],
    }
    return {
        title: [_entry(nodes, tensor, tensor) for tensor in tensors]
        for title, tensors in groups.items()
    }


def _list_io(model: GraphModel) -> dict[str, TensorGroups]:
    if not model.signatures:
        return {"": _graph_groups(model)}
    nodes = by_name(model.graph)
    return {
        key: _signature_groups(nodes, signature)
        for key, signature in model.signatures.items()
    }
