"""cost_analysis: predicted against measured latency, and simulated memory.

All predictions come from one calibration, scaled by the probe as the tool does.
Pass --tuned_only while you work on the estimator.
"""

import statistics
import sys
from typing import NamedTuple

import harness

from support.held_out_networks import HELD_OUT
from support.networks import FAMILIES
from support.tuning_networks import TUNED_ON
from tfgauge import common
from tfgauge.base import tables
from tfgauge.commands.cost import device_files, prediction
from tfgauge.commands.cost.calibration import DriftProbe
from tfgauge.core import timing
from tfgauge.core.request import Request
from tfgauge.graph.running import simulation, traces
from tfgauge.graph.running.session import Runner

CONFIG = common.session_config(Request(), rewrite=False)
SECONDS = 3  # for which each case is timed


class Case(NamedTuple):
    network: str
    batch: int
    measured_ms: float
    ours: float  # these three over what was measured
    grapplers: float
    peak: float


def calibrate():
    path = harness.WORK / "device.json"
    command = harness.script("cost_analysis", "--recalibrate")
    ((seconds, megabytes),) = harness.side_by_side(
        [*command, "--save_device", path], rounds=1
    )
    harness.target("seconds to calibrate, whole process", seconds, at_most=30)
    harness.target("its memory in MB", megabytes, at_most=1400)
    return device_files.load(str(path))


def try_case(name, model, batch, device):
    job = common.prepare(model, Request(batch_size=batch)).as_it_runs()
    table = job.count_as_it_runs(static=False)
    probe = DriftProbe(CONFIG)
    samples_ms = []
    with Runner(job, CONFIG) as runner:

        def take_samples():
            (latency,) = timing.latencies(
                [runner], 1, 5, probe.sample_now_and_then
            )
            samples_ms.extend(latency["samples_ms"])

        timing.repeat(take_samples, None, usual=1000, seconds=SECONDS)
        traced = [run.run_meta for run in runner.trace_several(None)]
    measured = statistics.median(samples_ms)
    now = device_files.slowed_by(device, probe.median_us / device["probe_us"])
    simulated = simulation.buffers(job, table).peak()["peak_by_kind"][
        "activations"
    ]
    return Case(
        name,
        batch,
        measured,
        prediction.predict(table, job.nodes, now).latency_ms / measured,
        prediction.by_grappler(job).latency_ms / measured,
        simulated / max(map(traces.allocator_peak, traced)),
    )


def median_error(ratios):
    return statistics.median(abs(ratio - 1) for ratio in ratios)


def judge(title, networks, device, show_rows):
    cases = []
    for name, build in networks.items():
        path = str(harness.saved_model(name, build))
        model = common.load_model(Request(path))
        cases += [try_case(name, model, batch, device) for batch in (1, 8)]
    if show_rows:
        print(tables.render(Case._fields, cases))
    ours = [case.ours for case in cases]
    harness.target(f"{title}: median error", median_error(ours), at_most=0.1)
    worst = max(max(ratio, 1 / ratio) for ratio in ours)
    harness.target(f"{title}: worst factor", worst, at_most=1.5)
    theirs = median_error(case.grapplers for case in cases)
    peaks = [case.peak for case in cases]
    print(
        f"       Grappler's median error is {theirs:.2f}. The simulated peak's "
        f"is {median_error(peaks):.3f}; it is {min(peaks):.2f} to "
        f"{max(peaks):.2f} of the allocator's."
    )
    return cases


device = calibrate()
tuned = judge("tuned on", TUNED_ON, device, show_rows=True)
harness.target(
    "worst error of the simulated peak, on the ten that it was developed on",
    max(abs(case.peak - 1) for case in tuned if case.network in FAMILIES),
    at_most=0.2,
)
if "--tuned_only" not in sys.argv:
    judge("held out", HELD_OUT, device, show_rows=False)
