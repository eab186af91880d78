"""The flags that mean the same in every script that runs a graph."""

from collections.abc import Iterable
from typing import Any

from absl import flags

from tfgauge.base import flag_syntax, tf_logs
from tfgauge.base.console import printable
from tfgauge.base.data_types import dtype_name
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.base.shapes import show_shape
from tfgauge.graph.job import Job, Request


def define(into: flags.FlagValues, sweeps: bool = False) -> None:
    """Define them. With `sweeps`, the script has its own batch and threads."""
    on: dict[str, Any] = {"flag_values": into}
    flags.DEFINE_string(
        "model",
        None,
        "The weights, if not beside the graph: a checkpoint or its folder, "
        "an .npz, or Keras weights.",
        **on,
    )
    flags.DEFINE_multi_string(
        "feed",
        [],
        "NAME=1,224,224,3 feeds a shape. NAME=@FILE feeds a .npy array, or a "
        "file's bytes to a string. NAME is a tensor, an op or a signature key.",
        short_name="i",
        **on,
    )
    flags.DEFINE_multi_string(
        "set", [], "NAME=VALUE feeds a value: false, 0.5 or [3,4].", **on
    )
    flags.DEFINE_multi_string(
        "output",
        [],
        "The tensors or ops to compute, separated by spaces or commas.",
        short_name="o",
        **on,
    )
    flag_syntax.define_alias(into, "fetch", "output")
    flags.DEFINE_string("signature", None, "A SavedModel's signature.", **on)
    flags.DEFINE_list("tags", None, "A SavedModel's tags.", **on)
    flags.DEFINE_multi_string(
        "op_library", [], "A shared library with custom ops.", **on
    )
    flags.DEFINE_bool(
        "allow_side_effects",
        False,
        "Run ops that write files, call Python or use the network.",
        **on,
    )
    flags.DEFINE_integer(
        "seed", 0, "The seed of made-up inputs and weights.", 0, **on
    )
    flags.DEFINE_float(
        "timeout", 120, "Seconds that one run may take.", 0.001, 1e9, **on
    )
    flags.DEFINE_integer(
        "warmup",
        None,
        "Untimed runs before timing (5, or fewer if they take over 5 s).",
        0,
        **on,
    )
    flags.DEFINE_string(
        "json",
        None,
        "Write the result as JSON too; - prints it in place of the text.",
        **on,
    )
    flags.DEFINE_bool("tf_logs", False, "Show TensorFlow's own log.", **on)
    if not sweeps:
        flags.DEFINE_integer(
            "batch_size",
            None,
            "The size of a free first dimension (1).",
            1,
            **on,
        )
        flags.DEFINE_integer(
            "inter_op_threads",
            0,
            "Ops that run at once; 0 is TensorFlow's choice.",
            0,
            4096,
            **on,
        )
        flags.DEFINE_integer(
            "intra_op_threads",
            0,
            "Threads within an op; 0 is TensorFlow's choice.",
            0,
            4096,
            **on,
        )
        flags.DEFINE_integer(
            "steps",
            None,
            "Time this many runs (50, or fewer if they take over 5 s).",
            1,
            **on,
        )


def request(
    given: flags.FlagValues, paths: Iterable[str | None], optional: bool = False
) -> Request:
    """What the flags ask for. `paths` are the places that may name the
    model."""
    named = list(dict.fromkeys(filter(None, paths))) or list(
        filter(None, [given.model])
    )
    named = named or [""] * bool(optional)
    if len(named) != 1:
        got = (
            f"one model, not {name_a_few(named)}" if named else "a model's path"
        )
        raise UserError(f"Pass {got}. See --help.")
    if not given.tf_logs:
        tf_logs.silence()
    outputs = [
        n for text in given.output for n in text.replace(",", " ").split()
    ]
    asked = Request(
        path=named[0],
        weights=None if given.model == named[0] else given.model,
        feeds=given.feed,
        values=given.set,
        outputs=outputs,
        signature=given.signature,
        tags=given.tags,
        op_libraries=given.op_library,
        allow_side_effects=given.allow_side_effects,
        seed=given.seed,
        timeout=given.timeout,
    )
    if isinstance(given.intra_op_threads, int):
        asked.batch_size = given.batch_size
        asked.inter_op_threads = given.inter_op_threads
        asked.intra_op_threads = given.intra_op_threads
    return asked


def facts(job: Job) -> dict[str, Any]:
    """What a result says of the computation that it is about."""
    return {
        "model_format": job.model.format,
        "weights": job.weights_note,
        "inputs": {feed.name: feed.shape for feed in job.feeds},
        "input_values": {feed.name: feed.note for feed in job.feeds},
        "outputs": job.outputs,
        "batch_size": job.batch_size,
        "threads": [job.request.inter_op_threads, job.request.intra_op_threads],
    }


def heading(job: Job) -> str:
    """The lines that state what was assumed."""
    inputs = [
        f"{feed.name} {dtype_name(feed.dtype)} "
        f"{show_shape(feed.shape)} ({feed.note})"
        for feed in job.feeds
    ]
    if len(inputs) > 8:
        inputs[7:] = [f"and {len(inputs) - 7} more, listed in --json"]
    outputs = name_a_few((name.lstrip("^") for name in job.outputs), 6)
    lines = [
        f"Model:    {job.model.path} ({job.model.format})",
        f"Weights:  {job.weights_note}",
        *(
            f"{'' if i else 'Inputs:':10}{text}"
            for i, text in enumerate(inputs or ["none"])
        ),
        f"Outputs:  {outputs}"
        + (job.outputs_note and f" ({job.outputs_note})"),
    ]
    return "\n".join(map(printable, lines))
