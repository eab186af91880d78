"""cost_analysis: predicted against measured latency, and simulated memory."""

import functools
import statistics

import harness

from support import networks
from tfgauge import common
from tfgauge.base import tables
from tfgauge.cost import calibration, grappler, memory, prediction
from tfgauge.count import counting
from tfgauge.graph.job import Request
from tfgauge.run import timing, traces
from tfgauge.run.session import Runner, trace_turn_by_turn


def prepared(path, batch):
    request = Request(str(path), batch_size=batch)
    job = common.prepare(common.load_model(request), request)
    job = grappler.optimize(
        job, grappler.parse_config("", False), common.session_config(request)
    )
    tracer = functools.partial(trace_turn_by_turn, job, CONFIG)
    return job, counting.count(job, tracer, as_it_runs=True)


CONFIG = common.session_config(Request(), rewrite=False)
cases = {
    (name, batch): prepared(harness.saved_model(name, build), batch)
    for name, build in networks.FAMILIES.items()
    for batch in (1, 8)
}
rounds, seconds, seen = {key: [] for key in cases}, [], {}
for _ in range(3):
    devices = []
    seconds.append(
        timing.milliseconds(
            lambda d=devices: d.append(calibration.measure(CONFIG))
        )
        / 1000
    )
    for key, (job, table) in cases.items():
        with Runner(job, CONFIG) as runner:
            measured = timing.latency(runner, CONFIG, 2, 7)["median"]
            traced = timing.trace_runs(runner, None).all_runs
            seen[key] = max(
                seen.get(key, 0), *map(traces.allocator_peak, traced)
            )
        rounds[key].append(
            (
                prediction.predict(table, job.nodes, devices[0]).latency_ms,
                measured,
            )
        )

rows, ratios, theirs, peaks = [], [], [], []
for key, (job, table) in cases.items():
    measured = statistics.median(m for _, m in rounds[key])
    ratios.append(statistics.median(p / m for p, m in rounds[key]))
    theirs.append(grappler.predict(job).latency_ms / measured)
    simulated = memory.find_peak(job, table)["peak_by_kind"]["activations"]
    peaks.append(simulated / seen[key])
    rows.append([*key, measured, ratios[-1], theirs[-1], seen[key], peaks[-1]])
header = [
    "Network",
    "Batch",
    "Measured ms",
    "Predicted/measured",
    "Grappler/measured",
]
print(tables.render([*header, "Allocator bytes", "Simulated/allocator"], rows))
harness.target("calibration, seconds", max(seconds), at_most=30)
harness.target(
    "median error of the prediction",
    statistics.median(abs(r - 1) for r in ratios),
    at_most=0.25,
)
print(
    "  Grappler's median error: "
    f"{statistics.median(abs(r - 1) for r in theirs):.2f}"
)
harness.target(
    "worst factor of the prediction",
    max(max(r, 1 / r) for r in ratios),
    at_most=2,
)
harness.target(
    "worst error of the simulated peak",
    max(abs(r - 1) for r in peaks),
    at_most=0.2,
)
