"""A graph as Grappler rewrites it: counted, measured and predicted."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

from tfgauge import common
from tfgauge.base import machine
from tfgauge.base.errors import UserError
from tfgauge.commands.cost import calibration, device_files, op_costs
from tfgauge.commands.cost.calibration import DriftProbe
from tfgauge.commands.cost.device_files import Device
from tfgauge.core import description, lifetimes, timing
from tfgauge.core.request import ParsedRequest
from tfgauge.core.result_keys import CostResult, GraphCost, PeakMemory
from tfgauge.core.results import Timing, new_result
from tfgauge.core.table import Table
from tfgauge.core.timing import ConfigProto
from tfgauge.graph.backend import SessionJob
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import grappler, op_times, safety, simulation, traces


@dataclasses.dataclass
class GraphTimes:
    """With --static, there is none of it."""

    latency: Timing | None = None  # of the rewritten graph
    original_ms: float | None = None
    allocator_peak: int | None = None  # of the device that holds the tensors
    peak_by_device: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def rewritten_ms(self) -> float | None:
        return self.latency["median"] if self.latency else None


def _graph_cost(
    job: GraphJob, table: Table, latency_ms: float | None
) -> GraphCost:
    return {
        "nodes": len(job.nodes),
        "flops": table.totals()["flops"],
        "partial": bool(table.uncounted),
        "latency_ms": latency_ms,
    }


def _caveats(job: GraphJob, device: Device | None) -> list[str]:
    found = []
    if job.uses_xla:
        found.append("The model asks for XLA; this is its graph without it.")
    if device and machine.is_gpu(device["machine"]["device"]):
        found.append(
            "The estimator is made for CPUs. Its accuracy on a GPU is unknown."
        )
    return found


@dataclasses.dataclass
class CostSettings:
    """As the flags of the same names."""

    static: bool
    rewriter_config: str
    memory_report: bool
    warmup: int | None
    steps: int | None
    # Of the calibration.
    estimator: str
    device: str | None
    save_device: str | None
    recalibrate: bool


def _calibration_config(asked: ParsedRequest) -> ConfigProto:
    config = common.session_config(asked, rewrite=False)
    config.operation_timeout_in_ms = 0
    return config


def find_device(
    asked: ParsedRequest, settings: CostSettings, notes: list[str]
) -> Device | None:
    """The calibration to predict with; None for Grappler's estimator."""
    device = None
    if settings.device:
        device = calibration.from_file(settings.device, notes)
    is_calibrated = settings.estimator == "calibrated"
    is_to_keep = bool(settings.save_device or settings.recalibrate)
    if is_to_keep or (is_calibrated and not device):
        own = calibration.this_machine(
            _calibration_config(asked), settings.recalibrate, is_to_keep, notes
        )
        if settings.save_device:
            device_files.save(own, settings.save_device)
        device = device or own
    if device is None or not is_calibrated:
        return None
    return device_files.with_a_sane_call(device)


def is_for_a_cpu(settings: CostSettings, cpu_only: bool) -> bool:
    """A graph is rewritten and measured on the kind of device that it is
    predicted for."""
    if not settings.device:
        return cpu_only
    about = device_files.load(settings.device)["machine"]
    if not machine.is_gpu(about["device"]):
        return True
    if not settings.static and not machine.is_gpu(
        machine.chosen_device(cpu_only)
    ):
        raise UserError(
            f"{settings.device} is of a GPU, and this run would be on the CPU. "
            "Pass --static to predict without measuring."
        )
    return cpu_only


def _count_and_rewrite(
    original: SessionJob, settings: CostSettings
) -> tuple[Table, SessionJob]:
    """A large graph that will not run is counted while Grappler works on it.
    Any other is counted first, which gives the clearer error if it is broken.
    """
    static = settings.static
    config_text = settings.rewriter_config
    if not static or len(original.nodes) <= grappler.LARGE_GRAPH:
        return original.count(static), original.as_it_runs(config_text)

    if not config_text:
        config_text = grappler.ONE_ROUND
        original.warnings.append(grappler.ONE_ROUND_WARNING)
    with ThreadPoolExecutor(1) as pool:
        rewriting = pool.submit(original.as_it_runs, config_text)
        return original.count(static), rewriting.result()


