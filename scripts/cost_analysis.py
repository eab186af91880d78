#!/usr/bin/env python3
"""A model's measured cost against its predicted cost, and its peak memory.

Usage: cost_analysis.py PATH [flags]

The graph is rewritten by Grappler, and what comes out is measured as it is.
The prediction comes from this machine's calibrated kernels and the graph's
shapes, never from the model's own timings.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  cost_analysis.py saved_model/ --memory_report
  cost_analysis.py --input model.ckpt.meta --fetch add_1 --per_node_report
  cost_analysis.py frozen.pb --rewriter_config 'optimizers: "constfold"'
  cost_analysis.py model.keras --memory_limit 4GiB
  cost_analysis.py --save_device server.json
  cost_analysis.py model.keras --static --device server.json
"""

import dataclasses
import functools
import multiprocessing
import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

from absl import flags

try:
    from tfgauge import common
    from tfgauge.base import cli, console, files, machine, tf_logs
    from tfgauge.base.errors import UserError, name_a_few
    from tfgauge.base.units import parse_size, show_size
    from tfgauge.cost import (
        calibration,
        cost_report,
        grappler,
        memory,
        prediction,
    )
    from tfgauge.cost.prediction import Estimate
    from tfgauge.count import counting, op_times
    from tfgauge.count.records import Table
    from tfgauge.graph import description, model_flags
    from tfgauge.graph.job import Job, Request
    from tfgauge.results import json_files
    from tfgauge.results.common_keys import Result, new_result
    from tfgauge.run import safety, session, timing, traces
    from tfgauge.run.session import Runner
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

ADVICE = {
    "compute": "fewer MACs, or a better shape",
    "memory": "fuse, or move fewer bytes",
    "overhead": "fewer, larger ops; a larger batch",
}
Row = dict[str, Any]

FLAGS = flags.FlagValues()
on: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_string("input", None, "The model, in place of PATH.", **on)
flags.DEFINE_string(
    "rewriter_config", "", "Grappler's RewriterConfig, as text.", **on
)
flags.DEFINE_bool("per_node_report", False, "Show each node too.", **on)
flags.DEFINE_bool(
    "verbose", False, "Show the nodes as an OpPerformanceList.", **on
)
flags.DEFINE_bool(
    "memory_report", False, "Show the peak of live tensors.", **on
)
flags.DEFINE_string(
    "memory_limit",
    None,
    "Find the largest batch whose tensors fit, as in 4GiB.",
    **on,
)
flags.DEFINE_bool("static", False, "Predict, and never run the model.", **on)
flags.DEFINE_enum(
    "estimator",
    "calibrated",
    ["calibrated", "grappler"],
    "Where the analytical figures come from.",
    **on,
)
flags.DEFINE_bool(
    "recalibrate", False, "Measure this machine's kernels again.", **on
)
flags.DEFINE_string(
    "save_device", None, "Write this machine's calibration here.", **on
)
flags.DEFINE_string(
    "device", None, "Predict for the machine of this file.", **on
)
flags.DEFINE_integer(
    "top", None, "List only this many op types and live tensors.", 1, **on
)
model_flags.define(FLAGS)
model_flags.define_run_settings(FLAGS)


def optimized(job: Job, config_text: str) -> Job:
    rewriter = grappler.parse_config(
        config_text, bool(job.request.op_libraries)
    )
    return grappler.optimize(job, rewriter, common.session_config(job.request))


def count(job: Job, complete: bool = True) -> Table:
    config = common.session_config(job.request, rewrite=False)
    tracer = functools.partial(session.trace_turn_by_turn, job, config)
    return counting.count(
        job, None if FLAGS.static else tracer, all_shapes=complete
    )


def find_device(
    request: Request, notes: list[str]
) -> calibration.Device | None:
    """The calibration to predict with; None for Grappler's estimator."""
    config = common.session_config(request, rewrite=False)
    config.operation_timeout_in_ms = 0
    device = calibration.load(FLAGS.device) if FLAGS.device else None
    calibrated = FLAGS.estimator == "calibrated"
    if FLAGS.save_device or FLAGS.recalibrate or (calibrated and not device):
        own = calibration.this_machine(config, FLAGS.recalibrate, notes)
        if FLAGS.save_device:
            files.write(FLAGS.save_device, json_files.dumps(own))
        device = device or own
    return device if calibrated else None


def measure(before: Job, job: Job, table: Table) -> tuple[Row, float, int]:
    """The rewritten graph's latency, the original's, and the allocator's
    peak."""
    config = common.session_config(job.request, rewrite=False)
    with Runner(job, config) as runner, Runner(before, config) as original:
        latency = timing.latency(runner, config, FLAGS.warmup, FLAGS.steps)
        traced = timing.trace_runs(runner, FLAGS.steps)
        ratio = timing.latency_ratio(
            original, runner, FLAGS.warmup, FLAGS.steps
        )
    op_times.charge(table, traced.usages)
    return (
        latency,
        ratio * latency["median"],
        max(map(traces.allocator_peak, traced.all_runs)),
    )


