#!/usr/bin/env python3
"""Params, MACs, FLOPs and time of a TensorFlow model.

Usage: model_prof.py PATH [flags]

PATH is a SavedModel, a .meta or its checkpoint, a GraphDef, or a Keras file.
From Python, call print_model_analysis.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  model_prof.py saved_model/
  model_prof.py model.keras --batch_size 8 --print-timing --json result.json
  model_prof.py --meta model.ckpt.meta --model model.ckpt \\
      -i Input=1,32,32,3 -o add_1 --print-flops --print-params --print-timing
  model_prof.py frozen.pb --list_io
  model_prof.py saved_model/ --cmd scope --max_depth 3 --select params,float_ops
"""

import copy
import dataclasses
import os
import runpy
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

try:
    from tfgauge import common
    from tfgauge.base import cli, console, files, flag_syntax, tables
    from tfgauge.base.errors import UserError, first_line
    from tfgauge.base.shapes import byte_size
    from tfgauge.base.units import show_count
    from tfgauge.count import layers, records
    from tfgauge.count.records import Table
    from tfgauge.formats import python_models as live
    from tfgauge.graph import description, model_flags
    from tfgauge.graph.job import Job, Request
    from tfgauge.profile import list_io as overview
    from tfgauge.results import json_files
    from tfgauge.results.common_keys import Result, new_result
    from tfgauge.run import timing, traces
    from tfgauge.run.session import Runner
    from tfgauge.tfprof import recorded_runs as recordings
    from tfgauge.tfprof import view_options, views
    from tfgauge.tfprof import view_text as view_output
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

TRAINABLE_VARS_PARAMS_STAT_OPTIONS = copy.deepcopy(view_options.PARAMS)
FLOAT_OPS_OPTIONS = copy.deepcopy(view_options.FLOAT_OPS)
CONVENTION = (
    "MACs are the multiply-adds of matrix products and convolutions.\n"
    "FLOPs are 2 x MACs plus all other floating-point arithmetic."
)

FLAGS = flags.FlagValues()
on: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_string("meta", None, "The model, in place of PATH.", **on)
flags.DEFINE_bool("print_flops", False, "Show FLOPs by op type.", **on)
flags.DEFINE_bool("print_params", False, "Show parameters by scope.", **on)
flags.DEFINE_bool(
    "print_timing", False, "Run it: latency, and time by op.", **on
)
flags.DEFINE_bool(
    "list_io", False, "List signatures, inputs and outputs.", **on
)
flags.DEFINE_bool("static", False, "Never run; the count may be partial.", **on)
flags.DEFINE_bool("strict", False, "Exit with 1 if the count is partial.", **on)
flags.DEFINE_integer(
    "top", None, "Layers to list; 0 is all (15 in text).", 0, **on
)
flags.DEFINE_enum(
    "format",
    "text",
    ["text", "markdown", "latex", "csv"],
    "The summary's format.",
    **on,
)
flags.DEFINE_string(
    "timeline", None, "Write a Chrome trace to this file.", **on
)
flags.DEFINE_string(
    "rules", None, "A Python file that registers op rules.", **on
)
flags.DEFINE_string("run_meta", None, "Analyse this recorded run.", **on)
flags.DEFINE_string("op_log", None, "An op log: types, FLOPs, stacks.", **on)
flags.DEFINE_string("save_run_meta", None, "Record a run to this file.", **on)
model_flags.define(FLAGS)
model_flags.define_run_settings(FLAGS)
flag_syntax.define_alias(FLAGS, "input", "feed")
flags.DEFINE_enum(
    "cmd",
    None,
    view_options.VIEWS,
    "The view that the flags below shape.",
    **on,
)
view_options.define_flags(FLAGS)


