"""A job in words: for its result, its report's heading, and its errors."""

from tfgauge.base.console import printable
from tfgauge.base.data_types import dtype_name
from tfgauge.base.errors import name_a_few
from tfgauge.base.shapes import FREE, show_shape
from tfgauge.graph.job import Job
from tfgauge.graphdef import walk
from tfgauge.graphdef.nodes import Node, Nodes
from tfgauge.results.common_keys import Computation, RunSettings

_MOST_LINES = 8  # of inputs, or of stand-ins


def computation(job: Job) -> Computation:
    described: Computation = {
        "model_format": job.model.format,
        "weights": job.weights_note,
        "inputs": {feed.name: feed.shape for feed in job.feeds},
        "input_values": {feed.name: feed.note for feed in job.feeds},
        "outputs": job.outputs,
    }
    if job.runtime:
        described["runtime"] = job.runtime
    if job.step:
        described["training"] = {
            "loss": job.step.loss,
            "optimizer": job.step.optimizer,
            "training_mode": not job.step.mode,
        }
    if job.stand_ins:
        described["stand_ins"] = [
            {
                "name": layer.name,
                "type": layer.type,
                "reason": layer.left_out,
                "assumption": layer.assumption,
                "shape_is_guessed": layer.shape_is_guessed,
            }
            for layer in job.stand_ins
        ]
    return described


def stand_in_advice(job: Job) -> list[str]:
    if not job.stand_ins:
        return []
    names = name_a_few((layer.name for layer in job.stand_ins), 3)
    return [
        f"The code of {names} cannot be seen, so counts, times and memory are "
        "partial. --import FILE.py loads your own classes and functions, "
        "--allow_code runs the Lambdas of a file that you trust, and "
        "--layer_output NAME=SHAPE sets a stand-in's shape."
    ]


def run_settings(job: Job) -> RunSettings:
    return {
        "batch_size": job.batch_size,
        "threads": [job.request.inter_op_threads, job.request.intra_op_threads],
    }


def _shortened(lines: list[str], indent: str = "") -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    shown = _MOST_LINES - 1
    more = f"{indent}and {len(lines) - shown} more, listed in --json"
    return [*lines[:shown], more]


def _input_lines(job: Job) -> list[str]:
    lines = [
        f"{feed.name} {dtype_name(feed.dtype)} {show_shape(feed.shape)} "
        f"({feed.note})"
        for feed in job.feeds
    ]
    return _shortened(lines) or ["none"]


def _stand_in_lines(job: Job) -> list[str]:
    lines = [
        f"Stand-in: {layer.name} ({layer.type}) {layer.assumption}"
        for layer in job.stand_ins
        if layer.assumption
    ]
    return _shortened(lines, indent=" " * len("Stand-in: "))


def _training_lines(job: Job) -> list[str]:
    if job.step is None:
        return []
    mode = job.step.mode or "in training mode, unless the model fixes theirs"
    return [
        f"Training: loss: {job.step.loss}",
        f"          optimizer: {job.step.optimizer}",
        f"          dropout and batch norm: {mode}",
    ]


def heading(
    job: Job, with_device: bool = True, with_threads: bool = True
) -> str:
    """The lines that state what was assumed."""
    first_input, *other_inputs = _input_lines(job)
    outputs = name_a_few((name.lstrip("^") for name in job.outputs), 6)
    if job.outputs_note:
        outputs += f" ({job.outputs_note})"
    lines = [
        f"Model:    {job.model.path} ({job.model.format})",
        f"Weights:  {job.weights_note}",
        f"Inputs:   {first_input}",
        *(f"          {line}" for line in other_inputs),
        f"Outputs:  {outputs}",
        *_training_lines(job),
        *_stand_in_lines(job),
    ]
    if with_device and not job.model.lite:
        lines.append(f"Device:   {job.device}")
    elif with_device and job.runtime:
        lines.append(f"Runtime:  {job.runtime}")
        if with_threads:
            lines[-1] += f", {job.request.intra_op_threads or 1} thread(s)"
    return "\n".join(printable(line) for line in lines)


def _built_in_batch_size(nodes: Nodes, node: Node | None) -> int | None:
    """A transposed convolution is told the shape of its output, and people
    often write their batch size into that."""
    if node is None or "BackpropInput" not in node.op:
        return None
    sizes = walk.origin_node(nodes, node.input[0])
    if sizes is None:
        return None
    first = sizes.input[0] if sizes.op in ("Pack", "ConcatV2") else sizes.name
    value = walk.const_value(nodes, first)
    if value is None or value.dtype.kind != "i" or not value.size:
        return None
    return int(value.flat[0])


def input_advice(job: Job, failed: Node | None) -> str:
    """What to pass, given the node that could not take its inputs."""
    built_in = _built_in_batch_size(job.nodes, failed)
    if built_in not in (None, FREE, job.batch_size):
        return (
            f"A batch size may be built in. Try --batch_size {built_in}, or -i "
            "NAME=SHAPE."
        )
    if not job.feeds:
        return "Choose other outputs with -o, or feed a tensor with -i."
    fed = [f"{feed.name}={show_shape(feed.shape)}" for feed in job.feeds[:6]]
    return (
        f"It was fed {' '.join(fed)}. If it needs other sizes (a batch "
        "size can be built in), pass --batch_size or -i NAME=SHAPE; for real "
        "values, --set NAME=VALUE or -i NAME=@FILE."
    )