def op_rows(
    job: Job, table: Table, estimates: dict[str, Estimate]
) -> list[Row]:
    rows = []
    for record in (r for r in table.needed if r.name in job.nodes):
        estimate = estimates.get(record.name, Estimate(0, 0))
        rows.append(
            {
                "name": record.name,
                "type": record.type,
                "runs": record.runs,
                "flops": record.flops,
                "bytes": prediction.moved_bytes(record, job.nodes),
                "input_shapes": record.input_shapes,
                "time_us": record.usage.time_us if record.usage else None,
                "compute_us": estimate.compute,
                "memory_us": estimate.memory,
                "overhead_us": estimate.overhead,
                "predicted_us": estimate.time,
                "bound": prediction.bound(*estimate),
            }
        )
    return rows


def type_rows(ops: list[Row]) -> list[Row]:
    """The ops summed by type, slowest first."""
    groups, rows = defaultdict(list), []
    for op in ops:
        groups[op["type"]].append(op)
    for kind, group in groups.items():
        row = {"type": kind, "count": len(group)}
        for key in (
            "time_us",
            "compute_us",
            "memory_us",
            "overhead_us",
            "predicted_us",
        ):
            row[key] = (
                None if group[0][key] is None else sum(op[key] for op in group)
            )
        row["lower_us"] = sum(
            max(op["compute_us"], op["memory_us"]) for op in group
        )
        row["bound"] = prediction.bound(
            *(row[f"{k}_us"] for k in Estimate._fields)
        )
        rows.append(row)
    return sorted(
        rows, key=lambda row: -(row["time_us"] or row["predicted_us"])
    )


def best_wins(ops: list[Row], peak_gflops: float | None) -> list[Row]:
    """Where the time is furthest above that of the arithmetic at the best rate.
    Ops that do little arithmetic count together, by type."""
    places: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for op in ops:
        alone = op["name"] if op["bound"] == "compute" else ""
        places[alone or op["bound"], op["type"]].append(op)
    wins: list[Row] = []
    for group in places.values():
        now = sum(
            op["predicted_us"] if op["time_us"] is None else op["time_us"]
            for op in group
        )
        floor = (
            sum(op["flops"] for op in group) / (1000 * peak_gflops)
            if peak_gflops
            else 0
        )
        first = {key: group[0][key] for key in ("name", "type", "bound")}
        first["name"] = f"{len(group)} nodes" if group[1:] else first["name"]
        wins.append(
            first
            | {
                "time_us": now,
                "gain_us": max(0, now - floor),
                "advice": ADVICE[first["bound"]],
            }
        )
    return sorted(wins, key=lambda win: -win["gain_us"])[:5]


def confirm(request: Request, config_text: str, fixed: int) -> Row:
    """Run once, in a process of its own so that its RSS is only this run's."""
    tf_logs.silence()
    job = optimized(
        common.prepare(common.load_model(request), request), config_text
    )
    with Runner(job, common.session_config(request, rewrite=False)) as runner:
        seen = traces.allocator_peak(runner.trace()[0])
    return {"tensor_bytes": fixed + seen, "peak_rss_bytes": machine.peak_rss()}


def fit_batch(before: Job, job: Job, limit: int) -> Row:
    """The largest batch whose tensors fit in the limit."""
    if not any(feed.batched for feed in job.feeds):
        raise UserError(
            "--memory_limit needs an input whose batch size is free."
        )

    def at(batch: int, run: bool) -> Row:
        request = dataclasses.replace(job.request, batch_size=batch)
        sized = dataclasses.replace(
            job, feeds=common.prepare(before.model, request).feeds
        )
        return memory.report(
            sized, count(sized) if run else counting.count(sized)
        )

    batch, fixed, each, parts = memory.largest_batch(at, limit)
    request = dataclasses.replace(job.request, batch_size=batch)
    run, why = None, ""
    if not batch:
        why = "not even one sample fits"
    elif FLAGS.static:
        why = "--static never runs"
    elif 1.5 * limit + 2**30 > machine.free_memory():
        why = "this machine has too little free memory"
    else:
        with ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            try:
                run = pool.submit(
                    confirm, request, FLAGS.rewriter_config, parts
                ).result()
            except (UserError, BrokenExecutor) as error:
                why = str(error).splitlines()[0].rstrip(".")
    if batch == memory.MAX_BATCH:
        job.warnings.append(
            f"The search ends at {batch:,}; a larger batch may fit."
        )
    if run and run["tensor_bytes"] > limit:
        job.warnings.append(
            f"With its kernels' scratch space, a batch of {batch} took "
            f"{show_size(run['tensor_bytes'] - limit)} more than the limit."
        )
    search: Row = {
        "limit_bytes": limit,
        "fixed_bytes": fixed,
        "bytes_per_sample": each,
    }
    search |= {"confirmation": run, "not_confirmed": why}
    return {"max_batch_size": batch, "batch_search": search}


