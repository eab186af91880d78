"""What every result has, how complete it is, and its JSON file."""

from __future__ import annotations

import contextlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, cast

from tfgauge import __version__
from tfgauge.base import console, files, machine, outputs
from tfgauge.base.errors import UserError, how_many
from tfgauge.base.machine import CPU, Machine
from tfgauge.base.statistics import Summary
from tfgauge.base.tensor_types import Shape

if TYPE_CHECKING:
    from typing_extensions import NotRequired

# The keys that the results of several tools share. docs/json.md has them all.
#
# Keys may be added, but none may change its meaning: people keep their results.

FORMAT_VERSION = 1


class Result(TypedDict):
    """What every result holds."""

    tool: str
    format_version: int
    tfgauge_version: str
    model: str
    machine: Machine
    warnings: list[str]


class StandInEntry(TypedDict):
    """A layer whose work is not seen. Any time or memory figure is partial."""

    name: str
    type: str
    reason: str
    assumption: str  # about its output
    shape_is_guessed: bool  # so later layers' counts may be too high or low


class Training(TypedDict):
    """What a training step is made of."""

    loss: str
    optimizer: str
    training_mode: bool  # of dropout and batch norm
    accumulation_steps: NotRequired[int]  # only if it is more than 1


def optimizer_name(training: Training) -> str:
    """Without the remark on where it came from."""
    return training["optimizer"].partition(" (")[0]


class Computation(TypedDict):
    """What was computed, in the result of a tool that loads a graph."""

    model_format: str
    weights: str
    inputs: dict[str, Shape]
    input_values: dict[str, str]
    outputs: list[str]
    stand_ins: NotRequired[list[StandInEntry]]
    training: NotRequired[Training]
    runtime: NotRequired[str]  # the interpreter, if one ran a TFLite model
    what_if: NotRequired[dict[str, str | int]]  # dtype_policy, lora or decode
    kv_cache_bytes: NotRequired[int]  # of a decode step, for its whole batch


class RunSettings(TypedDict):
    """In the result of a tool that runs its graph in one way only."""

    batch_size: int
    threads: list[int]  # inter-op, intra-op


def threads_in_words(result: Mapping[str, Any]) -> str:
    """Those that a result with RunSettings was timed on."""
    inter, intra = result.get("threads") or [0, 0]
    if "runtime" in result:  # an interpreter has one pool, by default of one
        return how_many(intra or 1, "thread")
    if inter and intra:
        return f"{inter} inter-op and {intra} intra-op threads"
    if inter or intra:
        pool = "inter-op" if inter else "intra-op"
        return how_many(inter or intra, f"{pool} thread")
    return "default threads"


class Timing(Summary):
    """A latency in ms, with the samples behind it."""

    samples_ms: list[float]
    probe_ms: list[float]  # the time of a fixed product, after each sample


def latency_line(latency: Timing) -> str:
    return (
        f"Latency:  {latency['median']:.3f} ms median, {latency['spread']:.3f} "
        f"ms spread, {how_many(len(latency['samples_ms']), 'run')}"
    )


def new_result(
    tool: str, model: str, warnings: Iterable[str], device: str = CPU
) -> Result:
    return {
        "tool": tool,
        "format_version": FORMAT_VERSION,
        "tfgauge_version": __version__,
        "model": model,
        "machine": machine.describe(device),
        "warnings": list(dict.fromkeys(warnings)),
    }


# Which figures of a result are complete. Any other is only a lower bound.
#
# The text, --strict, the Python result, the tables, the gate and the page all
# read it from here.


class Completeness(NamedTuple):
    macs: bool  # and FLOPs
    params: bool
    time: bool  # as measured
    prediction: bool
    memory: bool
    # A stand-in's shape was guessed, so the counts may be too high as well.
    rests_on_a_guess: bool

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Completeness:
        """Of any tool's result. A figure that it lacks is complete."""
        stand_ins = result.get("stand_ins", [])
        return cls(
            macs=not result.get("uncounted"),
            params=not result.get("params_partial"),
            time=not stand_ins,
            prediction=not result.get("partial"),
            memory=not result.get("unsized") and not stand_ins,
            rests_on_a_guess=any(
                layer["shape_is_guessed"] for layer in stand_ins
            ),
        )

    @property
    def counts(self) -> bool:
        return self.macs and self.params

    @property
    def work(self) -> bool:
        """All but the params."""
        return self.macs and self.time and self.prediction and self.memory


# Write a result as JSON, and read a stored one back.

# The tools whose results can be read back, and a key that each must have.
_ESSENTIAL_KEYS = {
    "model_prof": "totals",
    "checkpoint_sizes": "tensors",
    "cost_analysis": "predicted_ms",
    "thread_bench": "results",
}
# The key that marks a result of several things, and what to do about that.
_OF_SEVERAL = {
    "model_prof": (
        "results",
        "is a table of several models or sizes. Make a result of one with "
        "--json.",
    ),
    "checkpoint_sizes": (
        "checkpoints",
        "is of a whole folder. Make a result of one checkpoint, without --all.",
    ),
}
_LONG_LIST = 1000  # items


