"""tfprof's options as flags."""

import re

from absl import flags

from tfgauge.base import outputs
from tfgauge.tfprof import view_options

_REGEX_FLAGS = {
    "account_type_regexes": "Count only ops of these types.",
    "device_regexes": "Count only ops on these devices.",
    "start_name_regexes": "Start at these rows.",
    "trim_name_regexes": "Show nothing under these rows.",
    "show_name_regexes": "Show only these rows.",
    "hide_name_regexes": "Hide these rows.",
}
# Commas separate regexes, except inside braces or brackets, as in {1,3}.
_SEPARATOR = re.compile(r",(?![^{\[]*[}\]])")
# These say where the views go, and do not shape them.
_OUTPUT_OPTIONS = ("output", "step", "dump_to_file")


def define(into: flags.FlagValues) -> None:
    flags.DEFINE_enum(
        "cmd",
        None,
        view_options.VIEWS,
        "The view that the flags below shape.",
        flag_values=into,
    )
    for measure in view_options.MEASURES:
        flags.DEFINE_integer(
            f"min_{measure}",
            None,
            f"Hide rows with less {measure}.",
            lower_bound=0,
            flag_values=into,
        )
    for name, text in _REGEX_FLAGS.items():
        flags.DEFINE_multi_string(name, None, text, flag_values=into)
    flags.DEFINE_integer(
        "max_depth", None, "Hide deeper rows.", lower_bound=0, flag_values=into
    )
    flags.DEFINE_string(
        "order_by",
        None,
        f"One of {', '.join(view_options.ORDERS)}.",
        flag_values=into,
    )
    flags.DEFINE_list(
        "select",
        None,
        f"Columns: {', '.join(view_options.SELECTIONS)}.",
        flag_values=into,
    )
    flags.DEFINE_bool(
        "account_displayed_op_only",
        None,
        "Leave hidden rows out of the totals.",
        flag_values=into,
    )
    flags.DEFINE_bool("viz", None, "Gone; see --timeline.", flag_values=into)
    outputs.define(
        into, "dump_to_file", outputs.VIEWS, "Write the views to this file."
    )


def read_options(given: flags.FlagValues) -> dict[str, object]:
    """The options that were set on the command line."""
    options: dict[str, object] = {}
    for key in view_options.DEFAULTS:
        if key in _OUTPUT_OPTIONS or not given[key].present:
            continue
        if key in _REGEX_FLAGS:
            texts = getattr(given, key)
            options[key] = [r for text in texts for r in _SEPARATOR.split(text)]
        else:
            options[key] = given[key].value
    return options