def show_view(
    table: Table, kind: str, options: dict[str, Any]
) -> tuple[str, Any]:
    """A view's text, and its root row."""
    root = views.build(table, kind, options)
    text = view_output.text(root, kind, options)
    if kind == "code" and not any(r.stack for r in table.records.values()):
        text += (
            "\nThis graph has no Python stacks. The code view takes them from "
            "a live graph or an op log (--op_log)."
        )
    if table.uncounted:
        text += (
            f"\nThe float_ops are partial: {len(table.uncounted)} op(s) are "
            "uncounted."
        )
    return text, root


def print_model_analysis(
    graph: Any,
    run_meta: Any = None,
    op_log: Any = None,
    tfprof_cmd: str = "scope",
    tfprof_options: Mapping[str, Any] = TRAINABLE_VARS_PARAMS_STAT_OPTIONS,
) -> Any:
    """Print one of tfprof's views of a model, and return it as a proto.

    graph: a tf.Graph, a concrete function, a built Keras model or a path.
        It is never run or changed. A free batch size counts as 1.
    run_meta: a traced run's RunMetadata; adds time, memory and real shapes.
    op_log: an OpLogProto; adds types, FLOPs and stacks.
    tfprof_cmd: 'scope' or 'graph', which return a GraphNodeProto; or 'op' or
        'code', which return a MultiGraphNodeProto.
    tfprof_options: see docs/views.md.
    """
    import tensorflow as tf

    try:
        view_options.one_of("tfprof_cmd", tfprof_cmd, view_options.VIEWS)
    except UserError as error:
        raise tf.errors.InvalidArgumentError(None, None, str(error)) from None
    options = view_options.complete(tfprof_options)
    request = Request(whole_graph=True)
    if isinstance(graph, str | os.PathLike):
        request.path = os.fspath(graph)
        model = common.load_model(request)
    else:
        model = live.from_object(graph)
    how, _, path = options["output"].partition(":outfile=")
    files.check_outputs({path, options["dump_to_file"]}, model.files)
    if run_meta is not None and not run_meta.step_stats.dev_stats:
        run_meta = None
    if how == "timeline" and run_meta is None:
        raise UserError("A timeline needs the run_meta of a traced run.")
    if run_meta is not None:
        request = recordings.as_recorded(request, model, run_meta)
    table = records.count(common.prepare(model, request), run_meta=run_meta)
    if run_meta is not None:
        layers.charge(table, traces.usage_by_op(run_meta))
    if op_log is not None:
        recordings.apply_op_log(table, op_log)
    for note in table.partial_note():
        warnings.warn(note, stacklevel=2)
    text, root = show_view(table, tfprof_cmd, options)
    if path:
        files.write(
            path,
            text + "\n" if how == "file" else traces.chrome_trace(run_meta),
        )
    if options["dump_to_file"]:
        files.write(options["dump_to_file"], text + "\n")
    elif how.startswith("stdout"):
        console.say(text)
    return view_output.proto(root, tfprof_cmd)


def asked_views() -> list[tuple[str, dict[str, Any]]]:
    """The views that the flags ask for, with their options."""
    given = view_options.from_flags(FLAGS)
    asked = []
    if FLAGS.print_flops:
        asked.append(("op", view_options.FLOAT_OPS))
    if FLAGS.print_params:
        asked.append(("scope", view_options.PARAMS))
    if FLAGS.print_timing:
        asked.append(("scope", view_options.TIMING))
    if FLAGS.cmd:
        return [*asked, (FLAGS.cmd, view_options.complete(given))]
    if not asked and (given or FLAGS.dump_to_file):
        asked.append(("scope", {}))
    return [
        (kind, view_options.complete(preset | given)) for kind, preset in asked
    ]


