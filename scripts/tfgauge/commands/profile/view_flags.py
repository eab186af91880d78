"""tfprof's options as flags, and the views that they ask for."""

import re
from typing import NamedTuple

from absl import flags

from tfgauge.base import outputs
from tfgauge.commands.profile import view_options, view_output, views
from tfgauge.commands.profile.view_options import Options
from tfgauge.core.backend import VIEW_OF_A_RUN, Backend
from tfgauge.core.table import Table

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


class AskedView(NamedTuple):
    kind: str
    options: Options


def asked_views(given: flags.FlagValues) -> list[AskedView]:
    """The option flags apply to --cmd's view, or else to each --print view."""
    options = read_options(given)
    presets = []
    if given.print_flops:
        presets.append(("op", view_options.FLOAT_OPS))
    if given.print_params:
        presets.append(("scope", view_options.PARAMS))
    if given.print_timing:
        presets.append(("scope", view_options.TIMING))

    if given.cmd:
        chosen = [*presets, (given.cmd, options)]
    elif presets:
        chosen = [(kind, preset | options) for kind, preset in presets]
    elif options or given.dump_to_file:
        chosen = [("scope", options)]
    else:
        chosen = []
    return [AskedView(kind, view_options.check(each)) for kind, each in chosen]


def possible_for(
    model: Backend, asked: list[AskedView], prints_timing: bool
) -> list[AskedView]:
    """Where there is no trace to view, --print-timing still gives a latency."""
    if VIEW_OF_A_RUN not in model.cannot_honour:
        return asked
    without_run = [view for view in asked if not view.options.needs_run]
    if len(asked) - len(without_run) > (1 if prints_timing else 0):
        model.refuse([VIEW_OF_A_RUN])
    return without_run


def texts(table: Table, asked: list[AskedView]) -> list[str]:
    is_frozen = not table.totals()["trainable_params"]
    found = []
    for kind, options in asked:
        if is_frozen and options == view_options.check(view_options.PARAMS):
            options = view_options.check(view_options.FROZEN_PARAMS)
        root = views.build(table, kind, options)
        found.append(view_output.as_text(table, root, kind, options))
    return found
