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
  model_prof.py a.keras b.keras -i ids=1,N --vary N=128,512 --format latex
  model_prof.py model.keras --group attention ffn
  model_prof.py frozen.pb --list_io
  model_prof.py saved_model/ --cmd scope --max_depth 3 --select params,float_ops
"""

import copy
import dataclasses
import itertools
import math
import runpy
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from absl import flags

try:
    from tfgauge import common, model_analysis, profiling
    from tfgauge.base import (
        cli,
        console,
        files,
        flag_syntax,
        outputs,
        shared_flags,
    )
    from tfgauge.base.errors import UserError, first_line
    from tfgauge.count import op_times
    from tfgauge.count.records import Table
    from tfgauge.formats.model import Model
    from tfgauge.formulas import rules
    from tfgauge.graph import description, model_flags
    from tfgauge.graph.job import Job, Request
    from tfgauge.lite import jobs as lite_jobs
    from tfgauge.model_analysis import (
        print_model_analysis as print_model_analysis,
    )
    from tfgauge.profile import (
        groups,
        list_io,
        models_table,
        profile_report,
        variations,
    )
    from tfgauge.profile.models_table import Row
    from tfgauge.profile.variations import Sizes
    from tfgauge.profiling import Counted, Settings
    from tfgauge.profiling import profile_model as profile_model
    from tfgauge.results import json_files
    from tfgauge.results.profile_keys import ProfileResult
    from tfgauge.run import traces
    from tfgauge.run.traces import RunMetadata
    from tfgauge.tfprof import (
        recorded_runs,
        view_flags,
        view_options,
        view_text,
        views,
    )
    from tfgauge.tfprof.view_options import Options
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
FLOAT_OPS_OPTIONS = copy.deepcopy(view_options.FLOAT_OPS)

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
shared_flags.define_format(FLAGS, ["text", "markdown", "latex", "csv"])
shared_flags.define_json(FLAGS)
outputs.define(
    FLAGS, "timeline", outputs.TIMELINE, "Write a Chrome trace to this file."
)
flags.DEFINE_string(
    "rules", None, "A Python file that registers op rules.", flag_values=FLAGS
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
flag_syntax.define_alias(FLAGS, "input", "feed")
view_flags.define(FLAGS)


# One model.


class AskedView(NamedTuple):
    kind: str
    options: Options


def asked_views() -> list[AskedView]:
    """The option flags apply to --cmd's view, or else to each --print view."""
    given = view_flags.read_options(FLAGS)
    presets = []
    if FLAGS.print_flops:
        presets.append(("op", view_options.FLOAT_OPS))
    if FLAGS.print_params:
        presets.append(("scope", view_options.PARAMS))
    if FLAGS.print_timing:
        presets.append(("scope", view_options.TIMING))

    if FLAGS.cmd:
        chosen = [*presets, (FLAGS.cmd, given)]
    elif presets:
        chosen = [(kind, preset | given) for kind, preset in presets]
    elif given or FLAGS.dump_to_file:
        chosen = [("scope", given)]
    else:
        chosen = []
    return [AskedView(kind, view_options.check(each)) for kind, each in chosen]


def wants_timing(asked: list[AskedView]) -> bool:
    if FLAGS.timeline or FLAGS.save_run_meta or FLAGS.steps:
        return True
    return any(view.options.needs_run for view in asked)


def load_rules(path: str) -> None:
    try:
        runpy.run_path(files.tidy(path))
    except (Exception, SystemExit) as error:
        raise UserError(
            f"--rules {path} failed: {first_line(error)}."
        ) from None


def settings() -> Settings:
    return Settings(
        static=FLAGS.static,
        sparsity=FLAGS.sparsity,
        depth=FLAGS.depth,
        group=FLAGS.group,
        warmup=FLAGS.warmup,
        steps=FLAGS.steps,
    )


def view_texts(table: Table, asked: list[AskedView]) -> list[str]:
    is_frozen = not table.totals()["trainable_params"]
    texts = []
    for kind, options in asked:
        if is_frozen and options == view_options.check(view_options.PARAMS):
            options = view_options.check(view_options.FROZEN_PARAMS)
        root = views.build(table, kind, options)
        texts.append(view_text.as_text(table, root, kind, options))
    return texts


def write_trace(run_meta: RunMetadata) -> None:
    if FLAGS.timeline:
        trace = traces.chrome_trace(run_meta)
        outputs.write(FLAGS.timeline, outputs.TIMELINE, trace)
    if FLAGS.save_run_meta:
        recorded = run_meta.SerializeToString()
        outputs.write(FLAGS.save_run_meta, outputs.RECORDED_RUN, recorded)


def report(job: Job, result: ProfileResult, texts: list[str]) -> None:
    """Print the views and the summary, and write what was asked for."""
    is_timed = "latency_ms" in result or bool(FLAGS.run_meta)
    heading = description.heading(job, with_device=is_timed)
    blocks = [profile_report.summary(heading, result, FLAGS.format, FLAGS.top)]
    if FLAGS.dump_to_file:
        dump = "\n\n".join(texts) + "\n"
        outputs.write(FLAGS.dump_to_file, outputs.VIEWS, dump)
    elif FLAGS.format == "text" or FLAGS.cmd:  # a table to paste comes alone
        blocks = texts + blocks
    json_files.emit(result, "\n\n".join(blocks), FLAGS.json)


