"""Refuse a job that needs an op which this TensorFlow does not have."""

from tfgauge.base.errors import UserError, name_a_few
from tfgauge.base.reach import reach
from tfgauge.base.wording import assignments, worded
from tfgauge.graphdef.names import canonical, is_control, node_of
from tfgauge.graphdef.nodes import Nodes
from tfgauge.graphdef.op_types import op_def


def _last_outputs(
    nodes: Nodes, fetches: list[str], unknown: set[str]
) -> list[str]:
    """The outputs of unknown ops that the job needs, once they are fed."""
    tensors = []

    def known_sources(name: str) -> list[str]:
        sources = []
        for tensor in nodes[name].input:
            if node_of(tensor) not in unknown:
                sources.append(node_of(tensor))
            elif not is_control(tensor):
                tensors.append(canonical(tensor))
        return sources

    roots = [name for name in map(node_of, fetches) if name not in unknown]
    reach(roots, known_sources)
    return sorted(set(tensors))


def refuse_unknown_ops(nodes: Nodes, fetches: list[str]) -> None:
    unknown = {name for name, node in nodes.items() if not op_def(node.op)}
    if not unknown:
        return
    ops = sorted({nodes[name].op for name in unknown})
    way_around = "choose outputs or inputs that avoid it"
    if tensors := _last_outputs(nodes, fetches, unknown):
        feeds = assignments("-i", dict.fromkeys(tensors[:4], "SHAPE"))
        way_around = worded("feed what it makes: {feeds}", feeds=feeds)
    raise UserError(
        f"The outputs need {name_a_few(ops)}, which this TensorFlow "
        "does not have.",
        worded(
            "Pass the library that defines it as {--op_library FILE.so}, "
            "or {way_around}.",
            way_around=way_around,
        ),
    )
