"""The folder in which KerasHub saves a model.

    config.json        the backbone
    model.weights.h5   its weights, or model.weights.json and shards
    task.json          the whole model, if it was saved with its head
    task.weights.h5    the weights of that head, if it has any

Only local folders are read. A preset's name is never looked up.
"""

import os
import re
from typing import NamedTuple

from tfgauge.base import files
from tfgauge.base.errors import UserError
from tfgauge.readers.file_kinds import read_json

# The package, and the names under which earlier versions registered classes.
OF_KERAS_HUB = re.compile(r"keras_(hub|nlp)([.>].*)?")


class Preset(NamedTuple):
    config: str  # the task's, if there is one
    weights: str | None
    task_weights: str | None


def _first_in(folder: str, *names: str) -> str | None:
    paths = [os.path.join(folder, name) for name in names]
    return next(filter(files.is_file, paths), None)


def _is_a_presets(config: str, metadata: str | None) -> bool:
    """An unzipped .keras file has the same names, and other metadata."""
    try:
        content = read_json(metadata or config)
    except UserError:  # which loading that file will report
        return False
    if not isinstance(content, dict):
        return False
    if metadata:
        return any(
            key.startswith(("keras_hub", "keras_nlp")) for key in content
        )
    return bool(OF_KERAS_HUB.fullmatch(str(content.get("module"))))


def in_folder(folder: str) -> Preset | None:
    config = _first_in(folder, "task.json", "config.json")
    if not config or not _is_a_presets(
        config, _first_in(folder, "metadata.json")
    ):
        return None
    return Preset(
        config,
        _first_in(folder, "model.weights.h5", "model.weights.json"),
        _first_in(folder, "task.weights.h5"),
    )
