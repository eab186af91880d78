"""The flags that choose what a script prints, the same in each that has them.

Those that describe a model are in graph/model_flags.py.
"""

from absl import flags

from tfgauge.base import outputs


def define_format(into: flags.FlagValues, formats: list[str]) -> None:
    flags.DEFINE_enum(
        "format", "text", formats, "The report's format.", flag_values=into
    )


def define_json(
    into: flags.FlagValues, kind: outputs.Kind = outputs.RESULT
) -> None:
    outputs.define(
        into,
        "json",
        kind,
        "Write the result as JSON too; - prints it in place of the text.",
    )


def define_tf_logs(into: flags.FlagValues) -> None:
    flags.DEFINE_bool(
        "tf_logs", False, "Show TensorFlow's own log.", flag_values=into
    )
