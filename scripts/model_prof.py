#!/usr/bin/env python3
"""Params, MACs, FLOPs and time of a TensorFlow model.

Usage: model_prof.py PATH [PATH ...] [flags]

PATH is a SavedModel, a .meta or its checkpoint, a GraphDef, a Keras or TFLite
file, or FILE.py:NAME for a model in your own code. Several give a table, as
--vary does.
From Python, call profile_model, or print_model_analysis for tfprof's views.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  model_prof.py saved_model/
  model_prof.py model.keras --batch_size 8 --print-timing --json result.json
  model_prof.py --meta model.ckpt.meta --model model.ckpt \\
      -i Input=1,32,32,3 -o add_1 --print-flops --print-params --print-timing
  model_prof.py model.keras --import my_layers.py
  model_prof.py models.py:build_model -i x=1,32,32,3
  model_prof.py model.keras --train --batch_size 32
  model_prof.py model.keras --train --dataset data.py:training_set --steps 20
  model_prof.py a.keras b.keras -i ids=1,N --vary N=128,512 --format latex
  model_prof.py model.keras --group attention ffn
  model_prof.py frozen.pb --list_io
  model_prof.py saved_model/ --cmd scope --max_depth 3 --select params,float_ops
"""

import math
import sys
from collections.abc import Sequence

from absl import flags

try:
    from tfgauge import common
    from tfgauge.base import cli, console, outputs
    from tfgauge.base.errors import UserError
    from tfgauge.commands import calls, model_flags
    from tfgauge.commands.profile import (
        list_io,
        model_analysis,
        models_table,
        profile_report,
        profile_result,
        profiling,
        view_flags,
    )
    from tfgauge.commands.profile.model_analysis import (
        print_model_analysis as print_model_analysis,
    )
    from tfgauge.commands.profile.profiling import (
        profile_model as profile_model,
    )
    from tfgauge.core import description
    from tfgauge.core.request import ParsedRequest, Purpose
    from tfgauge.core.result_keys import ProfileResult
    from tfgauge.core.results import Completeness, Result, emit
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

TRAINABLE_VARS_PARAMS_STAT_OPTIONS = model_analysis.DEFAULT_OPTIONS
FLOAT_OPS_OPTIONS = model_analysis.FLOAT_OPS_OPTIONS

FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "meta", None, "The model, in place of PATH.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "print_flops", False, "Show FLOPs by op type.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "print_params", False, "Show parameters by scope.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "print_timing", False, "Run it: latency, and time by op.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "list_io", False, "List signatures, inputs and outputs.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "static", False, "Never run; the count may be partial.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "strict", False, "Exit with 1 if the count is partial.", flag_values=FLAGS
)
flags.DEFINE_integer(
    "top",
    None,
    "Layers to list, costliest first; 0 is all (15 in text, but all of Keras).",
    lower_bound=0,
    flag_values=FLAGS,
)
flags.DEFINE_multi_string(
    "vary",
    [],
    "N=128,256,512 gives a row for each size of a letter in the -i shapes.",
    flag_values=FLAGS,
)
flags.DEFINE_integer(
    "depth",
    None,
    "List the layers at this depth of their names.",
    lower_bound=1,
    flag_values=FLAGS,
)
flags.DEFINE_multi_string(
    "group",
    [],
    "Add up the layers that match each regular expression, or by 'type'.",
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "sparsity",
    False,
    "Read the weights, and add non-zero params and MACs.",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "dataset",
    None,
    "FILE.py:NAME of a dataset: its shapes, its speed, and the epoch.",
    flag_values=FLAGS,
)
cli.define_format(FLAGS, ["text", "markdown", "latex", "csv"])
cli.define_json(FLAGS)
outputs.define(
    FLAGS, "timeline", outputs.TIMELINE, "Write a Chrome trace to this file."
)
flags.DEFINE_string(
    "run_meta", None, "Analyse this recorded run.", flag_values=FLAGS
)
flags.DEFINE_string(
    "op_log", None, "An op log: types, FLOPs, stacks.", flag_values=FLAGS
)
outputs.define(
    FLAGS,
    "save_run_meta",
    outputs.RECORDED_RUN,
    "Record a run to this file.",
    read_by="run_meta",
)
model_flags.define(FLAGS)
model_flags.define_run_settings(FLAGS)
cli.define_alias(FLAGS, "input", "feed")
view_flags.define(FLAGS)


def settings() -> profiling.Settings:
    return profiling.Settings(
        static=FLAGS.static,
        sparsity=FLAGS.sparsity,
        depth=FLAGS.depth,
        group=FLAGS.group,
        warmup=FLAGS.warmup,
        steps=FLAGS.steps,
    )


