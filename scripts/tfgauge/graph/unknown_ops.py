"""Refuse a job that needs an op which this TensorFlow does not have."""

from tfgauge.base.errors import UserError, name_a_few
from tfgauge.base.reach import reach
from tfgauge.graph.job import Job
from tfgauge.graphdef.names import canonical, is_control, node_of
from tfgauge.graphdef.op_types import op_def


def _last_outputs(job: Job, unknown: set[str]) -> list[str]:
    """The outputs of unknown ops that the job needs, once they are fed."""
    tensors = []

    def known_sources(name: str) -> list[str]:
        sources = []
        for tensor in job.nodes[name].input:
            if node_of(tensor) not in unknown:
                sources.append(node_of(tensor))
            elif not is_control(tensor):
                tensors.append(canonical(tensor))
        return sources

    roots = [name for name in map(node_of, job.fetches) if name not in unknown]
    reach(roots, known_sources)
    return sorted(set(tensors))


def refuse(job: Job) -> None:
    unknown = {name for name, node in job.nodes.items() if not op_def(node.op)}
    if not unknown:
        return
    ops = sorted({job.nodes[name].op for name in unknown})
    way_around = "choose outputs or inputs that avoid it"
    if tensors := _last_outputs(job, unknown):
        feeds = " ".join(f"{tensor}=SHAPE" for tensor in tensors[:4])
        way_around = f"feed what it makes: -i {feeds}"
    raise UserError(
        f"The outputs need {name_a_few(ops)}, which this TensorFlow does not "
        "have.\nPass the library that defines it as --op_library FILE.so, or "
        f"{way_around}."
    )
