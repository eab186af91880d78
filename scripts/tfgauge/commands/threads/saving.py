"""--save_best: write the recommended model, read it back, and check it."""

import os
import shutil

from tfgauge.base import files, outputs
from tfgauge.base.errors import UserError
from tfgauge.commands.threads import workers
from tfgauge.commands.threads.ranking import Goal
from tfgauge.commands.threads.variants import Variants
from tfgauge.commands.threads.worker_tasks import Facts
from tfgauge.commands.threads.workers import Failed, Setting
from tfgauge.core.agreement import show_error
from tfgauge.core.result_keys import (
    SavedModel,
    SettingRow,
    ThreadsResult,
    Variant,
    variant_of,
)
from tfgauge.readers import locate_graph


def _wants_tflite(path: str) -> bool:
    return path.lower().endswith(".tflite")


def _tidy(path: str) -> str:
    return os.path.normpath(files.tidy(path))


def check_path(path: str, compared: list[Variant]) -> None:
    if os.path.lexists(_tidy(path)):
        raise UserError(f"{path} exists, and will not be overwritten.")
    outputs.check_new(path)
    if _wants_tflite(path) and not any(each.is_lite for each in compared):
        raise UserError(f"To write {path}, add tflite to --variants.")


def check_model(facts: Facts) -> None:
    if why := facts.why_not_real or facts.why_not_written:
        raise UserError(f"--save_best will not write this model: {why}.")


def _row_to_save(path: str, result: ThreadsResult, goal: Goal) -> SettingRow:
    """The best, unless that cannot be what the path says."""

    def fits(row: SettingRow) -> bool:
        variant = variant_of(row)
        return (
            variant.is_lite if _wants_tflite(path) else not variant.is_of_keras
        )

    if result["best"] and fits(result["best"]):
        return result["best"]
    rows = [row for row in result["results"] if fits(row) and goal.admits(row)]
    if not rows:
        kind = "TFLite variant" if _wants_tflite(path) else "setting"
        raise Failed(f"no {kind} can be recommended")
    return min(rows, key=goal.cost)


def save(
    path: str,
    result: ThreadsResult,
    goal: Goal,
    variants: Variants,
    sets_batch_size: bool,
) -> SavedModel:
    """Raises Failed, with nothing written, if there is nothing fit to write."""
    path = _tidy(path)
    row = _row_to_save(path, result, goal)
    setting = Setting(
        batch_size=row["batch_size"] if sets_batch_size else None,
        variant=variant_of(row),
        env=tuple(row["env"].items()),
    )
    conversion = variants.conversion(setting.variant, setting.batch_size)
    with outputs.all_or_none([path]) as folder:
        staged = os.path.join(folder, os.path.basename(path))
        copy = shutil.copyfile if setting.variant.is_lite else shutil.copytree
        copy(conversion.path, staged)
        plan = variants.plan_of(conversion._replace(path=staged), setting)
        with workers.started(plan, setting) as worker:
            verdict = variants.judge(worker, conversion.keys)
        found = verdict.agreement
        if verdict.excluded:
            why = (
                found.problem
                or f"its error is {show_error(found.output_error)}"
            )
            raise Failed(f"when it was read back, {why}")
    asked = variants.plan.asked
    if locate_graph.names_an_object(asked.path) and not asked.weights:
        result["warnings"].append(
            f"{path} has the weights that {asked.path} gives the model. "
            "--model loads trained ones."
        )
    return {
        "path": path,
        "row": [each is row for each in result["results"]].index(True),
        "inputs": {
            each.name: {"shape": each.shape, "dtype": str(each.dtype)}
            for each in plan.asked.examples
        },
        "has_free_batch": conversion.has_free_batch,
        "output_error": found.output_error,
    }
