#!/usr/bin/env python3
"""What changed between two models or results, and whether it is over budget.

Usage: compare_runs.py OLD NEW [flags]

OLD and NEW are two models, which are counted, run on the same inputs, and
timed in turns. Or they are two files from --json in model_prof,
checkpoint_sizes, cost_analysis or thread_bench, whose timings are too noisy for
a tight latency budget.

The exit status is 1 if a budget is broken or cannot be applied, as when a count
is partial or two timings are of different machines. A latency that is
"inconclusive" exits with 0, unless you pass --strict.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  compare_runs.py old.keras new.keras --max_increase latency=5% --strict
  compare_runs.py model.keras int8.tflite --samples x.npy --max_error 0.05
  compare_runs.py main.json branch.json
  compare_runs.py main.json branch.json --format markdown \\
      --max_increase macs=5% params=0 bytes=1MiB latency=10%
"""

import sys
from collections.abc import Sequence

from absl import flags

try:
    from tfgauge.base import cli, outputs
    from tfgauge.base.errors import UserError
    from tfgauge.commands import model_flags
    from tfgauge.commands.compare import comparison, figures
    from tfgauge.commands.compare.comparison import Answers, Comparison
    from tfgauge.commands.compare.figures import figures_of
    from tfgauge.commands.compare.verdicts import METRICS, Budget, parse_budgets
    from tfgauge.core.request import Purpose
    from tfgauge.core.results import emit, load_result, reading
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

FLAGS = flags.FlagValues()
flags.DEFINE_multi_string(
    "max_increase",
    [],
    "Budgets, as in macs=5% params=0 bytes=1MiB latency=2ms. For "
    f"{', '.join(METRICS)}.",
    flag_values=FLAGS,
)
cli.define_format(FLAGS, ["text", "markdown"])
flags.DEFINE_integer(
    "top",
    10,
    "How many changed layers or tensors to list.",
    lower_bound=0,
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "strict",
    False,
    "Exit with 1 too if a budget is inconclusive.",
    flag_values=FLAGS,
)
cli.define_json(FLAGS, outputs.COMPARISON)
FLAGS_OF_RESULTS = {*FLAGS, "tf_logs"}  # the others are for two models

flags.DEFINE_bool(
    "static", False, "Count two models, and run neither.", flag_values=FLAGS
)
flags.DEFINE_float(
    "max_seconds",
    60,
    "How long to go on timing while a latency budget is undecided.",
    lower_bound=0,
    flag_values=FLAGS,
)
model_flags.define_samples(FLAGS)
flags.DEFINE_float(
    "max_error",
    None,
    "Fail if the outputs differ by more than this share of the largest.",
    lower_bound=0,
    flag_values=FLAGS,
)
model_flags.define(FLAGS)
model_flags.define_run_settings(FLAGS)
FLAGS["steps"].help = "Timed runs of each model in a round (0.6 s of them)."
FLAGS["warmup"].help = "Untimed runs of each model before a round (2)."


def compare_results(
    paths: list[str], budgets: dict[str, Budget]
) -> tuple[Comparison, str]:
    """The comparison of two stored results, and its report."""
    for name in sorted(set(FLAGS) - FLAGS_OF_RESULTS):
        if FLAGS[name].present:
            raise UserError(
                f"--{FLAGS[name].name} is for two models, not for results."
            )
    old_path, new_path = paths
    stored = [load_result(path) for path in paths]
    old_tool, new_tool = (each["tool"] for each in stored)
    if old_tool != new_tool:
        raise UserError(
            f"{old_path} is from {old_tool} and {new_path} from {new_tool}. "
            "Compare results of one tool."
        )
    with reading(f"{old_path} or {new_path}"):
        old, new = map(figures_of, stored)
        rows = comparison.judge(old, new, budgets, new_tool)
        result = comparison.compare(old, new, rows, FLAGS.strict)
        return result, comparison.report(result, FLAGS.format, FLAGS.top)


def compare_models(
    paths: list[str], budgets: dict[str, Budget]
) -> tuple[Comparison, str]:
    """The comparison of two models, and its report. The flags apply to both."""
    # Two results need none of the code that loads and runs models.
    from tfgauge import common
    from tfgauge.commands.compare import two_answers, two_models
    from tfgauge.commands.profile import profiling

    latency_budget = budgets.pop("latency", None)
    if latency_budget and FLAGS.static:
        raise UserError("--static never runs, so it has no latency to judge.")
    if FLAGS.max_error is not None and FLAGS.static:
        raise UserError("--static never runs, so it has no outputs to judge.")
    request = model_flags.read_request(FLAGS, paths[:1])
    asked = common.parse(request, Purpose.COUNTING)
    old_backend, new_backend = map(common.backend_for, paths)
    if old_backend is new_backend:  # or else a flag may be for one of them
        old_backend.refuse(asked.flags_used())
    with_sparsity = any(metric.startswith("nonzero") for metric in budgets)
    settings = profiling.Settings(FLAGS.static, with_sparsity)
    old = two_models.count(asked, paths[0], settings, FLAGS.samples)
    like = old.job if FLAGS.samples else None
    new = two_models.count(asked, paths[1], settings, like=like)

    rows = comparison.judge(old.figures, new.figures, budgets, "model_prof")
    answers: Answers = {}
    if not FLAGS.static:
        answers = two_answers.compare(old.samples, new.job)
        answers["samples"] = FLAGS.samples
        answers["max_error"] = FLAGS.max_error
        schedule = two_models.Schedule(
            FLAGS.warmup, FLAGS.steps, FLAGS.max_seconds
        )
        rows.append(
            two_models.time_in_turns(old.job, new.job, latency_budget, schedule)
        )
    result = comparison.compare(
        old.figures, new.figures, rows, FLAGS.strict, answers
    )
    report = comparison.report(result, FLAGS.format, FLAGS.top)
    for path, side in zip(paths, [old, new], strict=True):
        for warning in dict.fromkeys(side.job.warnings + side.warnings):
            result["warnings"].append(f"{path}: {warning}")
    return result, report


def compare(paths: list[str]) -> int:
    if len(paths) != 2:
        raise UserError("Pass two models or two results: OLD NEW. See --help.")
    budgets = parse_budgets(FLAGS.max_increase)
    results = list(filter(figures.is_result, paths))
    if len(results) == 1:
        load_result(results[0])  # whose own error says more
        (other,) = set(paths) - set(results)
        raise UserError(
            f"{results[0]} is a result, and {other} is not. Pass two results "
            "or two models."
        )
    if results:
        result, report = compare_results(paths, budgets)
    else:
        result, report = compare_models(paths, budgets)
    emit(result, report, FLAGS.json)
    return cli.DONE if result["passed"] else cli.CHECK_FAILED


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return model_flags.run_command(compare, FLAGS, __doc__, argv, most_paths=2)


if __name__ == "__main__":
    sys.exit(main())
