"""Weights that are stored several to a byte, as in int4 or ternary layers.

The graph shows how many there are, since it has to unpack them:

    kernel [128, 32] -> RightShift, BitwiseAnd -> Pack [128, 32, 2]
        -> Reshape [128, 64] -> a slice that drops any padding -> Cast to float
"""

import functools

from tfgauge.base.data_types import dtype_name
from tfgauge.base.reach import reach
from tfgauge.base.shapes import element_count, is_known
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.nodes import dtype_of
from tfgauge.shapes.inference import Inference

_TAKES_A_FIELD = ("RightShift", "BitwiseAnd", "FloorDiv", "FloorMod")
_FINISHES = ("Reshape", "Transpose", "StridedSlice", "Slice", "Identity")


def could_be_packed(dtype: int) -> bool:
    return dtype_name(dtype) in ("int8", "uint8")


class Unpacking:
    def __init__(self, inferred: Inference) -> None:
        self._inferred = inferred
        self._nodes = inferred.nodes

    @functools.cached_property
    def _users(self) -> walk.Users:
        return walk.find_users(self._nodes)

    def _size(self, tensor: str) -> int:
        """0 if it is unknown."""
        shape = self._inferred.shape(tensor)
        return element_count(shape) if is_known(shape) else 0

    def _integer_users(self, name: str) -> list[str]:
        """The ops that make integers of its values, short of a layer's work."""
        found = []
        for user, place in self._users.get(name, []):
            dtype = dtype_name(dtype_of(self._nodes, user.name))
            is_index = "Gather" in user.op and place > 0
            if op_types.LAYER.fullmatch(user.op) or is_index:
                continue
            keeps_values = user.op not in op_types.SHAPE_ONLY
            if keeps_values and ("int" in dtype or dtype == "resource"):
                found.append(user.name)
        return found

    def _finished(self, name: str) -> str:
        while len(users := self._integer_users(name)) == 1:
            if self._nodes[users[0]].op not in _FINISHES:
                break
            name = users[0]
        return name

    def weights_in(self, name: str, stored: int) -> int | None:
        """How many weights a variable of `stored` bytes holds. None if it is
        taken apart in a way that is not understood."""
        if name not in self._nodes:  # as inside a stand-in
            return None
        later = reach([name], self._integer_users)
        fields = [n for n in later if self._nodes[n].op in _TAKES_A_FIELD]
        if not fields:
            return stored
        # An embedding unpacks only the rows that it has looked up.
        first = min(fields, key=lambda field: (self._size(field), field))
        packed = self._size(self._nodes[first].input[0])
        unpacking = sorted(reach([first], self._integer_users))
        unpacked = self._size(self._finished(max(unpacking, key=self._size)))
        if not packed or unpacked <= packed:
            return None
        return stored * unpacked // packed
