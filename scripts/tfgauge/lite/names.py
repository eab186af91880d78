"""A name for each op. The file has none, but its tensors' names tell them.

The converter names a tensor after all the ops that it fused, with semicolons
between. Ops of other layers get in too, by constants that the layers share.
"""

import re
from collections import Counter

from tfgauge.lite_files import weights
from tfgauge.lite_files.contents import ABSENT, Operator, Subgraph

# Names that tell no layer: the model's outputs, and what the converter made.
_SAYS_NOTHING = re.compile(
    r"((Stateful)?PartitionedCall|Identity|tfl\.|arith\.|std\.)[^/]*|"
)
_PRODUCT = re.compile(
    r"(Conv[123]D|convolution|depthwise|conv\w*_transpose|separable_conv2d"
    r"|\w*MatMul|Einsum|dot_general|conv_general_dilated)[^/]*",
    re.IGNORECASE,
)


def _parts(name: str) -> list[str]:
    return [
        part for part in name.split(";") if not _SAYS_NOTHING.fullmatch(part)
    ]


def _scope(name: str) -> str:
    return name.rpartition("/")[0]


def _products_among(parts: list[str]) -> list[str]:
    return [part for part in parts if _PRODUCT.fullmatch(part.split("/")[-1])]


class _OpNamer:
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        self.constants = weights.constants_behind(subgraph)
        # In how many ops' names each scope has a product.
        self.mentions: Counter[str] = Counter()
        for operator in subgraph.operators:
            if weights.kernel_places(operator):
                products = _products_among(self._output_parts(operator))
                self.mentions.update(set(map(_scope, products)))

    def _output_parts(self, operator: Operator) -> list[str]:
        if not operator.outputs:
            return []
        return _parts(self.subgraph.tensors[operator.outputs[0]].name)

    def _constant_parts(self, operator: Operator) -> list[str]:
        for index in operator.inputs:
            if index != ABSENT and index in self.constants:
                return _parts(self.constants[index].name)
        return []

    def name_of(self, operator: Operator) -> str:
        if operator.is_custom and not operator.is_flex:
            return operator.type  # which may stand for many layers
        parts = self._output_parts(operator)
        if not weights.kernel_places(operator):
            return parts[0] if parts else operator.type.lower()
        parts = parts or self._constant_parts(operator)
        if products := _products_among(parts):
            return min(products, key=lambda name: self.mentions[_scope(name)])
        return parts[0] if parts else operator.type.lower()


def of_operators(subgraph: Subgraph) -> list[str]:
    """A name for each op, in order. The names need not be unique."""
    namer = _OpNamer(subgraph)
    return [namer.name_of(operator) for operator in subgraph.operators]
