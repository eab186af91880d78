"""The constants of a TFLite file, as a Store of their real values."""

from collections.abc import Iterator

import numpy as np

from tfgauge.base import data_types
from tfgauge.base.data_types import Array
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.checkpoints.store import (
    LARGE_BYTES,
    Run,
    Store,
    check_can_be_spelled_out,
    piece_elements,
)
from tfgauge.lite_files import contents, reading, values, weights
from tfgauge.lite_files.flatbuffer import Span


class LiteStore(Store):
    """Tensors that share a buffer are listed once, under the first's name."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "TFLite", [path])
        self.file = reading.read(path)
        self.constants: dict[str, contents.LiteTensor] = {}
        self._names: dict[Span, str] = {}
        self._without_data: list[str] = []
        for subgraph in self.file.subgraphs:
            its_weights = weights.find(self.file, subgraph)
            for tensor in subgraph.tensors:
                self._add_tensor(tensor, is_weight=tensor in its_weights)
        if self._without_data:
            self.warnings.append(
                "These constants are not listed, since their data is not in "
                f"the file: {name_a_few(self._without_data, 3)}."
            )
        self.not_decoded.update(self._without_data)
        self._add_other_parts()

    def _add_tensor(self, tensor: contents.LiteTensor, is_weight: bool) -> None:
        if not tensor.data.size:
            if tensor.is_constant and tensor.size:
                self._without_data.append(tensor.name)
            return
        if tensor.data in self.file.other_parts.get(reading.QUANTIZATION, ()):
            return
        if tensor.data not in self._names:
            name = tensor.name
            while not name or name in self.tensors:
                name = f"{name or 'tensor'}_{len(self.tensors)}"
            self._names[tensor.data] = name
            self.constants[name] = tensor
            added = self.add(name, tensor.dtype, tensor.shape, tensor.data.size)
            if tensor.quantization and not tensor.quantization.is_known:
                self.not_decoded.add(name)
            is_large = added.bytes >= LARGE_BYTES
            added.role = "graph_constants" if is_large else "bookkeeping"
        if is_weight:
            self.tensors[self._names[tensor.data]].role = "weights"

    def _add_other_parts(self) -> None:
        counted = set(self._names)
        for kind, spans in self.file.other_parts.items():
            if size := sum(span.size for span in spans - counted):
                self.other_parts[kind] = size
            counted |= spans
        rest = self.disk_bytes - sum(span.size for span in counted)
        if rest < 0:
            raise UserError(f"{self.path} is damaged: its parts overlap.")
        self.other_parts["graph"] = rest

    def array(self, name: str) -> Array:
        tensor = self.constants[name]
        if tensor.dtype in data_types.OPAQUE:
            return np.array(bytes(self.file.view(tensor.data)), object)
        if not tensor.sparsity:
            flat = values.dense_values(self.file, tensor, 0, tensor.size)
            return flat.reshape(tensor.shape)
        places, real = values.sparse_values(self.file, tensor, tensor.sparsity)
        check_can_be_spelled_out(tensor.size - real.size)
        whole = np.zeros(tensor.shape, real.dtype)
        whole.flat[places] = real
        return whole

    def pieces(self, name: str) -> Iterator[Array]:
        tensor = self.constants[name]
        if tensor.sparsity:
            yield from super().pieces(name)
            return
        step = piece_elements()
        for start in range(0, tensor.size, step):
            yield values.dense_values(self.file, tensor, start, start + step)

    def runs(self, name: str) -> Iterator[Run]:
        tensor = self.constants[name]
        if not tensor.sparsity:
            yield from super().runs(name)
            return
        _, real = values.sparse_values(self.file, tensor, tensor.sparsity)
        yield Run(real)
        if zeros := tensor.size - real.size:
            yield Run(np.zeros(1, real.dtype), zeros)
