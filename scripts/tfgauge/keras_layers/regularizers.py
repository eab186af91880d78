"""A layer's regularizer, from its entry in a file."""

import inspect
from typing import Any

from tfgauge.keras_files import values
from tfgauge.keras_files.network import Settings
from tfgauge.keras_layers import user_code
from tfgauge.keras_layers.blocks import Unreadable
from tfgauge.keras_layers.user_code import UserCode


def _name_and_config(stored: Any) -> tuple[str, Settings]:
    """A function is stored as its name, and so has an empty config."""
    if not isinstance(stored, dict):
        return str(stored), {}
    if not values.is_entry(stored):  # Keras 1
        return str(stored.get("name")), stored
    if isinstance(stored["config"], dict):
        name = stored.get("registered_name") or stored["class_name"]
        return name, values.with_tuples(stored["config"])
    return str(stored["config"]), {}


def make(stored: Any, code: UserCode) -> Any:
    """One of the user's or of Keras's; None if its factors are all zero."""
    import keras

    name, config = _name_and_config(stored)
    users_own = code.find(name)
    if inspect.isclass(users_own):
        with user_code.running(f"Making the regularizer {name}"):
            if hasattr(users_own, "from_config"):
                return users_own.from_config(config)
            return users_own(**config)
    if users_own is not None:
        return users_own
    if name == "OrthogonalRegularizer":
        return keras.regularizers.OrthogonalRegularizer(**config)
    if "l1" not in config and "l2" not in config:
        raise Unreadable(f"{name} is not in the file")
    l1 = config.get("l1") or 0.0
    l2 = config.get("l2") or 0.0
    return keras.regularizers.L1L2(l1, l2) if l1 or l2 else None