def _without_non_finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_non_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def _long_list(items: list[object]) -> Iterator[str]:
    """With an item a line, which takes far less time and memory to write."""
    encode = json.JSONEncoder(allow_nan=False).encode
    for start in range(0, len(items), _LONG_LIST):
        lines = []
        for item in items[start : start + _LONG_LIST]:
            try:
                lines.append(encode(item))
            except ValueError:
                lines.append(encode(_without_non_finite(item)))
        opening = "[" if start == 0 else ","
        yield opening + "\n  " + ",\n  ".join(lines)
    yield "\n ]"


def _pieces(content: Mapping[str, object]) -> Iterator[str]:
    yield "{"
    for place, (key, value) in enumerate(content.items()):
        comma = "," if place > 0 else ""
        yield f"{comma}\n {json.dumps(key)}: "
        if isinstance(value, list) and len(value) > _LONG_LIST:
            yield from _long_list(value)
        else:
            text = json.dumps(_without_non_finite(value), indent=1)
            yield text.replace("\n", "\n ")
    yield "\n}\n"


def dumps(content: Mapping[str, object]) -> str:
    """Strict JSON: NaN and infinity become null."""
    return "".join(_pieces(content))


def emit(result: Result, report: str, json_path: str | None) -> None:
    """Warnings to stderr, JSON where it was asked for, the report to stdout."""
    if json_path and json_path != "-":
        outputs.write(json_path, outputs.RESULT, _pieces(result))
    for warning in result["warnings"]:
        console.warn(warning)
    if json_path == "-":
        for piece in _pieces(result):
            console.write(piece)
    else:
        console.say(report)


def _parse_number(text: str) -> float:
    """Some editors write 16 as 16.0, which is still a count."""
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a number")
    return int(number) if number.is_integer() else number


def read_json(path: str) -> object:
    """Strict JSON, also as an editor or PowerShell saves it."""
    text = files.decode(files.read(path))
    try:
        return json.loads(
            text, parse_float=_parse_number, parse_constant=_parse_number
        )
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None


def check_version(path: str, version: object) -> None:
    """Refuse a format_version that this release can't read."""
    if (
        not isinstance(version, int | float)
        or isinstance(version, bool)
        or version < 1
    ):
        raise UserError(f"{path} has no valid format_version.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format_version {version}, but this tfgauge reads "
            f"up to {FORMAT_VERSION}. Upgrade tfgauge."
        )


def _time_by_bound(ops: list[dict[str, Any]]) -> dict[str, float]:
    times: dict[str, float] = defaultdict(float)
    for op in ops:
        if op["flops"] or op["bytes"]:
            times[op["bound"]] += op["time_us"] or op["predicted_us"]
    whole = sum(times.values())
    return {bound: time / whole for bound, time in times.items() if whole}


def bring_up_to_date(stored: dict[str, Any]) -> None:
    """Add the keys that the release which wrote it did not have yet."""
    stored["machine"].setdefault("device", machine.CPU)
    if stored["tool"] == "model_prof":
        stored.setdefault("untimed", [])
        for each in stored.get("results", []):
            bring_up_to_date(each)
    elif stored["tool"] == "cost_analysis" and "ops" in stored:
        stored.setdefault("slow_dtypes", {})
        if "time_by_bound" not in stored:
            stored["time_by_bound"] = _time_by_bound(stored["ops"])
    elif stored["tool"] == "thread_bench":
        stored.setdefault("busy", False)
        for row in filter(None, [*stored["results"], stored.get("best")]):
            row.setdefault("undecided", False)
    if search := stored.get("batch_search"):
        search.setdefault("is_upper_bound", False)
        trains = "training" in stored
        search.setdefault("purpose", "training" if trains else "inference")


def load_result(path: str, may_be_several: bool = False) -> Result:
    """A stored result. Read its contents inside `with reading(path)`. That of a
    table or a whole folder is refused, unless it `may_be_several`."""
    stored = read_json(path)
    if isinstance(stored, dict) and stored.get("tool") == "compare_runs":
        raise UserError(
            f"{path} is a comparison. Pass the results of the two models."
        )
    if (
        not isinstance(stored, dict)
        or str(stored.get("tool")) not in _ESSENTIAL_KEYS
    ):
        raise UserError(
            f"{path} is not a tfgauge result. Make one with --json in "
            f"{', '.join(_ESSENTIAL_KEYS)}."
        )
    check_version(path, stored.get("format_version"))
    essential = _ESSENTIAL_KEYS[stored["tool"]]
    if stored["tool"] in _OF_SEVERAL:
        key_of_several, advice = _OF_SEVERAL[stored["tool"]]
        if key_of_several in stored:
            if not may_be_several:
                raise UserError(f"{path} {advice}")
            essential = key_of_several
    for key in "model", "machine", "warnings", essential:
        if key not in stored:
            raise UserError(f"{path} is incomplete: it has no '{key}'.")
    with reading(path):
        bring_up_to_date(stored)
    return cast(Result, stored)


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Report a fault in a stored result's contents as bad input."""
    try:
        yield
    except UserError:
        raise
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
    ) as error:
        raise UserError(
            f"{what} is not as tfgauge wrote it ({error!r})."
        ) from None
