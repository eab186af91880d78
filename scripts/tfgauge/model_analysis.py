"""print_model_analysis(): tfprof's views from Python, as TensorFlow 1 had."""

import copy
import dataclasses
import os
import warnings
from typing import Any

from tfgauge import common
from tfgauge.base import console, outputs
from tfgauge.base.errors import UserError
from tfgauge.core.request import Purpose, Request
from tfgauge.core.timing import RunMetadata
from tfgauge.run import traces
from tfgauge.tfprof import (
    recorded_runs,
    view_options,
    view_protos,
    view_text,
    views,
)
from tfgauge.tfprof.recorded_runs import OpLogProto
from tfgauge.tfprof.view_options import GivenOptions, Options
from tfgauge.tfprof.view_protos import ViewProto

DEFAULT_OPTIONS = copy.deepcopy(view_options.PARAMS)
FLOAT_OPS_OPTIONS = copy.deepcopy(view_options.FLOAT_OPS)


def _check_outputs(options: Options) -> None:
    if options.output == "file":
        outputs.check(options.output_path, outputs.VIEWS)
    elif options.output == "timeline":
        outputs.check(options.output_path, outputs.TIMELINE)
        outputs.check_apart([options.output_path, options.dump_to_file])
    if options.dump_to_file:
        outputs.check(options.dump_to_file, outputs.VIEWS)


def _deliver_view(text: str, options: Options, run_meta: RunMetadata) -> None:
    if options.output == "file":
        outputs.write(options.output_path, outputs.VIEWS, text + "\n")
    elif options.output == "timeline":
        trace = traces.chrome_trace(run_meta)
        outputs.write(options.output_path, outputs.TIMELINE, trace)
    if options.dump_to_file:
        outputs.write(options.dump_to_file, outputs.VIEWS, text + "\n")
    elif options.output == "stdout":
        console.say(text)


def print_model_analysis(
    graph: Any,
    run_meta: RunMetadata | None = None,
    op_log: OpLogProto | None = None,
    tfprof_cmd: str = "scope",
    tfprof_options: GivenOptions = DEFAULT_OPTIONS,
) -> ViewProto:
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
    options = view_options.check(tfprof_options)
    _check_outputs(options)

    if run_meta is not None and not run_meta.step_stats.dev_stats:
        run_meta = None
    if run_meta is None and options.output == "timeline":
        raise UserError("A timeline needs the run_meta of a traced run.")
    path = os.fspath(graph) if isinstance(graph, str | os.PathLike) else ""
    asked = dataclasses.replace(
        common.parse(Request(path), Purpose.VIEWS), run_meta=run_meta
    )
    table = common.load(asked, graph).plan(asked).count(static=True)
    overruled = []
    if op_log is not None:
        overruled = recorded_runs.apply_op_log(table, op_log)
    # The job's own warnings are of running it, and nothing runs.
    for warning in table.warnings() + table.gaps_in_times + overruled:
        warnings.warn(warning, stacklevel=2)

    root = views.build(table, tfprof_cmd, options)
    text = view_text.as_text(table, root, tfprof_cmd, options)
    _deliver_view(text, options, run_meta)
    return view_protos.as_proto(root, tfprof_cmd)