def measure(job: Job, table: Table) -> tuple[dict[str, Any], Any]:
    """Time the job and charge its ops. Returns the timing, and a trace."""
    config = common.session_config(job.request)
    with Runner(job, config) as runner:
        latency = timing.latency(runner, config, FLAGS.warmup, FLAGS.steps)
        traced = timing.trace_runs(runner, FLAGS.steps)
    layers.charge(table, traced.usages)
    overhead = traced.median_ms / latency["median"] - 1
    if job.compiled:  # its users get XLA's speed, which no trace can see into
        request = dataclasses.replace(job.request, keep_compiled=True)
        with Runner(common.prepare(job.model, request), config) as runner:
            latency = timing.latency(runner, config, FLAGS.warmup, FLAGS.steps)
        job.warnings.append(
            "Part of this model is compiled by XLA. The latency is with XLA; "
            "the times of layers and ops are without it."
        )
    return {
        "latency_ms": latency,
        "tracing_overhead": overhead,
    }, traced.median_run


def describe(job: Job, table: Table) -> Result:
    """The result, which is what --json writes and the summary shows."""
    names, ops = layers.assign(table), []
    keys = (
        "name type macs flops runs params output_bytes input_shapes "
        "output_shapes"
    )
    for record in table.needed:
        ops.append({key: getattr(record, key) for key in keys.split()})
        ops[-1]["layer"] = names[record.name]
        if record.usage:
            ops[-1]["time_us"] = record.usage.time_us
    notes = job.warnings + table.partial_note()
    return {
        **new_result("model_prof", job.model.path, notes),
        **description.computation(job),
        **description.run_settings(job),
        "counted_from": table.method,
        "totals": table.totals(),
        "weight_bytes": sum(
            byte_size(job.nodes[r.name].attr["dtype"].type, r.shape)
            for r in table.needed
            if r.params
        ),
        "uncounted": [
            {"name": r.name, "type": r.type, "reason": r.uncounted}
            for r in table.uncounted
        ],
        "layers": layers.roll_up(table),
        "ops": ops,
    }


def totals_text(result: Result) -> str:
    totals, partial = result["totals"], result["uncounted"]
    width = len(f"{max(totals.values()):,}")
    lines = []
    for label, key in (
        ("MACs", "macs"),
        ("FLOPs", "flops"),
        ("Params", "params"),
    ):
        notes = [show_count(totals[key])] * (totals[key] >= 1000)
        if key == "params":
            notes.append(f"{totals['trainable_params']:,} trainable")
        elif partial:
            notes.append("partial: at least this")
        note = f"  ({'; '.join(notes)})" if notes else ""
        lines.append(f"{label + ':':10}{totals[key]:>{width},}{note}")
    if latency := result.get("latency_ms"):
        lines.append(
            f"Latency:  {latency['median']:.3f} ms median, "
            f"{latency['spread']:.3f} ms "
            f"spread, {len(latency['samples_ms'])} runs; tracing overhead "
            f"{max(0, result['tracing_overhead']):.0%}"
        )
    lines += [f"Counted from {result['counted_from']}.", CONVENTION]
    if partial:
        rows = [[op["name"], op["type"], op["reason"]] for op in partial[:10]]
        header = [f"Uncounted ({len(partial)})", "Type", "Reason"]
        lines += ["", tables.render(header, rows, left=(0, 1, 2))]
    return "\n".join(lines)


def layer_table(result: Result) -> str:
    """The costliest layers, the rest as one row, and the total."""
    found = result["layers"]
    timed = any("time_us" in layer for layer in found)
    top = FLAGS.top if FLAGS.top is not None else 15 * (FLAGS.format == "text")
    if top:
        keys = ["time_us"] * timed + ["flops", "params"]
        found = sorted(found, key=lambda layer: [-layer[key] for key in keys])
    groups = [(layer["name"], [layer]) for layer in found[: top or None]]
    if rest := found[len(groups) :]:
        groups.append((f"({len(rest)} more)", rest))
    groups.append(
        ("Total (partial)" if result["uncounted"] else "Total", found)
    )
    header = ["Layer", "Params", "MACs", "FLOPs", "Output bytes"]
    rows = []
    for name, group in groups:
        row = [
            sum(layer[key] for layer in group)
            for key in ("params", "macs", "flops", "output_bytes")
        ]
        if timed:
            micros = sum(layer["time_us"] for layer in group)
            row += [micros / 1000, row[2] / micros / 1000 if micros else None]
        rows.append([name, *row])
    return tables.render(
        header + ["Time (ms)", "GFLOP/s"] * timed, rows, FLAGS.format
    )