def wants_timing() -> bool:
    shows_a_run = any(
        v.options.needs_run for v in view_flags.asked_views(FLAGS)
    )
    return bool(
        shows_a_run or FLAGS.timeline or FLAGS.save_run_meta or FLAGS.steps
    )


def status_of(*results: Result) -> int:
    is_complete = all(Completeness.of(result).counts for result in results)
    return cli.CHECK_FAILED if FLAGS.strict and not is_complete else cli.DONE


def report(
    counted: profiling.Counted, result: ProfileResult, views: list[str]
) -> None:
    """Print the totals, any of tfprof's views, and the table of layers."""
    is_timed = "latency_ms" in result or bool(FLAGS.run_meta)
    heading = description.heading(counted.job, with_device=is_timed)
    preamble = profile_report.preamble(heading, result)
    table = profile_report.table_of(result, FLAGS.format, FLAGS.top)
    blocks = [profile_report.with_preamble(preamble, table, FLAGS.format)]
    if FLAGS.dump_to_file:
        dump = "\n\n".join(views) + "\n"
        outputs.write(FLAGS.dump_to_file, outputs.VIEWS, dump)
    elif FLAGS.format == "text":
        blocks = [preamble, *views, table]
    elif FLAGS.cmd:  # otherwise a table to paste comes alone
        blocks += views
    emit(result, "\n\n".join(blocks), FLAGS.json)


def profile_one(asked: ParsedRequest) -> int:
    if FLAGS.dataset:
        asked = calls.with_dataset_of(FLAGS.dataset, asked)
    model = common.load(asked)
    if FLAGS.list_io:
        listing = list_io.make_result(model)
        emit(listing, list_io.report(listing), FLAGS.json)
        return cli.DONE
    model.refuse(cli.flags_given(FLAGS))
    views = view_flags.asked_views(FLAGS)
    views = view_flags.possible_for(model, views, FLAGS.print_timing)
    if FLAGS.run_meta:
        asked = model_analysis.with_run_of(FLAGS.run_meta, asked)

    counted = profiling.count(model.plan(asked), settings())
    if wants_timing() and not FLAGS.run_meta:
        profiling.measure(counted, settings())
    if FLAGS.op_log:
        op_log = model_analysis.read_op_log(FLAGS.op_log)
        counted.job.warnings += model_analysis.apply_op_log(
            counted.table, op_log
        )

    result = profiling.result_of(counted, settings())
    model_analysis.write_run(
        counted.run_meta, FLAGS.timeline, FLAGS.save_run_meta
    )
    report(counted, result, view_flags.texts(counted.table, views))
    return status_of(result)


def refuse_flags_of_one_model(paths: list[str]) -> None:
    names = """
        list_io print_flops print_params cmd dump_to_file timeline run_meta
        save_run_meta op_log dataset
    """.split()
    if len(paths) > 1:
        names.append("model")
    if not FLAGS.json:  # which has each one's layers
        names += ["depth", "top"]
    for name in names:
        if FLAGS[name].value:
            raise UserError(f"--{name} is for one model at one size.")


def tabulate(paths: list[str], asked: ParsedRequest) -> int:
    """A row for each model and size."""
    refuse_flags_of_one_model(paths)
    rows = models_table.count_all(
        asked,
        paths,
        models_table.parse_sizes(FLAGS.vary, asked),
        settings(),
        wants_timing(),
        describe=lambda error: cli.message_of(error, FLAGS),
    )
    result = models_table.make_result(rows)
    emit(result, models_table.report(rows, FLAGS.format), FLAGS.json)
    if failures := [row for row in rows if row.error]:
        for row in failures:
            console.error(f"{row.label}: {row.error}")
        return cli.BAD_INPUT
    return status_of(*result["results"])


def profile(paths: list[str]) -> int:
    paths = list(dict.fromkeys(filter(None, [*paths, FLAGS.meta])))
    request = model_flags.read_request(FLAGS, paths[:1])
    profile_result.check_groups(FLAGS.group)
    if wants_timing() and FLAGS.static and not FLAGS.run_meta:
        raise UserError(
            "--static never runs, so it has no time or memory to show."
        )
    asked = common.parse(request, Purpose.COUNTING)
    if len(paths) > 1 or FLAGS.vary:
        return tabulate(paths or [asked.path], asked)
    return profile_one(asked)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return model_flags.run_command(profile, FLAGS, __doc__, argv, math.inf)


if __name__ == "__main__":
    sys.exit(main())
