"""Signs of a save that was cut short, though every tensor that it has is whole.

Ctrl-C during a save of Keras's leaves a well-formed file with only the first
layers in it. A full disk may cut off the graph or the config beside them.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import Damaged, UserError, name_a_few
from tfgauge.readers import run_folders
from tfgauge.readers.checkpoints import encoding
from tfgauge.readers.checkpoints.opening import open_store
from tfgauge.readers.checkpoints.store import Store


def _cut_graph(path: str) -> Iterator[str]:
    """A .meta may be text, whose end cannot be told."""
    if not files.is_file(path) or re.match(rb"\s*meta_", files.read(path, 16)):
        return
    try:
        if not list(encoding.read_fields(files.read(path))):
            yield f"{path} is empty"
    except Damaged:
        yield f"{path} is cut off or damaged"


def _against_config(store: Store, read: Callable[[], Any]) -> Iterator[str]:
    from tfgauge.commands.sizes import keras_names

    try:
        config = read()
    except (json.JSONDecodeError, UnicodeError):
        yield f"The config of {store.path} is cut off or damaged"
        return
    if not isinstance(config, dict):
        return
    if missing := keras_names.layers_without_weights(store, config):
        yield f"{store.path} lacks the weights of {name_a_few(missing, 3)}"


def _weights_and_optimizer(store: Store) -> tuple[set[object], bool]:
    tensors = store.tensors.values()
    weights: set[object] = {
        (each.name, each.shape) for each in tensors if each.role == "weights"
    }
    return weights, any(each.optimizer for each in tensors)


def _against_the_one_before(store: Store) -> Iterator[str]:
    """Keras writes the optimizer last. A smaller model of a series, which also
    has fewer weights, would have kept that."""
    weights, has_optimizer = _weights_and_optimizer(store)
    if has_optimizer or not (path := run_folders.predecessor(store.path)):
        return
    with contextlib.suppress(UserError, OSError):
        earlier, had_optimizer = _weights_and_optimizer(open_store(path))
        if had_optimizer and weights < earlier:
            yield (
                f"{store.path} was cut short: it has {len(weights)} of the "
                f"{len(earlier)} weights of {path}"
            )


def signs(store: Store) -> list[str]:
    found = list(_cut_graph(store.path + ".meta"))
    if store.model_folder is not None:
        found += _cut_graph(os.path.join(store.model_folder, "saved_model.pb"))
        config = os.path.join(store.model_folder, "config.json")
        if store.format == "HDF5" and files.is_file(config):
            found += _against_config(
                store, lambda: json.loads(files.read(config))
            )
    elif store.format == "Keras archive":
        from tfgauge.readers.checkpoints import archives

        # A member that cannot be read is reported by its checksum.
        with contextlib.suppress(Damaged), archives.errors_as_damage():
            found += _against_config(
                store, lambda: archives.config_of(store.path)
            )
    elif store.format == "HDF5":
        found += _against_the_one_before(store)
    return found