def _measure(
    original: SessionJob,
    job: SessionJob,
    table: Table,
    settings: CostSettings,
    probe: DriftProbe | None,
) -> GraphTimes:
    """Time both graphs, and charge the times of its ops to the table."""
    warmup = settings.warmup
    steps = settings.steps
    between = probe.sample_now_and_then if probe else lambda: None
    with (
        job.start(rewrite=False) as runner,
        original.start(rewrite=False) as other,
    ):
        (latency,) = timing.latencies([runner], warmup, steps, between)
        runs = [traced.run_meta for traced in runner.trace_several(steps)]
        timing.repeat(other.run, warmup, usual=2)
        samples_ms = timing.in_turns(
            [other, runner], steps, usual=15, seconds=timing.PATIENCE_SECONDS
        )
    op_times.charge(table, job, runs)
    fullest = max(runs, key=lambda run: traces.allocator_peak(run, job.device))
    return GraphTimes(
        latency,
        original_ms=timing.median_ratio(*samples_ms) * latency["median"],
        allocator_peak=traces.allocator_peak(fullest, job.device),
        peak_by_device=traces.allocator_peaks(fullest),
    )


class GraphAnalysis:
    """Each step is taken when it is first needed. So a question about memory
    need not wait for the calibration, which only result() asks for."""

    def __init__(self, original: SessionJob, settings: CostSettings) -> None:
        if not settings.static and not original.asked.allow_side_effects:
            safety.check(original.nodes.values(), original.model.graph)
        self._settings = settings
        self._original = original
        self._original_table, self.job = _count_and_rewrite(original, settings)
        self._table = self.job.count_as_it_runs(settings.static)

    @functools.cached_property
    def _probe(self) -> DriftProbe | None:
        """If the prediction is from this machine's calibration."""
        if self._settings.device or self._settings.estimator != "calibrated":
            return None
        return DriftProbe(_calibration_config(self._original.asked))

    @functools.cached_property
    def _measured(self) -> GraphTimes:
        if self._settings.static:
            return GraphTimes()
        return _measure(
            self._original, self.job, self._table, self._settings, self._probe
        )

    @functools.cached_property
    def peak(self) -> PeakMemory:
        allocated = self._measured.allocator_peak or 0
        simulated = simulation.buffers(self.job, self._table).peak()
        return lifetimes.raised_to(allocated, simulated)

    def _add_peak(self, result: CostResult) -> None:
        allocated = self._measured.allocator_peak
        result.update(self.peak)
        result["allocator_peak_bytes"] = allocated
        notes = [simulation.backlog_warning(self.job, self._table, self.peak)]
        if allocated is not None:
            result["allocator_peak_by_device"] = self._measured.peak_by_device
            notes.append(simulation.disagreement(self.peak, allocated))
        result["warnings"] += filter(None, notes)
        result["warnings"] += lifetimes.warnings_about(self.peak)

    def result(self) -> CostResult:
        job = self.job
        settings = self._settings
        notes: list[str] = []
        device = find_device(self._original.asked, settings, notes)
        measured = self._measured
        drift = None
        if device and self._probe:
            drift = calibration.drift_since(device, self._probe, notes)
            device = device_files.slowed_by(device, drift)
        notes += self._table.gaps_in_times + _caveats(job, device)
        if settings.device and not settings.static:
            notes.append(f"Measured here, but predicted for {settings.device}.")
        figures, why_partial = op_costs.analyse_ops(
            job, self._table, device, measured.rewritten_ms
        )
        notes += why_partial + self._original_table.warnings()
        result: CostResult = {
            **new_result(
                "cost_analysis",
                job.model.path,
                job.warnings + notes,
                job.device,
            ),
            **description.computation(job),
            **description.run_settings(job),
            **figures,
            "measured_ms": measured.rewritten_ms,
            "latency_ms": measured.latency,
            "rewrite": {
                "before": _graph_cost(
                    self._original, self._original_table, measured.original_ms
                ),
                "after": _graph_cost(job, self._table, measured.rewritten_ms),
            },
        }
        if drift:
            result["drift"] = drift
        if settings.memory_report:
            self._add_peak(result)
        return result
