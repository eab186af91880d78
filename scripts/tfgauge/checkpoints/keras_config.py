"""What a .keras file's config says about its tensors. It may say nothing."""

import contextlib
from typing import Any

from tfgauge.base.errors import Damaged
from tfgauge.checkpoints import archives
from tfgauge.checkpoints.store import Store

Settings = dict[str, Any]


def config_of_store(store: Store) -> Settings:
    """Empty for any other format, and if it is damaged."""
    if store.format != "Keras archive":
        return {}
    with contextlib.suppress(Damaged), archives.errors_as_damage():
        config = archives.config_of(store.path)
        return config if isinstance(config, dict) else {}
    return {}


def optimizer_in_config(config: Settings, group: str) -> Settings:
    """The settings of the optimizer whose variables are in this group, with its
    `class_name`. Only the one that the model was compiled with has any."""
    if group not in ("optimizer", "optimizer/inner_optimizer"):
        return {}
    try:
        entry = config["compile_config"]["optimizer"]
        if isinstance(entry, str):
            return {"class_name": entry}
        # One that scales the loss holds another, and has that one's variables.
        entry = entry["config"].get("inner_optimizer", entry)
        return {**entry["config"], "class_name": str(entry["class_name"])}
    except (LookupError, TypeError, AttributeError):
        return {}
