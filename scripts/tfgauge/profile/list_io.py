"""What --list_io shows: a model's signatures, inputs and likely outputs."""

from typing import Any

from tfgauge.base.console import printable
from tfgauge.base.data_types import dtype_name
from tfgauge.base.shapes import show_shape
from tfgauge.formats.model import Model
from tfgauge.graph import inputs, outputs
from tfgauge.graphdef import inline
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import Nodes, by_name, dtype_of


def _entry(nodes: Nodes, key: str, tensor: str) -> dict[str, Any]:
    known = node_of(tensor) in nodes
    return {
        "name": key,
        "tensor": tensor,
        "dtype": dtype_name(dtype_of(nodes, tensor) if known else 0),
        "shape": inputs.stated_shape(nodes, tensor) if known else None,
    }


def describe(model: Model) -> dict[str, Any]:
    nodes = by_name(model.graph)
    signatures = {
        key: {
            side: [
                _entry(nodes, *pair)
                for pair in getattr(signature, side).items()
            ]
            for side in ("inputs", "outputs")
        }
        for key, signature in model.signatures.items()
    }
    if signatures:
        return {"signatures": signatures}
    flat = inline.flatten(model.graph, nodes).nodes
    likely = outputs.likely(flat)
    chores = outputs.housekeeping(flat)
    optional = [
        n.name for n in flat.values() if n.op == "PlaceholderWithDefault"
    ]
    fed = inputs.find_inputs(flat, likely, optional)
    others = [n for n in flat if flat[n].op.startswith("Placeholder")]
    others = [n for n in others if n not in fed and n not in chores]
    groups = {"inputs": fed, "likely_outputs": likely, "other_inputs": others}
    groups["train_ops"] = [name for name in model.train_ops if name in flat]
    return {
        "graph": {
            title: [_entry(flat, tensor, tensor) for tensor in tensors]
            for title, tensors in groups.items()
        }
    }


def text(listing: dict[str, Any]) -> str:
    parts = {
        f"Signature {k}": v for k, v in listing.get("signatures", {}).items()
    }
    lines = []
    for title, groups in (parts or {"Graph": listing["graph"]}).items():
        lines.append(printable(title))
        for group, entries in groups.items():
            lines += [f"  {group.replace('_', ' ')}:"] if entries else []
            for entry in entries:
                line = f"    {entry['name']}"
                if entry["dtype"] != "unknown":
                    line += f"  {entry['dtype']} {show_shape(entry['shape'])}"
                if entry["tensor"] != entry["name"]:
                    line += f"  ({entry['tensor']})"
                lines.append(printable(line))
    return "\n".join(lines)
