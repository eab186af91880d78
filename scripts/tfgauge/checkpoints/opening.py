"""Open any file of tensors: a checkpoint, a Keras file, an .npz or a graph."""

import contextlib

from tfgauge.base import files
from tfgauge.base.errors import UserError, first_line
from tfgauge.checkpoints import locate, roles
from tfgauge.checkpoints.bundle_index import Unsupported
from tfgauge.checkpoints.bundle_store import BundleStore
from tfgauge.checkpoints.encoding import Damaged, submessages, text_field
from tfgauge.checkpoints.file_kinds import FileKind, kind_of
from tfgauge.checkpoints.graph_constants import ConstantStore
from tfgauge.checkpoints.store import Store
from tfgauge.checkpoints.tensorflow_store import TensorFlowStore

# A TF2 checkpoint's TrackableObjectGraph, and the fields that name variables.
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_OBJECTS = 1
_OBJECT_ATTRIBUTES = 2
_ATTRIBUTE_FULL_NAME = 2
_ATTRIBUTE_KEY = 3


def _label_variables(store: Store) -> None:
    """Give TF2 keys the variables' own names, from the object graph."""
    if _OBJECT_GRAPH not in store.tensors or store.why_absent:
        return
    with contextlib.suppress(Damaged, ValueError):
        for saved in submessages(store.text(_OBJECT_GRAPH), _OBJECTS):
            for attribute in submessages(saved, _OBJECT_ATTRIBUTES):
                key = text_field(attribute, _ATTRIBUTE_KEY)
                if key in store.tensors:
                    label = text_field(attribute, _ATTRIBUTE_FULL_NAME)
                    store.tensors[key].label = label


def _open_checkpoint(prefix: str) -> Store:
    if files.is_file(prefix + ".index"):
        with contextlib.suppress(Unsupported):
            return BundleStore(prefix)
    return TensorFlowStore(prefix)


def _open_array_file(path: str, kind: FileKind) -> Store:
    # It imports numpy, which listing a checkpoint does without.
    from tfgauge.checkpoints import array_files

    try:
        if kind is FileKind.NPZ:
            return array_files.NpzStore(path)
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
        _label_variables(store)
        roles.assign(store.tensors)
    elif kind is FileKind.PROTO:
        store = ConstantStore(path)  # which has its roles from the graph
    else:
        store = _open_array_file(path, kind)
        roles.assign(store.tensors)
    if not store.tensors:
        raise UserError(f"{path} holds no weights or other tensors.")
    return store
