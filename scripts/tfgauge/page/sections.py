"""What the page needs of each kind of result. page.js draws these."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, cast

from tfgauge.base import devices, machine
from tfgauge.base.units import show_count, show_size
from tfgauge.results.common_keys import Computation, Result
from tfgauge.results.cost_keys import CostResult, LiteCostResult, Roofline
from tfgauge.results.profile_keys import ProfileResult
from tfgauge.results.sizes_keys import SizesResult, TensorRow
from tfgauge.results.threads_keys import (
    SettingRow,
    ThreadsResult,
    conditions_label,
    setting_label,
)

Item = dict[str, object]  # a row with only the keys that are drawn


class Section(TypedDict):
    tool: str
    model: str
    facts: list[str]  # under its heading
    warnings: list[str]
    figures: dict[str, str]  # for the page's headline


class ProfileSection(Section):
    ops: list[Item]
    layers: list[Item]


class SizesSection(Section):
    tensors: list[Item]
    roles: dict[str, int]
    checked: bool


class CostSection(Section):
    ops: list[Item]
    measured: bool
    roofline: Roofline | None
    memory: list[tuple[str, int]]  # each step's op and bytes
    weights: int


class SettingItem(TypedDict):
    inter: int
    intra: int
    label: str
    group: str  # settings that differ only in threads share a heat map
    median_ms: float | None
    p99_ms: float | None
    throughput: float | None
    tie: bool | None
    error: str | None
    best: bool


class ThreadsSection(Section):
    rows: list[SettingItem]


def _pick(rows: Sequence[Mapping[str, object]], keys: list[str]) -> list[Item]:
    """Only these keys, and none that is 0 or empty: that keeps a page small."""
    return [{key: row[key] for key in keys if row.get(key)} for row in rows]


def _at_least(figure: str, is_partial: bool) -> str:
    return f"at least {figure}" if is_partial else figure


def _time(millis: float, result: Computation) -> str:
    return _at_least(f"{millis:.2f} ms", bool(result.get("stand_ins")))


def _section(result: Result, figures: dict[str, str]) -> Section:
    inputs = cast(Computation, result).get("inputs", {})
    facts = [f"{name} {shape}" for name, shape in inputs.items()][:4]
    if training := cast(Computation, result).get("training"):
        facts.append(f"one training step, with {training['optimizer']}")
    about = result["machine"]
    facts.append(f"{about.get('cpu')}, {about.get('cores')} cores")
    if runtime := cast(Computation, result).get("runtime"):
        facts.append(f"run in {runtime}")
    if machine.device_of(about) != devices.CPU:
        facts.append(f"on the {machine.device_of(about)}")
    return {
        "tool": result["tool"],
        "model": str(result["model"]),
        "facts": facts,
        "warnings": [str(warning) for warning in result["warnings"]],
        "figures": figures,
    }


def _profile_section(result: ProfileResult) -> ProfileSection:
    totals = result["totals"]
    is_partial = bool(result.get("uncounted"))
    of_what = " of a training step" if "training" in result else ""
    figures = {
        f"MACs{of_what}": _at_least(show_count(totals["macs"]), is_partial),
        f"FLOPs{of_what}": _at_least(show_count(totals["flops"]), is_partial),
        "Params": _at_least(
            show_count(totals["params"]), bool(result.get("params_partial"))
        ),
    }
    if "nonzero_macs" in totals:
        nonzero_macs = show_count(totals["nonzero_macs"])
        figures["Non-zero MACs"] = _at_least(nonzero_macs, is_partial)
        figures["Non-zero params"] = show_count(totals["nonzero_params"])
    if latency := result.get("latency_ms"):
        figures[f"Latency{of_what}"] = _time(latency["median"], result)
    keys = ["name", "macs", "flops", "params", "output_bytes", "time_us"]
    return {
        **_section(result, figures),
        "ops": _pick(result["ops"], [*keys, "layer", "type"]),
        "layers": _pick(result.get("layers") or result["ops"], keys),
    }


def _fault_of(row: TensorRow) -> str | None:
    if damage := row.get("damage"):
        return damage
    stats = row.get("stats")
    if stats and (stats.get("nan") or stats.get("inf")):
        return f"{stats['nan']} NaN, {stats['inf']} Inf"
    return None


def _sizes_section(result: SizesResult) -> SizesSection:
    by_role = result["bytes_by_role"]
    rows = [{**row, "broken": _fault_of(row)} for row in result["tensors"]]
    figures = {
        "Checkpoint": show_size(sum(by_role.values())),
        "For inference": show_size(by_role.get("weights", 0)),
    }
    if broken := [row for row in rows if row["broken"]]:
        figures["Broken tensors"] = str(len(broken))
    return {
        **_section(result, figures),
        "tensors": _pick(rows, ["name", "variable", "role", "bytes", "broken"]),
        "roles": by_role,
        "checked": any("stats" in row for row in rows),
    }


def _cost_section(result: CostResult) -> CostSection:
    figures = {}
    if result["predicted_ms"] is not None:  # as it is for a TFLite model
        predicted = f"{result['predicted_ms']:.2f} ms"
        figures["Predicted"] = _at_least(predicted, bool(result.get("partial")))
    if result["measured_ms"] is not None:
        figures["Measured"] = _time(result["measured_ms"], result)
    if "peak_bytes" in result:
        peak = show_size(result["peak_bytes"])
        is_partial = bool(result.get("unsized") or result.get("stand_ins"))
        figures["Peak memory"] = _at_least(peak, is_partial)
        if "arena_bytes" in result:
            arena = show_size(cast(LiteCostResult, result)["arena_bytes"])
            figures["Arena, weights apart"] = _at_least(arena, is_partial)
    if "max_batch_size" in result:
        is_bound = result.get("batch_search", {}).get("is_upper_bound")
        at_most = "at most " if is_bound else ""
        purpose = result.get("batch_search", {}).get("purpose")
        title = f"Largest batch for {purpose}" if purpose else "Largest batch"
        figures[title] = f"{at_most}{result['max_batch_size']:,}"
    working = [
        op for op in result.get("ops", []) if op["flops"] and op["bytes"]
    ]
    keys = [
        "name",
        "type",
        "flops",
        "bytes",
        "time_us",
        "predicted_us",
        "bound",
    ]
    steps = result.get("memory_timeline", [])
    by_kind = result.get("peak_by_kind", {})
    return {
        **_section(result, figures),
        "ops": _pick(working, keys),
        "measured": result["measured_ms"] is not None,
        "roofline": result.get("roofline"),
        "memory": [(step["op"], step["bytes"]) for step in steps],
        "weights": by_kind.get("weights", 0)
        + by_kind.get("optimizer_state", 0),
    }


def _setting_item(row: SettingRow, best: SettingRow | None) -> SettingItem:
    return {
        "inter": row["inter_op_threads"],
        "intra": row["intra_op_threads"],
        "label": setting_label(row),
        "group": conditions_label(row),
        "median_ms": row.get("median_ms"),
        "p99_ms": row.get("p99_ms"),
        "throughput": row.get("throughput"),
        "tie": row.get("tie"),
        "error": row.get("error"),
        "best": row == best,
    }


def _threads_section(result: ThreadsResult) -> ThreadsSection:
    best = result["best"]
    figures = {}
    if best:
        inter = best["inter_op_threads"]
        intra = best["intra_op_threads"]
        figures["Best threads"] = f"inter {inter}, intra {intra}"
        if "runtime" in result:  # an interpreter has only the one pool
            figures["Best threads"] = str(intra)
        figures["Throughput"] = f"{best['throughput']:,.1f} /s"
        if result.get("stand_ins"):
            figures["Throughput"] = f"at most {figures['Throughput']}"
    return {
        **_section(result, figures),
        "rows": [_setting_item(row, best) for row in result["results"]],
    }


def section_of(result: Result) -> Section:
    if result["tool"] == "model_prof":
        return _profile_section(cast(ProfileResult, result))
    if result["tool"] == "checkpoint_sizes":
        return _sizes_section(cast(SizesResult, result))
    if result["tool"] == "cost_analysis":
        return _cost_section(cast(CostResult, result))
    return _threads_section(cast(ThreadsResult, result))
