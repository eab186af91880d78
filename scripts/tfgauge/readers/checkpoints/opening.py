"""Open any file of tensors: a checkpoint, a Keras file, an .npz or a model."""

import contextlib

from tfgauge.base import files
from tfgauge.base.errors import Damaged, NotRead, UserError
from tfgauge.base.files import Watch
from tfgauge.readers import locate
from tfgauge.readers.checkpoints import roles
from tfgauge.readers.checkpoints.bundle import BundleStore, Unsupported
from tfgauge.readers.checkpoints.store import Store
from tfgauge.readers.checkpoints.tensorflow_store import TensorFlowStore
from tfgauge.readers.file_kinds import KERAS_KINDS, FileKind, kind_of


def _open_checkpoint(prefix: str) -> Store:
    if files.is_file(prefix + ".index"):
        with contextlib.suppress(Unsupported):
            return BundleStore(prefix)
    return TensorFlowStore(prefix)


def _read_array_file(path: str, kind: FileKind) -> Store:
    # These import numpy, which listing a checkpoint does without.
    if kind is FileKind.NPZ:
        from tfgauge.readers.checkpoints.array_stores import NpzStore

        return NpzStore(path)
    if kind in (FileKind.SAFETENSORS, FileKind.SAFETENSORS_SHARDS):
        from tfgauge.readers.checkpoints.safetensors import SafetensorsStore

        return SafetensorsStore(path, kind is FileKind.SAFETENSORS_SHARDS)
    if kind is FileKind.KERAS_JSON:
        from tfgauge.readers.checkpoints import array_stores

        if store := array_stores.open_tfjs_model(path):
            return store
        raise NotRead(
            f"{path} is a model's architecture, with no weights. Pass a file "
            "of Keras weights; model_prof reads this one."
        )
    from tfgauge.readers.checkpoints.hdf5 import H5Store, ShardedStore

    if kind is FileKind.KERAS_SHARDS:
        return ShardedStore(path)
    return H5Store(path, zipped=kind is not FileKind.HDF5)


def _open_array_file(path: str, kind: FileKind) -> Store:
    from tfgauge.readers.checkpoints.archives import errors_as_damage

    try:
        with errors_as_damage():
            return _read_array_file(path, kind)
    except Damaged as error:
        raise UserError(f"{path} is cut off or damaged: {error}.") from None


def _open(path: str) -> Store:
    kind = FileKind.TABLE if locate.is_checkpoint(path) else kind_of(path)
    if kind is FileKind.TABLE:
        store = _open_checkpoint(path)
    elif kind is FileKind.PROTO:
        from tfgauge.readers.checkpoints.graph_constants import ConstantStore

        store = ConstantStore(path)  # which has its roles from the graph
    elif kind is FileKind.TFLITE:
        from tfgauge.readers.tflite.values import LiteStore

        return LiteStore(path)  # which may have all its weights inside an op
    else:
        store = _open_array_file(path, kind)
    if not store.tensors:
        store.refuse_damage()
        raise UserError(f"{path} holds no weights or other tensors.")

    if kind in (*KERAS_KINDS, FileKind.KERAS_SHARDS):
        roles.assign_in_keras_file(store.tensors)
    elif roles.OBJECT_GRAPH in store.tensors:
        roles.assign_in_tf2_checkpoint(store)
    elif kind not in (FileKind.PROTO, FileKind.KERAS_JSON):
        roles.assign_by_names(store.tensors)
        store.roles_from = "names"
    return store


def open_store(path: str) -> Store:
    """Open what find_weights found, and give each tensor its role."""
    with Watch([path, path + ".index"]):
        return _open(path)
