"""Checkpoints as TensorFlow's own reader gives them, each tensor whole.

This is for V1 checkpoints, and the V2 ones that bundle.py can't read.
"""

import glob
import math
import os
from typing import Any

from tfgauge.base import files, tensor_types, tf_logs
from tfgauge.base.errors import Damaged, UserError, first_line
from tfgauge.base.tensor_types import Array, numpy_dtype
from tfgauge.readers import locate
from tfgauge.readers.checkpoints.encoding import varint_size
from tfgauge.readers.checkpoints.store import Store, Tensor, shard_paths
from tfgauge.readers.file_kinds import LfsPointerError


class TensorFlowStore(Store):
    def __init__(self, prefix: str) -> None:
        # The reader takes a pattern for a path.
        pattern = prefix if files.has_scheme(prefix) else glob.escape(prefix)
        if files.is_file(prefix + ".index"):
            super().__init__(prefix, "V2 checkpoint", [prefix + ".index"])
            self._find_shards(prefix + ".data")
        elif files.is_file(prefix):
            super().__init__(prefix, "V1 checkpoint", [prefix])
        else:
            super().__init__(prefix, "V1 checkpoint", [])
            self._find_shards(prefix)
            self._require_data()  # there is no index to list the tensors from
            pattern += "-?????-of-?????"
        self.pattern = os.fsencode(pattern)
        self._list_tensors()

    def _find_shards(self, stem: str) -> None:
        present = locate.shards_of(stem)
        count = int(present[0].rpartition("-of-")[2]) if present else 1
        self.add_shards(shard_paths(stem, count))

    def _require_data(self) -> None:
        message = f"Cannot read {self.path}: {self.why_absent}."
        if self.is_lfs_pointer:
            raise LfsPointerError(message)
        if self.why_absent:
            raise UserError(message)

    def _list_tensors(self) -> None:
        tf_logs.import_tensorflow()
        import tensorflow as tf

        try:
            self.reader = tf.compat.v1.train.NewCheckpointReader(self.pattern)
            dtypes = self.reader.get_variable_to_dtype_map()
            shapes = self.reader.get_variable_to_shape_map()
        except (tf.errors.OpError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"Cannot read {self.path}: {first_line(error)}."
            ) from None
        for name, shape in sorted(shapes.items()):
            dtype = dtypes[name].name
            size = tensor_types.WIDTHS.get(dtype, 0) * math.prod(shape)
            tensor = self.add(name, dtype, shape, size)
            if dtype in tensor_types.OPAQUE:
                self._measure_strings(tensor)

    def _measure_strings(self, tensor: Tensor) -> None:
        """Each string is stored with its length, and all with one checksum."""
        try:
            lengths = [len(text) for text in self.array(tensor.name).flat]
        except Damaged:
            self.warnings.append(f"The size of {tensor.name} is unknown.")
            return
        tensor.bytes = sum(lengths) + sum(map(varint_size, lengths)) + 4

    def _read(self, name: str, dtype: str) -> Any:
        import tensorflow as tf

        try:
            return self.reader.get_tensor(name)
        except tf.errors.UnimplementedError:  # slices in a V1 file
            (tensor,) = tf.raw_ops.RestoreV2(
                prefix=self.pattern,
                tensor_names=[name],
                shape_and_slices=[""],
                dtypes=[dtype],
            )
            return tensor.numpy()

    def array(self, name: str) -> Array:
        import numpy as np
        import tensorflow as tf

        dtype = self.tensors[name].dtype
        if dtype in ("variant", "resource"):
            raise Damaged("TensorFlow's reader does not return this type")
        try:
            value = self._read(name, dtype)
        except (tf.errors.OpError, ValueError, IndexError) as error:
            raise Damaged(first_line(error)) from None
        if dtype == "string":
            return np.asarray(value, object)
        return np.asarray(value).view(numpy_dtype(dtype))
