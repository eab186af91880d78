"""Results as JSON: what every one holds, writing it, and reading it back."""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from tfgauge import __version__
from tfgauge.base import console, files, machine
from tfgauge.base.errors import UserError

FORMAT_VERSION = 1
Result = dict[str, Any]
# A key that each tool's results cannot be without.
TOOLS = {
    "model_prof": "totals",
    "checkpoint_sizes": "tensors",
    "cost_analysis": "predicted_ms",
    "thread_bench": "results",
}


def new(tool: str, model: str, warnings: Iterable[str]) -> Result:
    return {
        "tool": tool,
        "format_version": FORMAT_VERSION,
        "tfgauge_version": __version__,
        "model": model,
        "machine": machine.describe(),
        "warnings": list(dict.fromkeys(warnings)),
    }


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    bad = isinstance(value, float) and not math.isfinite(value)
    return None if bad else value


def dumps(result: Result) -> str:
    """Strict JSON: NaN and infinity become null."""
    return json.dumps(_finite(result), indent=1, allow_nan=False) + "\n"


def emit(result: Result, report: str, json_path: str | None) -> None:
    """Warnings to stderr, JSON where it was asked for, the report to stdout."""
    if json_path and json_path != "-":
        files.write(json_path, dumps(result))
    for warning in result["warnings"]:
        console.warn(warning)
    if json_path == "-":
        print(dumps(result), end="")
    else:
        console.say(report)


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number")
    return int(number) if number.is_integer() else number  # 16.0 is 16


def read_json(path: str) -> Any:
    """Strict JSON, also as an editor or PowerShell saves it."""
    text = files.decode(files.read(path))
    try:
        return json.loads(text, parse_float=_number, parse_constant=_number)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None


def check_version(path: str, stored: Result) -> None:
    version = stored.get("format_version")
    if type(version) not in (int, float) or not version or version < 1:
        raise UserError(f"{path} has no valid format_version.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format_version {version}, but this tfgauge reads "
            f"up to {FORMAT_VERSION}. Upgrade tfgauge."
        )


def load(path: str) -> Result:
    """A stored result of one of the four tools."""
    result = read_json(path)
    if not isinstance(result, dict) or str(result.get("tool")) not in TOOLS:
        raise UserError(
            f"{path} is not a tfgauge result. Make one with --json in "
            f"{', '.join(TOOLS)}."
        )
    check_version(path, result)
    for key in "model", "machine", "warnings", TOOLS[result["tool"]]:
        if key not in result:
            raise UserError(f"{path} is incomplete: it has no '{key}'.")
    return result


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


def setting_label(row: Result) -> str:
    """A thread_bench row's setting, in words."""
    words = [
        f"inter {row['inter_op_threads']}, intra {row['intra_op_threads']}"
    ]
    words += [f"batch {row['batch_size']}"] * (
        row["batch_size"] not in (None, 1)
    )
    words += [f"{row.get('clients')} clients"] * (row.get("clients", 1) > 1)
    words += ["XLA"] * row.get("xla", False)
    return ", ".join(
        [*words, *(f"{k}={v}" for k, v in row.get("env", {}).items())]
    )
