"""A job in words: for its result, and for its report's heading."""

from tfgauge.base.console import printable
from tfgauge.base.errors import Say, name_a_few, worded
from tfgauge.base.tables import show_size
from tfgauge.base.tensor_types import dtype_name, show_shape
from tfgauge.core import feed_plans
from tfgauge.core.backend import Job
from tfgauge.core.results import Computation, RunSettings

_MOST_LINES = 8  # of inputs, or of stand-ins


def computation(job: Job) -> Computation:
    described: Computation = {
        "model_format": job.backend.format,
        "weights": job.weights_note,
        "inputs": {feed.name: feed.shape for feed in job.feeds},
        "input_values": {feed.name: feed.note for feed in job.feeds},
        "outputs": job.outputs,
    }
    if job.runtime:
        described["runtime"] = job.runtime
    if what_ifs := job.asked.what_ifs:
        described["what_if"] = {
            flag.lstrip("-"): value for flag, value in what_ifs.items()
        }
    if job.cache_feeds:
        described["kv_cache_bytes"] = feed_plans.bytes_of(job.cache_feeds)
    if training := job.training:
        described["training"] = {
            "loss": training.loss,
            "optimizer": training.optimizer,
            "training_mode": not training.mode,
        }
        if training.accumulation_steps > 1:
            every = training.accumulation_steps
            described["training"]["accumulation_steps"] = every
    if job.stand_ins:
        described["stand_ins"] = [
            {
                "name": layer.name,
                "type": layer.type,
                "reason": layer.reason,
                "assumption": layer.assumption,
                "shape_is_guessed": layer.shape_is_guessed,
            }
            for layer in job.stand_ins
        ]
    return described


def stand_in_advice(job: Job, import_hint: str) -> list[str]:
    if not job.stand_ins:
        return []
    usual = worded(
        "{--import FILE.py} loads your own classes and functions, "
        "{--allow_code} runs the Lambdas of a file that you trust, and "
        "{--layer_output NAME=SHAPE} sets a stand-in's shape."
    )
    return [
        worded(
            "The code of {names} cannot be seen, so counts, times and memory "
            "are partial. {advice}",
            names=name_a_few((layer.name for layer in job.stand_ins), 3),
            advice=import_hint or usual,
        )
    ]


def run_settings(job: Job) -> RunSettings:
    return {
        "batch_size": job.batch_size,
        "threads": [job.asked.inter_op_threads, job.asked.intra_op_threads],
    }


def _shortened(lines: list[str], say: Say, indent: str = "") -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    shown = _MOST_LINES - 1
    more = worded(
        "and {more} more, listed in {--json}", more=len(lines) - shown
    )
    return [*lines[:shown], indent + say(more)]


def _input_lines(job: Job, say: Say) -> list[str]:
    lines = [
        f"{feed.name} {dtype_name(feed.dtype)} {show_shape(feed.shape)} "
        f"({feed.note})"
        for feed in job.feeds
    ]
    return _shortened(lines, say) or ["none"]


def _stand_in_lines(job: Job, say: Say) -> list[str]:
    lines = [
        f"Stand-in: {layer.name} ({layer.type}) {say(layer.assumption)}"
        for layer in job.stand_ins
        if layer.assumption
    ]
    return _shortened(lines, say, indent=" " * len("Stand-in: "))


def _training_lines(job: Job) -> list[str]:
    if job.training is None:
        return []
    loss, optimizer, mode, every = job.training
    mode = mode or "in training mode, unless the model fixes theirs"
    lines = [
        f"Training: loss: {loss}",
        f"          optimizer: {optimizer}",
        f"          dropout and batch norm: {mode}",
    ]
    if every > 1:
        lines.append(
            f"          accumulation: 1 step in {every} updates the weights, "
            "and these figures are of that step"
        )
    return lines


def _what_if_lines(job: Job) -> list[str]:
    asked = job.asked
    changes = []
    if asked.dtype_policy:
        changes.append(f"the dtype policy is {asked.dtype_policy}")
    if asked.lora:
        changes.append(f"only LoRA's adapters of rank {asked.lora} are trained")
    lines = [f"What if:  {', and '.join(changes)}"] if changes else []
    if asked.decode:
        size = show_size(feed_plans.bytes_of(job.cache_feeds))
        lines.append(
            f"Decoding: one token of each sequence, with a cache of "
            f"{asked.decode:,} tokens ({size})"
        )
    return lines


def heading(
    job: Job,
    with_device: bool = True,
    with_threads: bool = True,
    say: Say = str,
) -> str:
    """The lines that state what was assumed."""
    first_input, *other_inputs = _input_lines(job, say)
    outputs = name_a_few((name.lstrip("^") for name in job.outputs), 6)
    if job.outputs_note:
        outputs += f" ({say(job.outputs_note)})"
    lines = [
        f"Model:    {job.backend.path} ({job.backend.format})",
        f"Weights:  {job.weights_note}",
        f"Inputs:   {first_input}",
        *(f"          {line}" for line in other_inputs),
        f"Outputs:  {outputs}",
        *_what_if_lines(job),
        *_training_lines(job),
        *_stand_in_lines(job, say),
    ]
    if with_device:
        lines += job.where_it_runs(with_threads)
    return "\n".join(printable(line) for line in lines)
