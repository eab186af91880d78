"""A file of named tensors, and the two readers of TensorFlow's checkpoints."""

import contextlib
import dataclasses
import glob
import math
import os
from collections.abc import Iterator
from typing import Any

from tfgauge.base import files, tf_logs
from tfgauge.base.data_types import Array
from tfgauge.base.errors import UserError, first_line
from tfgauge.checkpoints import bundle, locate
from tfgauge.checkpoints.bundle import Damaged, Part

PIECE = 2**20
OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
OPAQUE = {"string", "variant", "resource", "object"}
WIDTHS = dict(bundle.DTYPES.values())


@dataclasses.dataclass(slots=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    label: str = ""  # the variable's own name, where the key is not
    role: str = "weights"


def numpy_dtype(name: str) -> Any:
    import numpy as np

    if name.startswith(("bfloat", "float8", "float4")) or name.endswith(
        ("int4", "int2")
    ):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name.removeprefix("q"))


class Store:
    """What every format offers. Reading damaged data raises Damaged."""

    def __init__(self, path: str, form: str, paths: list[str]) -> None:
        self.path, self.format = path, form
        self.tensors: dict[str, Tensor] = {}
        self.disk_bytes = sum(map(files.size, paths))
        self.absent = ""  # why the data can't be read, if it can't
        self.warnings: list[str] = []

    def add(self, name: str, dtype: str, shape: Any, size: int) -> Tensor:
        self.tensors[name] = Tensor(name, dtype, tuple(shape), size)
        return self.tensors[name]

    def array(self, name: str) -> Array:
        raise NotImplementedError

    def pieces(self, name: str) -> Iterator[Array]:
        """The elements in order, a piece at a time."""
        flat = self.array(name).reshape(-1)
        for start in range(0, flat.size, PIECE // 4):
            yield flat[start : start + PIECE // 4]

    def text(self, name: str) -> bytes:
        """The value of a scalar string."""
        return bytes(self.array(name).item())

    def find_data(self, paths: list[str]) -> None:
        for path in paths:
            if not files.is_file(path):
                self.absent = f"the data shard {path} is missing"
            elif locate.is_lfs_pointer(path):
                self.absent = (
                    f"{path} is a Git LFS pointer (run `git lfs pull`)"
                )
            else:
                self.disk_bytes += files.size(path)

    def label_variables(self) -> None:
        """Give TF2 keys the variables' own names, from the object graph."""
        if OBJECT_GRAPH not in self.tensors or self.absent:
            return
        with contextlib.suppress(Damaged, ValueError):
            for number, node in bundle.fields(self.text(OBJECT_GRAPH)):
                for kind, value in bundle.fields(node) if number == 1 else ():
                    text = {
                        n: v.decode(errors="replace")
                        for n, v in (bundle.fields(value) if kind == 2 else ())
                        if isinstance(v, bytes)
                    }
                    if text.get(3) in self.tensors:  # 3 is the key, 2 the name
                        self.tensors[text[3]].label = text.get(2, "")


class TensorFlowStore(Store):
    """V1 files, and the V2 ones that bundle.py can't read."""

    def __init__(self, prefix: str) -> None:
        tf_logs.import_tensorflow()
        import tensorflow as tf

        self.pattern = (
            prefix if files.has_scheme(prefix) else glob.escape(prefix)
        )
        if files.is_file(prefix + ".index"):
            super().__init__(prefix, "V2 checkpoint", [prefix + ".index"])
            found, infix = locate.shards(prefix, ".data"), ".data"
        elif files.is_file(prefix):
            super().__init__(prefix, "V1 checkpoint", [prefix])
            found, infix = [], None
        else:
            super().__init__(prefix, "V1 checkpoint", [])
            found, infix = locate.shards(prefix), ""
            self.pattern += "-?????-of-?????"
        if infix is not None:
            count = int(found[0][-5:]) if found else 1
            self.find_data(_shard_paths(prefix + infix, count))
        if self.absent and not infix:
            raise UserError(f"Cannot read {prefix}: {self.absent}.")
        try:
            path = os.fsencode(self.pattern)
            self.reader = tf.compat.v1.train.NewCheckpointReader(path)
            dtypes = self.reader.get_variable_to_dtype_map()
            shapes = self.reader.get_variable_to_shape_map()
        except (tf.errors.OpError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"Cannot read {prefix}: {first_line(error)}."
            ) from None
        for name, shape in sorted(shapes.items()):
            dtype = dtypes[name].name
            size = WIDTHS.get(dtype, 0) * math.prod(shape)
            tensor = self.add(name, dtype, shape, size)
            if dtype in OPAQUE:
                self.measure(tensor)

    def measure(self, tensor: Tensor) -> None:
        """The size of strings: each with its length, and one checksum."""
        try:
            sizes = [len(text) for text in self.array(tensor.name).flat]
        except Damaged:
            self.warnings.append(f"The size of {tensor.name} is unknown.")
        else:
            prefixes = (max(1, -(-size.bit_length() // 7)) for size in sizes)
            tensor.bytes = sum(sizes) + sum(prefixes) + 4

    def array(self, name: str) -> Array:
        import numpy as np
        import tensorflow as tf

        dtype = self.tensors[name].dtype
        if dtype in ("variant", "resource"):
            raise Damaged("TensorFlow's reader does not return this type")
        try:
            try:
                value = self.reader.get_tensor(name)
            except tf.errors.UnimplementedError:  # slices in a V1 file
                value = tf.raw_ops.RestoreV2(
                    prefix=os.fsencode(self.pattern),
                    tensor_names=[name],
                    shape_and_slices=[""],
                    dtypes=[dtype],
                )[0].numpy()
        except (tf.errors.OpError, ValueError, IndexError) as error:
            raise Damaged(first_line(error)) from None
        if dtype == "string":
            return np.asarray(value, object)
        return np.asarray(value).view(numpy_dtype(dtype))


def _shard_paths(stem: str, count: int) -> list[str]:
    return [f"{stem}-{i:05}-of-{count:05}" for i in range(count)]


class BundleStore(Store):
    """A V2 checkpoint, read without TensorFlow."""

    def __init__(self, prefix: str) -> None:
        index = prefix + ".index"
        super().__init__(prefix, "V2 checkpoint", [index])
        locate.kind_of(index)  # names an empty file, a pointer or a pickle
        try:
            count, self.entries = bundle.read_index(files.read(index))
        except Damaged as error:
            raise UserError(f"{index} is damaged: {error}.") from None
        self.shards = _shard_paths(prefix + ".data", count)
        self.find_data(self.shards)
        self.fallback: Store | None = None
        sizes = [] if self.absent else [files.size(s) for s in self.shards]
        self.cut_off = set()
        for name, (dtype, shape, parts) in self.entries.items():
            self.add(
                name, bundle.DTYPES[dtype][0], shape, sum(p.size for p in parts)
            )
            if sizes and any(p.offset + p.size > sizes[p.shard] for p in parts):
                self.cut_off.add(name)

    def read(self, part: Part, start: int, stop: int) -> Iterator[bytes]:
        with files.open_binary(self.shards[part.shard]) as file:
            file.seek(part.offset + start)
            for at in range(start, stop, PIECE):
                data = file.read(min(PIECE, stop - at))
                if len(data) < min(PIECE, stop - at):
                    raise Damaged("its data is cut off")
                yield data

    def check_present(self, name: str) -> None:
        if self.absent or name in self.cut_off:
            raise Damaged(self.absent or "its data is cut off")

    def pieces(self, name: str) -> Iterator[Array]:
        import numpy as np

        self.check_present(name)
        tensor, parts = self.tensors[name], self.entries[name].parts
        if tensor.dtype in OPAQUE or len(parts) > 1 or not bundle.extend_crc:
            yield from super().pieces(name)
        else:
            for data in self.verified(parts[0]):
                yield np.frombuffer(data, numpy_dtype(tensor.dtype))

    def verified(self, part: Part) -> Iterator[bytes]:
        crc = 0
        for data in self.read(part, 0, part.size):
            crc = bundle.extend_crc(crc, data)
            yield data
        check_crc(crc, part)

    def array(self, name: str) -> Array:
        import numpy as np

        self.check_present(name)
        tensor = self.tensors[name]
        opaque = tensor.dtype in OPAQUE
        if not opaque and not bundle.extend_crc:
            self.fallback = self.fallback or TensorFlowStore(self.path)
            return self.fallback.array(name)
        dtype = object if opaque else numpy_dtype(tensor.dtype)
        parts = self.entries[name].parts
        count = sum(math.prod(part.shape) for part in parts)
        if not tensor.bytes >= count == math.prod(tensor.shape):
            raise Damaged("its slices do not fill its shape")
        try:
            whole: Array = np.zeros(tensor.shape, dtype)
            for part in parts:
                if opaque:
                    values = np.array(self.records(part, tensor.dtype), object)
                else:
                    values = np.frombuffer(b"".join(self.verified(part)), dtype)
                spans = zip(part.start, part.shape, strict=False)
                where = [slice(start, start + size) for start, size in spans]
                whole[(*where, ...)] = values.reshape(part.shape)
        except ValueError:
            raise Damaged("its slices do not fit its shape") from None
        return whole

    def text(self, name: str) -> bytes:
        self.check_present(name)  # and without the time to import numpy
        return b"".join(self.records(self.entries[name].parts[0], "string"))

    def records(self, part: Part, dtype: str) -> list[bytes]:
        """Strings are all the lengths, a checksum, then all the bytes.
        Variants are a length, the bytes and a checksum for each element."""
        data = b"".join(self.read(part, 0, part.size))
        at, sizes, items, summed = 0, [], [], []
        for _ in range(math.prod(part.shape)):
            size, at = bundle.varint(data, at)
            if size > len(data):
                raise Damaged("a length in its data is impossible")
            if dtype == "string":
                sizes.append(size)
                summed.append(size.to_bytes(4 if size < 2**32 else 8, "little"))
            else:
                items.append(data[at : at + size])
                summed += [size.to_bytes(8, "little"), data[at : at + size + 4]]
                at += size + 4
        if bundle.extend_crc:
            whole = b"".join([*summed, data[at:]])
            check_crc(bundle.extend_crc(0, whole), part)
        at += 4
        for size in sizes:
            items.append(data[at : at + size])
            at += size
        return items


def check_crc(crc: int, part: Part) -> None:
    if bundle.masked(crc) != part.crc:
        raise Damaged("its data fails its checksum")


def open_checkpoint(prefix: str) -> Store:
    if files.is_file(prefix + ".index"):
        with contextlib.suppress(bundle.Unsupported):
            return BundleStore(prefix)
    return TensorFlowStore(prefix)
