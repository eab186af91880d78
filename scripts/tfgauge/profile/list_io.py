"""What --list_io shows: a model's signatures, inputs and likely outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from tfgauge.base.console import printable
from tfgauge.base.data_types import dtype_name
from tfgauge.base.shapes import Shape, show_shape
from tfgauge.formats.model import Model, Signature
from tfgauge.graph import inputs, outputs
from tfgauge.graphdef import inline
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Nodes, by_name, dtype_of
from tfgauge.lite_files import contents
from tfgauge.lite_files.contents import LiteFile
from tfgauge.results.common_keys import Result, new_result

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class TensorEntry(TypedDict):
    name: str
    tensor: str
    dtype: str
    shape: Shape


Groups = dict[str, list[TensorEntry]]  # such as the inputs and the outputs


class IoResult(Result):
    """It has one of the two."""

    signatures: NotRequired[dict[str, Groups]]
    graph: NotRequired[Groups]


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


def _signature_groups(nodes: Nodes, signature: Signature) -> Groups:
    sides = {"inputs": signature.inputs, "outputs": signature.outputs}
    return {
        side: [_entry(nodes, key, tensor) for key, tensor in tensors.items()]
        for side, tensors in sides.items()
    }


def _graph_groups(model: Model) -> Groups:
    nodes = inline.flatten(model.graph, by_name(model.graph)).nodes
    likely = outputs.likely(nodes)
    optional = [n for n in nodes if nodes[n].op == "PlaceholderWithDefault"]
    fed = inputs.find_inputs(nodes, likely, optional)
    accounted_for = outputs.housekeeping(nodes) | set(fed)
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


def _lite_groups(file: LiteFile, signature: contents.Signature) -> Groups:
    tensors = file.subgraphs[signature.subgraph].tensors

    def entry(name: str, index: int) -> TensorEntry:
        return {
            "name": name,
            "tensor": tensors[index].name,
            "dtype": tensors[index].dtype,
            "shape": tensors[index].signature,
        }

    return {
        "inputs": [entry(*pair) for pair in signature.inputs.items()],
        "outputs": [entry(*pair) for pair in signature.outputs.items()],
    }


def make_result(model: Model) -> IoResult:
    result: IoResult = {**new_result("model_prof", model.path, model.warnings)}
    if model.lite and "" in model.signatures:
        result["graph"] = _lite_groups(model.lite, model.lite.signatures[""])
    elif model.lite:
        result["signatures"] = {
            key: _lite_groups(model.lite, signature)
            for key, signature in model.lite.signatures.items()
        }
    elif model.signatures:
        nodes = by_name(model.graph)
        result["signatures"] = {
            key: _signature_groups(nodes, signature)
            for key, signature in model.signatures.items()
        }
    else:
        result["graph"] = _graph_groups(model)
    return result


def _group_lines(groups: Groups) -> list[str]:
    lines = []
    for title, entries in groups.items():
        if entries:
            lines.append(f"  {title.replace('_', ' ')}:")
        for entry in entries:
            line = f"    {entry['name']}"
            if entry["dtype"] != "unknown":
                line += f"  {entry['dtype']} {show_shape(entry['shape'])}"
            if entry["tensor"] != entry["name"]:
                line += f"  ({entry['tensor']})"
            lines.append(line)
    return lines


def report(result: IoResult) -> str:
    lines = []
    if "graph" in result:
        lines += ["Graph", *_group_lines(result["graph"])]
    for key, groups in result.get("signatures", {}).items():
        lines += [f"Signature {key}", *_group_lines(groups)]
    return "\n".join(printable(line) for line in lines)