def views_of_lite_model(asked: list[AskedView]) -> list[AskedView]:
    """--print-timing gives its latency, but there is no trace to view."""
    why = "its interpreter gives no times by op"
    flags_of_traces = ["timeline", "run_meta", "save_run_meta", "op_log"]
    lite_jobs.refuse_given(FLAGS, dict.fromkeys(flags_of_traces, why))
    without_run = [view for view in asked if not view.options.needs_run]
    droppable = 1 if FLAGS.print_timing else 0
    if len(asked) - len(without_run) > droppable:
        raise lite_jobs.refuse("A view of time, memory or occurrence", why)
    return without_run


def analyse(model: Model, request: Request, asked: list[AskedView]) -> int:
    is_timed = wants_timing(asked)
    if model.lite:
        asked = views_of_lite_model(asked)
    run_meta = None
    if FLAGS.run_meta:
        run_meta = recorded_runs.read_run_meta(FLAGS.run_meta)
        request = recorded_runs.as_recorded(request, model, run_meta)
    job = common.prepare(model, request)
    if run_meta is not None:
        job.device = recorded_runs.device_of(run_meta)
    counted = profiling.count(job, settings(), run_meta)
    table = counted.table

    if run_meta is not None:
        op_times.charge(table, job, traces.usage_by_op(run_meta))
    elif is_timed:
        profiling.measure(counted, settings())
    if FLAGS.op_log:
        op_log = recorded_runs.read_op_log(FLAGS.op_log)
        job.warnings += recorded_runs.apply_op_log(table, op_log)

    result = profiling.result_of(counted, settings())
    if counted.measurement:
        run_meta = counted.measurement.run_meta
    write_trace(run_meta)
    report(job, result, view_texts(table, asked))
    return cli.CHECK_FAILED if FLAGS.strict and table.uncounted else cli.DONE


# Several models, or several sizes.


def load_for_every_size(request: Request, sizes: list[Sizes]) -> Model | None:
    """None if it needs its sizes to load, as when weights depend on them."""
    try:
        free = dict.fromkeys(sizes[0], "?")
        return common.load_model(variations.at_sizes(request, free))
    except UserError:
        if not sizes[0]:
            raise
    return None


def count_sizes(
    request: Request,
    sizes: list[Sizes],
    is_alone: bool,
    timer: profiling.Timer | None,
) -> Iterator[Counted | str]:
    """One model at each size; an error's message where it fails."""
    try:
        shared = load_for_every_size(request, sizes)
    except Exception as error:
        yield from [cli.message_of(error, FLAGS)] * len(sizes)
        return
    for each in sizes:
        try:
            sized = variations.at_sizes(request, each)
            model = shared or common.load_model(sized)
            if not is_alone:
                sized = variations.for_one_of_several(sized, model)
            counted = profiling.count(common.prepare(model, sized), settings())
            if timer:
                timer.add(counted)
        except Exception as error:
            yield cli.message_of(error, FLAGS)
        else:
            yield counted


def refuse_flags_of_one_model(paths: list[str]) -> None:
    names = """
        list_io print_flops print_params cmd dump_to_file timeline run_meta
        save_run_meta op_log
    """.split()
    if len(paths) > 1:
        names.append("model")
    if not FLAGS.json:  # which has each one's layers
        names += ["depth", "top"]
    for name in names:
        if FLAGS[name].value:
            raise UserError(f"--{name} is for one model at one size.")


def tabulate(paths: list[str], request: Request, is_timed: bool) -> int:
    refuse_flags_of_one_model(paths)
    sizes = variations.parse(FLAGS.vary, request)
    found: list[Counted | str] = []
    with profiling.Timer(settings()) as timer:
        for path in paths:
            own = dataclasses.replace(request, path=path)
            found += count_sizes(
                own, sizes, len(paths) == 1, timer if is_timed else None
            )
        timer.measure()

    rows = []
    cases = itertools.product(paths, sizes)
    for (path, size), counted in zip(cases, found, strict=True):
        if isinstance(counted, str):
            rows.append(Row(path, size, models_table.failed(path, counted)))
        else:
            own_result = profiling.result_of(counted, settings())
            rows.append(Row(path, size, own_result))
    result = models_table.make_result(rows)
    json_files.emit(result, models_table.report(rows, FLAGS.format), FLAGS.json)

    if failures := [row for row in rows if row.error]:
        for row in failures:
            console.error(f"{row.label}: {row.error}")
        return cli.BAD_INPUT
    is_partial = any(row.profile["uncounted"] for row in rows)
    return cli.CHECK_FAILED if FLAGS.strict and is_partial else cli.DONE


def profile(paths: list[str]) -> int:
    paths = list(dict.fromkeys(filter(None, [*paths, FLAGS.meta])))
    request = model_flags.read_request(FLAGS, paths[:1])
    model_flags.read_run_settings(FLAGS, request)
    request.keeps_batch = True
    groups.check(FLAGS.group)
    asked = asked_views()
    if FLAGS.static and wants_timing(asked) and not FLAGS.run_meta:
        raise UserError(
            "--static never runs, so it has no time or memory to show."
        )
    if FLAGS.rules:
        load_rules(FLAGS.rules)
    if len(paths) > 1 or FLAGS.vary:
        return tabulate(paths or [request.path], request, wants_timing(asked))
    model = common.load_model(request)
    if FLAGS.list_io:
        listing = list_io.make_result(model)
        json_files.emit(listing, list_io.report(listing), FLAGS.json)
        return cli.DONE
    return analyse(model, request, asked)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    with rules.temporary():
        return cli.run(
            profile, FLAGS, __doc__, argv, guard=True, most_paths=math.inf
        )


if __name__ == "__main__":
    sys.exit(main())
