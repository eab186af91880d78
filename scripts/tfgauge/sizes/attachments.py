"""What a SavedModel or a .keras file holds besides its tensors."""

import os
from collections import Counter

from tfgauge.base import files
from tfgauge.checkpoints.store import LARGE_BYTES, Attachment, Store
from tfgauge.sizes import saved_graph


def _sort_in(store: Store, sizes: dict[str, int]) -> None:
    """`sizes` has the model's files that hold none of its tensors, by name."""
    others: Counter[str] = Counter()
    for name, size in sizes.items():
        if name.replace("\\", "/").startswith(("assets/", "assets.extra/")):
            store.attachments.append(Attachment(name, "assets", size))
        elif name == "config.json" and size >= LARGE_BYTES:  # it holds data
            store.attachments.append(Attachment(name, "graph_constants", size))
        elif name in ("config.json", "keras_metadata.pb", "metadata.json"):
            others["config"] += size
        elif name.startswith("saved_model."):
            others["graph"] += size
        else:
            others["other files"] += size
    store.other_parts |= others


def add_folder(store: Store, folder: str) -> None:
    """Add the other files of a SavedModel or an unzipped .keras file."""
    store.model_folder = folder
    own = {os.path.normpath(path) for path in store.own_files}
    sizes = {
        os.path.relpath(path, folder or "."): files.size(path)
        for path in files.all_under(folder)
        if os.path.normpath(path) not in own
    }
    store.disk_bytes += sum(sizes.values())
    store.watch.add(os.path.join(folder, name) for name in sizes)
    if "saved_model.pb" in sizes:
        graph = os.path.join(folder, "saved_model.pb")
        for size, name in saved_graph.large_constants(graph):
            store.attachments.append(Attachment(name, "graph_constants", size))
            sizes["saved_model.pb"] -= size
    _sort_in(store, sizes)


def add_members(store: Store) -> None:
    """Add the other members of a .keras file, at their compressed sizes."""
    from tfgauge.checkpoints import archives  # zipfile is slow to import

    sizes = {
        name: member.compress_size
        for name, member in archives.members(store.path).items()
        if member.compress_size and name != archives.WEIGHTS
    }
    _sort_in(store, sizes)
