"""The flags that mean the same in every script that runs a graph."""

import runpy
from collections.abc import Iterable, Sequence

from absl import flags

from tfgauge.base import cli, files, tf_logs
from tfgauge.base.errors import UserError, first_line, name_a_few
from tfgauge.core import pricing
from tfgauge.core.request import Request

MOST_THREADS = 4096
INTER_OP_HELP = "Ops that run at once; 0 is TensorFlow's choice."
INTRA_OP_HELP = "Threads within an op; 0 is TensorFlow's choice."


def _define_what_to_compute(into: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "model",
        None,
        "The weights, if not beside the graph: a checkpoint or its folder, "
        "an .npz, or Keras weights.",
        flag_values=into,
    )
    flags.DEFINE_multi_string(
        "feed",
        [],
        "NAME=1,224,224,3 feeds a shape. NAME=@FILE feeds a .npy array, or a "
        "file's bytes to a string. NAME is a tensor, an op or a signature key.",
        short_name="i",
        flag_values=into,
    )
    flags.DEFINE_multi_string(
        "set",
        [],
        "NAME=VALUE feeds a value: false, 0.5 or [3,4].",
        flag_values=into,
    )
    flags.DEFINE_multi_string(
        "output",
        [],
        "The tensors or ops to compute, separated by spaces or commas.",
        short_name="o",
        flag_values=into,
    )
    cli.define_alias(into, "fetch", "output")
    flags.DEFINE_string(
        "signature", None, "A SavedModel's signature.", flag_values=into
    )
    flags.DEFINE_list("tags", None, "A SavedModel's tags.", flag_values=into)


def _define_training(into: flags.FlagValues) -> None:
    flags.DEFINE_bool(
        "train",
        False,
        "A whole training step: forward, backward and update.",
        flag_values=into,
    )
    flags.DEFINE_string(
        "optimizer",
        None,
        "With --train: sgd, momentum, adam or another of Keras's (the model's "
        "own, or else adam).",
        flag_values=into,
    )


def _define_what_ifs(into: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "dtype_policy",
        None,
        "As if the Keras model had this policy: mixed_bfloat16, float16, int8, "
        "int8_from_bfloat16 and so on.",
        flag_values=into,
    )
    flags.DEFINE_integer(
        "lora",
        None,
        "With --train: train only adapters of this rank.",
        lower_bound=1,
        flag_values=into,
    )
    flags.DEFINE_integer(
        "decode",
        None,
        "One generated token of a language model, with a cache of this length.",
        lower_bound=1,
        flag_values=into,
    )


def _define_code(into: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "import",
        [],
        "A Python file or module with a Keras model's own classes and "
        "functions. It is run.",
        flag_values=into,
    )
    flags.DEFINE_bool(
        "allow_code",
        False,
        "Run the Lambda layers of a Keras file that you trust.",
        flag_values=into,
    )
    flags.DEFINE_multi_string(
        "layer_output",
        [],
        "NAME=1,125,80 is the output shape of a layer whose code is not there.",
        flag_values=into,
    )


def _define_how_to_run(into: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "op_library", [], "A shared library with custom ops.", flag_values=into
    )
    flags.DEFINE_bool(
        "allow_side_effects",
        False,
        "Run ops that write files, call Python or use the network.",
        flag_values=into,
    )
    flags.DEFINE_integer(
        "seed",
        Request.seed,
        "The seed of made-up inputs and weights.",
        lower_bound=0,
        flag_values=into,
    )
    flags.DEFINE_float(
        "timeout",
        Request.timeout,
        "Seconds that one run may take.",
        lower_bound=0.001,
        upper_bound=1e9,
        flag_values=into,
    )
    flags.DEFINE_integer(
        "warmup",
        None,
        "Untimed runs before timing (5, or fewer if they take over 5 s).",
        lower_bound=0,
        flag_values=into,
    )


