"""tfprof's options: what is allowed, what each defaults to, and its presets."""

import copy
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import cast

from tfgauge.base.errors import UserError, did_you_mean

GivenOptions = Mapping[str, object]  # a dictionary, as tfprof takes it

VIEWS = ("scope", "op", "graph", "code")
ONE_OP_A_ROW = ("scope", "graph")  # in the other views, a row is a group
TIMES = ("micros", "accelerator_micros", "cpu_micros")
SIZES = ("bytes", "peak_bytes", "residual_bytes", "output_bytes")
AMOUNTS = ("params", "float_ops", *SIZES, *TIMES)
MEASURES = (*AMOUNTS, "occurrence")  # each has a min_ option
ORDERS = ("name", "occurrence", *AMOUNTS)
SELECTIONS = (*AMOUNTS, "device", "op_types", "occurrence", "input_shapes")

DEFAULTS: dict[str, object] = {
    "max_depth": 10000,
    **{f"min_{measure}": 0 for measure in MEASURES},
    "order_by": "name",
    "account_type_regexes": [".*"],
    "device_regexes": [".*"],
    "start_name_regexes": [".*"],
    "trim_name_regexes": [],
    "show_name_regexes": [".*"],
    "hide_name_regexes": [],
    "account_displayed_op_only": False,
    "select": ["params", "float_ops"],
    "step": -1,
    "output": "stdout",
    "dump_to_file": "",
    "viz": False,
}


def _preset(**options: object) -> dict[str, object]:
    """Without the keys that TensorFlow's own tfprof would refuse."""
    preset = copy.deepcopy(DEFAULTS)
    del preset["viz"]
    del preset["device_regexes"]
    preset["account_displayed_op_only"] = True
    return preset | options


PARAMS = _preset(
    account_type_regexes=["_trainable_variables"], select=["params"]
)
FLOAT_OPS = _preset(min_float_ops=1, order_by="float_ops", select=["float_ops"])
TIMING = _preset(min_micros=1, order_by="micros", select=["micros", "bytes"])
# In place of PARAMS for a frozen graph, in which nothing is trainable.
FROZEN_PARAMS = _preset(min_params=1, select=["params"])


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of one view, checked, and with none left out."""

    max_depth: float
    minimums: dict[str, float]  # by measure; only those that are not 0
    order_by: str
    account_type_regexes: list[str]
    device_regexes: list[str]
    start_name_regexes: list[str]
    trim_name_regexes: list[str]
    show_name_regexes: list[str]
    hide_name_regexes: list[str]
    account_displayed_op_only: bool
    select: list[str]
    output: str  # stdout, none, file or timeline
    output_path: str  # for the last two
    dump_to_file: str

    @property
    def needs_run(self) -> bool:
        """Do they ask about time, memory or how often ops ran?"""
        asked = {*self.select, self.order_by, *self.minimums}
        return not asked.isdisjoint([*TIMES, *SIZES, "occurrence"])


def one_of(what: str, value: object, allowed: tuple[str, ...]) -> str:
    if value not in allowed:
        raise UserError(
            f"{what} cannot be {value!r}.{did_you_mean(str(value), allowed)} "
            f"Allowed: {', '.join(allowed)}."
        )
    return str(value)


def _number(given: GivenOptions, key: str) -> float:
    value = given[key]
    if not hasattr(value, "__float__"):
        raise UserError(f"{key} cannot be {value!r}. Allowed: a number.")
    return float(value)


def _as_list(value: object) -> list[object]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]


def _regexes(given: GivenOptions, key: str) -> list[str]:
    regexes = cast(list[str], _as_list(given[key]))
    for regex in regexes:
        try:
            re.compile(regex)
        except (re.error, TypeError) as error:
            raise UserError(
                f"{key}: {regex!r} is no regular expression ({error}). "
                "Allowed: Python's syntax, matched against the whole name, as "
                "in '.*conv.*'."
            ) from None
    return regexes


def _refuse_what_is_gone(given: GivenOptions) -> None:
    if _number(given, "step") not in (-1, 0):
        raise UserError("There is one run, so step can only be -1 or 0.")
    if given["viz"]:
        raise UserError(
            "viz draws nothing any more. For a picture, pass a run_meta and "
            "set output to 'timeline:outfile=FILE' (--timeline FILE)."
        )


def _parse_output(text: str) -> tuple[str, str]:
    """'file:outfile=F' as ('file', 'F'), and 'none' as ('none', '')."""
    if not re.fullmatch(r"stdout:?|none:?|(file|timeline):outfile=.+", text):
        raise UserError(
            f"output cannot be {text!r}. Allowed: stdout, none, "
            "file:outfile=FILE, timeline:outfile=FILE."
        )
    kind, _, rest = text.partition(":")
    return kind, rest.removeprefix("outfile=")


def check(options: GivenOptions) -> Options:
    """The options, with defaults for those that are left out or None."""
    given = dict(DEFAULTS)
    for key, value in options.items():
        one_of("An option's name", key, tuple(DEFAULTS))
        if value is not None:
            given[key] = value
    _refuse_what_is_gone(given)
    minimums = {name: _number(given, f"min_{name}") for name in MEASURES}
    output, output_path = _parse_output(str(given["output"] or "stdout"))
    return Options(
        max_depth=_number(given, "max_depth"),
        minimums={name: least for name, least in minimums.items() if least},
        order_by=one_of("order_by", given["order_by"], ORDERS),
        account_type_regexes=_regexes(given, "account_type_regexes"),
        device_regexes=_regexes(given, "device_regexes"),
        start_name_regexes=_regexes(given, "start_name_regexes"),
        trim_name_regexes=_regexes(given, "trim_name_regexes"),
        show_name_regexes=_regexes(given, "show_name_regexes"),
        hide_name_regexes=_regexes(given, "hide_name_regexes"),
        account_displayed_op_only=bool(given["account_displayed_op_only"]),
        select=[
            one_of("select", column, SELECTIONS)
            for column in _as_list(given["select"])
        ],
        output=output,
        output_path=output_path,
        dump_to_file=str(given["dump_to_file"] or ""),
    )
