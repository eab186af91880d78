"""tfprof's options: what is allowed, what each defaults to, and its presets."""

import re
from collections.abc import Mapping
from typing import Any

from absl import flags

from tfgauge.base.errors import UserError, did_you_mean

Options = dict[str, Any]
VIEWS = ("scope", "op", "graph", "code")
# Each amount's name in the options, and in tfprof's protos.
AMOUNTS = {
    "params": "parameters",
    "float_ops": "float_ops",
    "bytes": "requested_bytes",
    "peak_bytes": "peak_bytes",
    "residual_bytes": "residual_bytes",
    "output_bytes": "output_bytes",
    "micros": "exec_micros",
    "accelerator_micros": "accelerator_exec_micros",
    "cpu_micros": "cpu_exec_micros",
}
ORDERS = ("name", "occurrence", *AMOUNTS)
SELECTIONS = (*AMOUNTS, "device", "op_types", "occurrence", "input_shapes")
DEFAULTS: Options = {
    "max_depth": 10000,
    **{f"min_{name}": 0 for name in (*AMOUNTS, "occurrence")},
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
# Today's tfprof, too, takes the presets.
_PRESET = {
    k: v for k, v in DEFAULTS.items() if k not in ("viz", "device_regexes")
}
_PRESET["account_displayed_op_only"] = True
PARAMS = _PRESET | {
    "account_type_regexes": ["_trainable_variables"],
    "select": ["params"],
}
FLOAT_OPS = _PRESET | {
    "min_float_ops": 1,
    "order_by": "float_ops",
    "select": ["float_ops"],
}
TIMING = _PRESET | {
    "min_micros": 1,
    "order_by": "micros",
    "select": ["micros", "bytes"],
}


_REGEX_HELP = {
    "account_type": "Count only ops of these types.",
    "device": "Count only ops on these devices.",
    "start_name": "Start at these rows.",
    "trim_name": "Show nothing under these rows.",
    "show_name": "Show only these rows.",
    "hide_name": "Hide these rows.",
}


def one_of(what: str, value: Any, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise UserError(
            f"{what} cannot be {value!r}.{did_you_mean(str(value), allowed)} "
            f"Allowed: {', '.join(allowed)}."
        )


def _check_regex(key: str, text: Any) -> None:
    try:
        re.compile(text)
    except (re.error, TypeError) as error:
        raise UserError(
            f"{key}: {text!r} is no regular expression ({error}). Allowed: "
            "Python's syntax, matched against the whole name, as in '.*conv.*'."
        ) from None


def complete(given: Mapping[str, Any]) -> Options:
    """The options, checked, with defaults for those left out."""
    for key in given:
        one_of("An option's name", key, tuple(DEFAULTS))
    options = DEFAULTS | {k: v for k, v in given.items() if v is not None}
    for key, value in options.items():
        if isinstance(DEFAULTS[key], list):
            if isinstance(value, str) or not hasattr(value, "__iter__"):
                value = [value]
            options[key] = list(value)
        elif type(DEFAULTS[key]) is int and not hasattr(value, "__float__"):
            raise UserError(f"{key} cannot be {value!r}. Allowed: a number.")
        for text in options[key] if key.endswith("_regexes") else ():
            _check_regex(key, text)
    one_of("order_by", options["order_by"], ORDERS)
    for selection in options["select"]:
        one_of("select", selection, SELECTIONS)
    if options["step"] not in (-1, 0):
        raise UserError("There is one run, so step can only be -1 or 0.")
    if options["viz"]:
        raise UserError(
            "viz draws nothing any more. For a picture, pass a run_meta and "
            "set output to 'timeline:outfile=FILE' (--timeline FILE)."
        )
    output = str(options["output"] or "stdout")
    if not re.fullmatch(r"stdout:?|none:?|(file|timeline):outfile=.+", output):
        raise UserError(
            f"output cannot be {output!r}. Allowed: stdout, none, "
            "file:outfile=FILE, timeline:outfile=FILE."
        )
    return options | {"output": output}


def needs_run(options: Options) -> bool:
    """Do these options ask about time or memory?"""
    asked = {*options["select"], options["order_by"]}
    asked |= {key[4:] for key, n in options.items() if key[:4] == "min_" and n}
    return bool(asked & {*AMOUNTS, "occurrence"} - {"params", "float_ops"})


def define_flags(into: flags.FlagValues) -> None:
    """A flag for each option that a command line can use."""
    on: dict[str, Any] = {"flag_values": into}
    for key in DEFAULTS:
        if key.startswith("min_"):
            flags.DEFINE_integer(
                key, None, f"Hide rows with less {key[4:]}.", 0, **on
            )
    for key, text in _REGEX_HELP.items():
        flags.DEFINE_multi_string(f"{key}_regexes", None, text, **on)
    flags.DEFINE_integer("max_depth", None, "Hide deeper rows.", 0, **on)
    flags.DEFINE_string("order_by", None, f"One of {', '.join(ORDERS)}.", **on)
    flags.DEFINE_list(
        "select", None, f"Columns: {', '.join(SELECTIONS)}.", **on
    )
    flags.DEFINE_bool(
        "account_displayed_op_only",
        None,
        "Leave hidden rows out of the totals.",
        **on,
    )
    flags.DEFINE_bool("viz", None, "Gone; see --timeline.", **on)
    flags.DEFINE_string(
        "dump_to_file", None, "Write the views to this file.", **on
    )


def from_flags(given: flags.FlagValues) -> Options:
    """The options that were set. Commas separate regexes, except in {1,3}."""
    keys = DEFAULTS.keys() - {"output", "step", "dump_to_file"}
    options: Options = {
        key: given[key].value for key in keys if given[key].present
    }
    for key in (f"{name}_regexes" for name in _REGEX_HELP):
        if key in options:
            parts = (
                re.split(r",(?![^{\[]*[}\]])", text) for text in options[key]
            )
            options[key] = [regex for part in parts for regex in part]
    return options
