"""Open any file of tensors: a checkpoint, a Keras file, an .npz or a model."""

import contextlib

from tfgauge.base import files
from tfgauge.base.errors import UserError, first_line
from tfgauge.checkpoints import locate, roles, structured_roles
from tfgauge.checkpoints.bundle_index import Unsupported
from tfgauge.checkpoints.bundle_store import BundleStore
from tfgauge.checkpoints.file_kinds import KERAS_KINDS, FileKind, kind_of
from tfgauge.checkpoints.store import Store
from tfgauge.checkpoints.tensorflow_store import TensorFlowStore


def _open_checkpoint(prefix: str) -> Store:
    if files.is_file(prefix + ".index"):
        with contextlib.suppress(Unsupported):
            return BundleStore(prefix)
    return TensorFlowStore(prefix)


def _open_array_file(path: str, kind: FileKind) -> Store:
    # It imports numpy, which listing a checkpoint does without.
    from tfgauge.checkpoints import array_files, keras_shards

    try:
        if kind is FileKind.NPZ:
            return array_files.NpzStore(path)
        if kind is FileKind.KERAS_SHARDS:
            return keras_shards.ShardedStore(path)
        return array_files.H5Store(path, zipped=kind is not FileKind.HDF5)
    except UserError:
        raise
    except array_files.READ_ERRORS as error:
        raise UserError(
            f"{path} is cut off or damaged: {first_line(error)}."
        ) from None


def open_store(path: str) -> Store:
    """Open what locate.find_weights found, and give each tensor its role."""
    kind = FileKind.TABLE if locate.is_checkpoint(path) else kind_of(path)
    if kind is FileKind.TABLE:
        store = _open_checkpoint(path)
    elif kind is FileKind.PROTO:
        from tfgauge.checkpoints.graph_constants import ConstantStore

        store = ConstantStore(path)  # which has its roles from the graph
    elif kind is FileKind.TFLITE:
        from tfgauge.checkpoints.lite_store import LiteStore  # with numpy

        return LiteStore(path)  # which may have all its weights inside an op
    elif kind is FileKind.KERAS_JSON:
        raise UserError(
            f"{path} is a model's architecture, or a TF.js model. Pass a file "
            "of Keras weights; model_prof reads this one."
        )
    else:
        store = _open_array_file(path, kind)
    if not store.tensors:
        raise UserError(f"{path} holds no weights or other tensors.")

    if kind in (*KERAS_KINDS, FileKind.KERAS_SHARDS):
        structured_roles.assign_in_keras_file(store.tensors)
    elif structured_roles.OBJECT_GRAPH in store.tensors:
        structured_roles.assign_in_tf2_checkpoint(store)
    elif kind is not FileKind.PROTO:
        roles.assign_by_names(store.tensors)
        store.roles_from = "names"
    return store
