"""Models of KerasHub, which is optional and is imported for their sake."""

import importlib
import importlib.util
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import UserError, first_line
from tfgauge.from_keras import user_code
from tfgauge.readers.keras.containers import KerasFile
from tfgauge.readers.keras.network import Settings, dicts_in, is_entry
from tfgauge.readers.presets import OF_KERAS_HUB

_PACKAGE = "keras_hub"


def is_of_hub(entry: Settings) -> bool:
    names = [entry.get(key) for key in ("module", "registered_name")]
    return any(OF_KERAS_HUB.fullmatch(str(name)) for name in names)


def entries_in(file: KerasFile) -> list[Settings]:
    every = [file.entry, *dicts_in(file.entry["config"])]
    return [each for each in every if is_entry(each) and is_of_hub(each)]


def prepare(file: KerasFile) -> str:
    """Import KerasHub, which registers its classes with Keras, if the file has
    any of them. Returns why that cannot be done, if it cannot."""
    entries = entries_in(file)
    if not entries:
        return ""
    if is_of_hub(file.entry) and "preprocessor" in file.entry["config"]:
        # It is no part of the graph, and would want its vocabulary.
        file.entry["config"]["preprocessor"] = None
    for settings in dicts_in([entry["config"] for entry in entries]):
        for value in settings.values():
            if isinstance(value, str) and files.is_remote(value):
                raise UserError(f"{file.path} has KerasHub open {value}.")
    if not importlib.util.find_spec(_PACKAGE):
        return "it needs KerasHub: pip install keras-hub 'keras<3.16'"
    try:
        with user_code.kept_apart():
            importlib.import_module(_PACKAGE)
    except Exception as error:  # as with a Keras that it was not made for
        return f"KerasHub fails to import here: {first_line(error)}"
    return ""


def is_backbone(layer: Any) -> bool:
    return any(
        each.__name__ == "Backbone" and OF_KERAS_HUB.fullmatch(each.__module__)
        for each in type(layer).__mro__
    )


def with_language_head(backbone: Any) -> Any:
    """The causal language model that KerasHub makes of it, if there is one.
    Many presets hold only the backbone, since that head has no weights."""
    models = vars(importlib.import_module(_PACKAGE).models)
    for task in models.values():
        is_causal = isinstance(task, type) and issubclass(
            task, models["CausalLM"]
        )
        if is_causal and task.backbone_cls is type(backbone):
            return task(backbone=backbone, preprocessor=None, compile=False)
    return backbone