def summary(job: Job, result: Result) -> str:
    heading, table = description.heading(job), layer_table(result)
    if FLAGS.format == "csv":
        return table
    text = f"{heading}\n\n{totals_text(result)}"
    if FLAGS.format == "latex":
        return "".join(f"% {line}\n" for line in text.splitlines()) + table
    if FLAGS.format == "markdown":
        text = "\n".join(f"    {line}".rstrip() for line in text.splitlines())
    return f"{text}\n\n{table}"


def load_rules(path: str) -> None:
    try:
        runpy.run_path(files.tidy(path))
    except Exception as error:
        raise UserError(
            f"--rules {path} failed: {first_line(error)}."
        ) from None


def profile(paths: list[str]) -> int:
    request = model_flags.read_request(FLAGS, [*paths, FLAGS.meta])
    model_flags.read_run_settings(FLAGS, request)
    asked = asked_views()
    timed = FLAGS.timeline or FLAGS.save_run_meta or FLAGS.steps
    timed = timed or any(view_options.needs_run(o) for _, o in asked)
    if timed and FLAGS.static and not FLAGS.run_meta:
        raise UserError(
            "--static never runs, so it has no time or memory to show."
        )
    if FLAGS.rules:
        load_rules(FLAGS.rules)
    model = common.load_model(request)
    files.check_outputs(
        [FLAGS.json, FLAGS.timeline, FLAGS.save_run_meta, FLAGS.dump_to_file],
        [
            *model.files,
            *filter(None, [FLAGS.run_meta, FLAGS.op_log, FLAGS.rules]),
        ],
    )
    if FLAGS.list_io:
        listing = new_result("model_prof", model.path, model.warnings)
        listing |= overview.describe(model)
        json_files.emit(listing, overview.text(listing), FLAGS.json)
        return 0

    run_meta = None
    measured: dict[str, Any] = {}
    if FLAGS.run_meta:
        run_meta = recordings.read_run_meta(FLAGS.run_meta)
        request = recordings.as_recorded(request, model, run_meta)
    job = common.prepare(model, request)
    config = (
        None if FLAGS.static else common.session_config(request, rewrite=False)
    )
    table = records.count(job, config, run_meta)
    if run_meta:
        layers.charge(table, traces.usage_by_op(run_meta))
    elif timed:
        measured, run_meta = measure(job, table)
    if FLAGS.op_log:
        job.warnings += recordings.apply_op_log(
            table, recordings.read_op_log(FLAGS.op_log)
        )
    result = describe(job, table) | measured

    if not result["totals"]["trainable_params"]:  # a frozen graph has weights
        params = view_options.complete(view_options.PARAMS)
        weights = params | {"account_type_regexes": [".*"], "min_params": 1}
        asked = [(kind, weights if o == params else o) for kind, o in asked]
    shown = [show_view(table, kind, options)[0] for kind, options in asked]
    if FLAGS.dump_to_file:
        files.write(FLAGS.dump_to_file, "\n\n".join(shown) + "\n")
        shown = []
    if FLAGS.timeline:
        files.write(FLAGS.timeline, traces.chrome_trace(run_meta))
    if FLAGS.save_run_meta and run_meta:
        files.write(FLAGS.save_run_meta, run_meta.SerializeToString())
    if FLAGS.format != "text" and not FLAGS.cmd:
        shown = []  # only what is to be pasted
    json_files.emit(
        result, "\n\n".join([*shown, summary(job, result)]), FLAGS.json
    )
    return int(FLAGS.strict and bool(table.uncounted))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(profile, FLAGS, __doc__, argv, guard=True)


if __name__ == "__main__":
    sys.exit(main())