def estimate(job: Job, table: Table, device: calibration.Device | None) -> Row:
    """The analytical part of the result."""
    vague = [
        r.name
        for r in table.needed
        if r.runs is None or (r.runs and r.uncounted)
    ]
    if device:
        estimates, predicted = prediction.predict(table, job.nodes, device)
        about = device["machine"]
        source = (
            f"kernels calibrated on {about['cpu']}, {about['cores']:g} cores"
        )
    else:
        times, predicted = grappler.estimate(job)
        estimates = {name: Estimate(*pair) for name, pair in times.items()}
        # It takes a loop as one turn, and prices some fused ops,
        # and all that are below a microsecond, at nothing.
        vague += [r.name for r in table.needed if (r.runs or 0) > 1]
        vague += [
            r.name
            for r in table.needed
            if r.macs and not times.get(r.name, [0])[0]
        ]
        source = "Grappler's analytical model"
    if vague:
        job.warnings.append(
            "The prediction is partial: the cost or trip count of "
            f"{name_a_few(vague, 3)} is not known."
        )
    ops = op_rows(job, table, estimates)
    roof = prediction.roofline(device) if device else {}
    types = type_rows(ops)
    return {
        "predicted_ms": predicted,
        "partial": bool(vague),
        "estimator": source,
        "roofline": roof or None,
        "upper_bound_ms": sum(t["compute_us"] + t["memory_us"] for t in types)
        / 1000,
        "lower_bound_ms": sum(t["lower_us"] for t in types) / 1000,
        "serialized_ms": None
        if FLAGS.static
        else sum(t["time_us"] for t in types) / 1000,
        "wins": best_wins(ops, roof.get("peak_gflops")),
        "op_types": types,
        "ops": ops,
    }


def report(job: Job, result: Result) -> str:
    parts = [
        description.heading(job),
        cost_report.totals(result),
        cost_report.by_type(result, FLAGS.top),
    ]
    if FLAGS.per_node_report and FLAGS.verbose:
        parts.append(cost_report.by_node_verbose(result, job))
    elif FLAGS.per_node_report:
        parts.append(cost_report.by_node(result))
    parts += (
        [cost_report.peak(result, FLAGS.top)] if FLAGS.memory_report else []
    )
    parts += [cost_report.largest_batch(result)] if FLAGS.memory_limit else []
    return "\n\n".join(
        [*parts, cost_report.rewrite(result), cost_report.wins(result)]
    )


def analyse(paths: list[str]) -> int:
    only_device = FLAGS.save_device or FLAGS.recalibrate
    request = model_flags.read_request(
        FLAGS, [*paths, FLAGS.input], optional=only_device
    )
    model_flags.read_run_settings(FLAGS, request)
    request.train_op = True
    limit = parse_size(FLAGS.memory_limit) if FLAGS.memory_limit else 0
    if FLAGS.device and FLAGS.estimator == "grappler":
        raise UserError(
            "--device is for the calibrated estimator, not Grappler's."
        )
    model = common.load_model(request) if request.path else None
    inputs = [*(model.files if model else []), FLAGS.device or ""]
    files.check_outputs([FLAGS.json, FLAGS.save_device], inputs)
    if model is None:
        notes: list[str] = []
        find_device(request, notes)
        for note in notes:
            console.warn(note)
        return 0

    before = common.prepare(model, request)
    if not FLAGS.static and not request.allow_side_effects:
        safety.check(before.nodes.values(), model.graph)
    old = count(before, complete=False)
    job = optimized(before, FLAGS.rewriter_config)
    table = count(job)
    latency, before_ms, allocated = None, None, None
    if not FLAGS.static:
        latency, before_ms, allocated = measure(before, job, table)
    if job.compiled:
        job.warnings.append(
            "The model asks for XLA; this is its graph without it."
        )
    device = find_device(request, job.warnings)
    if FLAGS.device and latency:
        job.warnings.append(f"Measured here, but predicted for {FLAGS.device}.")

    found = estimate(job, table, device)
    found |= {
        "measured_ms": latency and latency["median"],
        "latency_ms": latency,
    }
    found["rewrite"] = {
        side: {
            "nodes": len(one.nodes),
            "flops": counts.totals()["flops"],
            "latency_ms": ms,
        }
        for side, one, counts, ms in (
            ("before", before, old, before_ms),
            ("after", job, table, found["measured_ms"]),
        )
    }
    if FLAGS.memory_report:
        found |= memory.report(job, table)
        found["allocator_peak_bytes"] = allocated
    if FLAGS.memory_limit:
        found |= fit_batch(before, job, limit)
    if unsized := found.get("unsized"):
        job.warnings.append(
            f"The peak is partial: no size is known for {name_a_few(unsized, 3)}."
        )
    result = new_result(
        "cost_analysis", model.path, job.warnings + old.warnings()
    )
    result |= (
        description.computation(job) | description.run_settings(job) | found
    )
    json_files.emit(result, report(job, result), FLAGS.json)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(analyse, FLAGS, __doc__, argv, guard=True)


if __name__ == "__main__":
    sys.exit(main())