def define(into: flags.FlagValues) -> None:
    """The flags that read_request() reads."""
    _define_what_to_compute(into)
    _define_training(into)
    _define_what_ifs(into)
    _define_code(into)
    _define_how_to_run(into)
    cli.define_tf_logs(into)


def define_run_settings(into: flags.FlagValues) -> None:
    """For a script that counts a model, and runs it in one way. thread_bench
    takes lists."""
    flags.DEFINE_integer(
        "batch_size",
        None,
        "The size of a free first dimension (1).",
        lower_bound=1,
        flag_values=into,
    )
    for name, text in [
        ("inter_op_threads", INTER_OP_HELP),
        ("intra_op_threads", INTRA_OP_HELP),
    ]:
        flags.DEFINE_integer(
            name,
            0,
            text,
            lower_bound=0,
            upper_bound=MOST_THREADS,
            flag_values=into,
        )
    flags.DEFINE_string(
        "rules",
        None,
        "A Python file that registers op rules.",
        flag_values=into,
    )
    flags.DEFINE_bool(
        "cpu",
        False,
        "Run on the CPU, even if there is a GPU.",
        flag_values=into,
    )
    flags.DEFINE_integer(
        "steps",
        None,
        "Time this many runs (50, or fewer if they take over 5 s).",
        lower_bound=1,
        flag_values=into,
    )


def _model_path(
    paths: Iterable[str | None], weights: str | None, optional: bool
) -> str:
    named = list(dict.fromkeys(path for path in paths if path))
    if len(named) > 1:
        raise UserError(f"Pass one model, not {name_a_few(named)}. See --help.")
    if named:
        return named[0]
    if weights:  # a checkpoint leads to its graph
        return weights
    if optional:
        return ""
    raise UserError("Pass a model's path. See --help.")


def _load_rules(path: str) -> None:
    try:
        runpy.run_path(files.tidy(path))
    except (Exception, SystemExit) as error:
        raise UserError(
            f"--rules {path} failed: {first_line(error)}."
        ) from None


def read_request(
    given: flags.FlagValues, paths: Iterable[str | None], optional: bool = False
) -> Request:
    """What these flags ask for. Those for logs and rules take effect now.

    `paths` are the places that may name the model. If it is `optional` and
    none does, the request's path is empty.
    """
    path = _model_path(paths, given.model, optional)
    if not given.tf_logs:
        tf_logs.silence()
    request = Request(
        path=path,
        weights=None if given.model == path else given.model,
        feeds=given.feed,
        values=given.set,
        outputs=" ".join(given.output).replace(",", " ").split(),
        signature=given.signature,
        tags=given.tags,
        op_libraries=given.op_library,
        allow_side_effects=given.allow_side_effects,
        seed=given.seed,
        timeout=given.timeout,
        imports=given["import"].value or [],
        allow_code=given.allow_code,
        layer_outputs=given.layer_output,
        dtype_policy=given.dtype_policy,
        lora=given.lora,
        decode=given.decode,
        train=given.train,
        optimizer=given.optimizer,
    )

    if "cpu" in given:  # they are those of define_run_settings()
        request.cpu_only = given.cpu
        request.batch_size = given.batch_size
        request.inter_op_threads = given.inter_op_threads
        request.intra_op_threads = given.intra_op_threads
        if given.rules:
            _load_rules(given.rules)
    return request


def run_command(
    command: cli.Command,
    defined: flags.FlagValues,
    docstring: str,
    argv: Sequence[str] | None,
    most_paths: float = 1,
) -> int:
    """cli.run(), for a script with these flags. Its --rules end with it."""
    with pricing.temporary_rules():
        return cli.run(
            command, defined, docstring, argv, guard=True, most_paths=most_paths
        )


def define_samples(into: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "samples",
        None,
        "Real inputs, along the first axis of an .npy array, or of an .npz "
        "file's arrays, which are named after the inputs.",
        flag_values=into,
    )
