"""Open any file of tensors: checkpoints, Keras files, .npz, frozen graphs."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from tfgauge.base import files
from tfgauge.base.data_types import Array
from tfgauge.base.errors import UserError, first_line
from tfgauge.checkpoints import locate, roles
from tfgauge.checkpoints import store as stores
from tfgauge.checkpoints.bundle import DTYPES, Damaged
from tfgauge.checkpoints.store import Store
from tfgauge.graphdef import op_types, proto_files, walk
from tfgauge.graphdef.nodes import by_name
from tfgauge.graphdef.shapes import shape_of

_BROKEN = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError)
_BROKEN_H5 = (*_BROKEN, KeyError, RuntimeError, TypeError)


def _dtype_name(dtype: Any) -> str:
    return "string" if dtype.kind in "SU" else str(dtype.name)


class NpzStore(Store):
    def __init__(self, path: str) -> None:
        from numpy.lib import format as npy

        super().__init__(path, "npz", [path])
        self.archive = zipfile.ZipFile(files.open_binary(path))
        for member in self.archive.infolist():
            name = member.filename.removesuffix(".npy")
            with self.archive.open(member) as file:
                if npy.read_magic(file) == (1, 0):
                    shape, _, dtype = npy.read_array_header_1_0(file)
                else:
                    shape, _, dtype = npy.read_array_header_2_0(file)
            if dtype.hasobject:
                raise UserError(
                    f"{name} in {path} is a Python pickle, which can run code "
                    "and is never opened. Save plain arrays."
                )
            size = min(member.compress_size, dtype.itemsize * math.prod(shape))
            self.add(name, _dtype_name(dtype), shape, size)

    def array(self, name: str) -> Array:
        from numpy.lib import format as npy

        try:
            with self.archive.open(name + ".npy") as file:
                return npy.read_array(file, allow_pickle=False)
        except _BROKEN as error:
            raise Damaged(first_line(error)) from None


class H5Store(Store):
    """Keras's .h5, .weights.h5 and .keras files. No model is built."""

    def __init__(self, path: str, zipped: bool) -> None:
        import h5py

        super().__init__(path, "Keras archive" if zipped else "HDF5", [path])
        source: Any = (
            files.open_binary(path) if files.has_scheme(path) else path
        )
        if zipped:  # HDF5 seeks a lot, which is slow inside a zip
            source = tempfile.TemporaryFile()  # noqa: SIM115
            with (
                files.open_binary(path) as file,
                zipfile.ZipFile(file) as archive,
            ):
                shutil.copyfileobj(archive.open("model.weights.h5"), source)
        self.file = h5py.File(source, "r")
        self.file.visititems(self.visit)

    def visit(self, name: str, item: Any) -> None:
        if not hasattr(item, "shape") or item.shape is None:
            return
        if item.external or item.is_virtual:
            raise UserError(f"{name} in {self.path} points into another file.")
        dtype = "string" if item.dtype.hasobject else _dtype_name(item.dtype)
        if item.dtype.kind == "V":  # how Keras stores bfloat16 and float8
            dtype = str(item.attrs.get("dtype", dtype))
        tensor = self.add(name, dtype, item.shape, item.id.get_storage_size())
        scope, _, index = name.rpartition("/vars/")
        if scope and (layer := item.parent.attrs.get("name")):
            tensor.label = f"{layer}/{index}"

    def slab(self, name: str, rows: Any) -> Array:
        import numpy as np

        try:
            value = np.asarray(self.file[name][rows])
        except _BROKEN_H5 as error:
            raise Damaged(first_line(error)) from None
        dtype = self.tensors[name].dtype
        if value.dtype.kind == "V" and dtype in stores.WIDTHS:
            return value.view(stores.numpy_dtype(dtype))
        return value

    def array(self, name: str) -> Array:
        return self.slab(name, ())

    def pieces(self, name: str) -> Iterator[Array]:
        shape = self.tensors[name].shape
        if not shape:
            yield from super().pieces(name)
            return
        step = max(1, stores.PIECE // 4 // max(1, math.prod(shape[1:])))
        for start in range(0, shape[0], step):
            yield self.slab(name, slice(start, start + step)).reshape(-1)


class ConstantStore(Store):
    """The constants of a frozen graph."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "graph constants", [path])
        graph = proto_files.parse(path).meta_graphs[0].graph_def
        self.nodes = by_name(graph)
        for function in graph.library.function:
            for node in function.node_def:
                self.nodes[f"{function.signature.name}/{node.name}"] = node
        if any(node.op in op_types.VARIABLES for node in graph.node):
            raise UserError(
                f"{path} is a graph whose variables are stored elsewhere, and "
                "no checkpoint of that name is beside it. Pass the checkpoint."
            )
        weights = roles.weight_constants(self.nodes)
        for name, node in self.nodes.items():
            if node.op == "Const":
                value = node.attr["value"].tensor
                dtype, width = DTYPES.get(value.dtype, ("variant", 0))
                shape = shape_of(value.tensor_shape) or ()
                size = width * math.prod(shape) or sum(
                    map(len, value.string_val)
                )
                # One repeated value is stored once.
                tensor = self.add(
                    name, dtype, shape, min(size, value.ByteSize())
                )
                tensor.role = "weights" if name in weights else "bookkeeping"

    def array(self, name: str) -> Array:
        import numpy as np

        dtype = self.tensors[name].dtype
        if dtype in ("variant", "resource"):
            return np.array(self.nodes[name].SerializeToString(), object)
        try:
            value = walk.const_value(self.nodes, name)
        except (ValueError, TypeError) as error:
            raise Damaged(first_line(error)) from None
        return (
            value
            if dtype == "string"
            else value.view(stores.numpy_dtype(dtype))
        )


def open_store(path: str) -> Store:
    """Open what locate.find_weights found, and give each tensor its role."""
    kind = "table" if locate.is_checkpoint(path) else locate.kind_of(path)
    store: Store
    if kind == "table":
        store = stores.open_checkpoint(path)
        store.label_variables()
    elif kind == "proto":
        store = ConstantStore(path)
    else:
        try:
            store = (
                NpzStore(path) if kind == "npz" else H5Store(path, kind != "h5")
            )
        except UserError:
            raise
        except _BROKEN_H5 as error:
            raise UserError(
                f"{path} is cut off or damaged: {first_line(error)}."
            ) from None
    if not store.tensors:
        raise UserError(f"{path} holds no weights or other tensors.")
    if kind != "proto":
        roles.assign(store.tensors)
    return store
