"""What --save_inference did, in words."""

from tfgauge.base.errors import name_a_few
from tfgauge.base.units import show_share, show_size
from tfgauge.checkpoints import structured_roles
from tfgauge.checkpoints.store import Store
from tfgauge.results.sizes_keys import SavedCopy

_USUAL_NAMES = 3


def _summary(store: Store, keys: list[str], top: int | None) -> str:
    """How many they are, their size, and the largest ones' names."""
    tensors = sorted(
        (store.tensors[key] for key in keys), key=lambda t: -t.bytes
    )
    size = show_size(sum(tensor.bytes for tensor in tensors))
    names = (tensor.label or tensor.name for tensor in tensors)
    largest = name_a_few(names, top or _USUAL_NAMES)
    return f"{len(keys):,} tensor(s), {size}: {largest}"


def _how_to_load(store: Store) -> list[str]:
    is_v2 = store.format == "V2 checkpoint"
    if is_v2 and structured_roles.OBJECT_GRAPH not in store.tensors:
        return [
            "It has no .meta. Restore it with a Saver of a graph that has no "
            "optimizer."
        ]
    return ["It loads without an optimizer, so training cannot go on from it."]


def report_lines(store: Store, saved: SavedCopy, top: int | None) -> list[str]:
    saved_bytes = saved["saved_bytes"]
    first = f"Wrote {saved['path']}: {show_size(saved['disk_bytes'])}"
    if saved_bytes > 0:
        share = show_share(saved_bytes, store.disk_bytes)
        first += f", which saves {show_size(saved_bytes)} ({share})"
    else:
        first += ", which is no smaller"
    found = [first]
    if saved["dropped"]:
        dropped = _summary(store, saved["dropped"], top)
        found.append(f"Dropped as training state: {dropped}")
    else:
        found.append("Nothing was dropped: no tensor is surely training state.")
    if saved["kept_averages"]:
        averages = _summary(store, saved["kept_averages"], top)
        found.append(f"Kept as moving averages: {averages}")
        if store.tensors[saved["kept_averages"][0]].optimizer:
            found.append(
                "Keras will not load those. To infer with them, call the "
                "optimizer's finalize_variable_values() before saving."
            )
    if saved["kept_in_doubt"]:
        in_doubt = _summary(store, saved["kept_in_doubt"], top)
        found.append(f"Kept in doubt: {in_doubt}")
    count = len(store.tensors) - len(saved["dropped"])
    found.append(f"The copy was read back: its {count:,} tensor(s) are intact.")
    if saved["dropped"] and not saved["kept_in_doubt"]:
        found += _how_to_load(store)
    return found
