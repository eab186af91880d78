"""Follow the shapes of what TensorLists and TensorArrays hold.

TensorFlow loses them when a model was built with a free batch size. The
tensors here are those of the scratch graph in inference.py.
"""

from typing import Any, NamedTuple

from tfgauge.base.shapes import FREE, Shape
from tfgauge.formulas.rules import ValueOf
from tfgauge.graphdef.nodes import Node, attr

SymbolicTensor = Any

_MIXED = (FREE,)  # the element shape of a list whose elements differ
_CREATES = ("TensorListReserve", "TensorArray")
_WRITES = ("TensorListSetItem", "TensorArrayWrite", "TensorArrayScatter")
_READS_ONE = ("TensorListGetItem", "TensorArrayRead")


class ListContents(NamedTuple):
    element: Shape = None  # None until something is written
    length: int = FREE
    # A loop pushes what its gradient needs. This refers to the one tensor that
    # all pushes were of, which stands for that of any iteration.
    pushed: Any = None

    def admits(self, other: "ListContents") -> bool:
        """Does the other agree with all that is known of this one?"""
        same_element = self.element in (None, other.element)
        same_push = self.pushed in (None, other.pushed)
        same_length = self.length in (FREE, other.length)
        return same_element and same_push and same_length


def known_shape(tensor: SymbolicTensor | None) -> Shape:
    """The tensor's shape if all of it is known, and else None."""
    if tensor is None or not tensor.shape.is_fully_defined():
        return None
    return tuple(tensor.shape.as_list())


def unknown_tensor(dtype: Any, shape: Any = None) -> SymbolicTensor:
    """A tensor of which no value is known."""
    import tensorflow as tf

    return tf.compat.v1.placeholder(dtype or tf.variant, shape)


class ListTracker:
    def __init__(self, value_of: ValueOf) -> None:
        self.value_of = value_of
        # By the id of a TensorList's handle, or a TensorArray's flow tensor.
        self._contents: dict[int, ListContents] = {}

    def is_list(self, tensor: SymbolicTensor | None) -> bool:
        return id(tensor) in self._contents

    def contents(self, tensor: SymbolicTensor) -> ListContents:
        return self._contents.get(id(tensor), ListContents())

    def copy(self, source: SymbolicTensor, target: SymbolicTensor) -> None:
        """Note that the target is the same list as the source, if it is one."""
        if self.is_list(source):
            self._contents[id(target)] = self.contents(source)

    def concerns(self, node: Node, inputs: list[SymbolicTensor]) -> bool:
        is_list_op = node.op.startswith(("TensorList", "TensorArray"))
        return is_list_op or any(map(self.is_list, inputs))

    def follow(
        self,
        node: Node,
        inputs: list[SymbolicTensor],
        outputs: list[SymbolicTensor],
    ) -> list[SymbolicTensor]:
        """Note what an op puts into a list. Returns the op's outputs, with a
        better shape on whatever it takes out of one."""
        op = node.op.removesuffix("V3")
        if op in ("ZerosLike", "AddN") and any(map(self.is_list, inputs)):
            self._contents[id(outputs[0])] = self._summed(inputs)
        if not op.startswith(("TensorList", "TensorArray")) or not outputs:
            return outputs
        is_array = op.startswith("TensorArray")
        before = self.contents(inputs[-1] if is_array else inputs[0])
        if op in _CREATES:
            self._contents[id(outputs[-1])] = self._created(node, is_array)
        elif op == "TensorListFromTensor":
            if shape := known_shape(inputs[0]):
                self._contents[id(outputs[0])] = ListContents(
                    shape[1:], shape[0]
                )
        elif op == "TensorListPushBack":
            self._contents[id(outputs[0])] = _pushed(before, inputs[1])
        elif op == "TensorListPopBack":
            self._contents[id(outputs[0])] = before._replace(length=FREE)
            if before.pushed is not None:
                return [outputs[0], before.pushed.deref()]
        elif op in _WRITES:
            self._contents[id(outputs[0])] = _written(node, before, inputs[2])
        else:
            taken = _taken_out(op, before, inputs, outputs[0].dtype)
            if taken is not None:
                return [taken, *outputs[1:]]
        return outputs

    def _summed(self, lists: list[SymbolicTensor]) -> ListContents:
        """Gradients that are lists are added up item by item."""
        every = [self.contents(each) for each in lists]
        elements = {each.element for each in every} - {None}
        element = _MIXED if len(elements) > 1 else next(iter(elements), None)
        return ListContents(element, max(each.length for each in every))

    def _created(self, node: Node, is_array: bool) -> ListContents:
        length = self.value_of(node.input[0] if is_array else node.input[1])
        if length is None or attr(node, "dynamic_size"):
            return ListContents()
        return ListContents(length=int(length))


def _written(
    node: Node, before: ListContents, item: SymbolicTensor
) -> ListContents:
    element = known_shape(item)
    if element and "Scatter" in node.op:  # it writes a stack of elements
        element = element[1:]
    if element is None or before.element not in (None, element):
        element = _MIXED
    may_grow = attr(node, "resize_if_index_out_of_bounds")
    return ListContents(element, FREE if may_grow else before.length)


def _pushed(before: ListContents, item: SymbolicTensor) -> ListContents:
    is_only_item = before.element is None or before.pushed == item.ref()
    return ListContents(_MIXED, FREE, item.ref() if is_only_item else None)


def _taken_out(
    op: str, contents: ListContents, inputs: list[SymbolicTensor], dtype: Any
) -> SymbolicTensor | None:
    """What an op reads from a list, if its contents determine that."""
    import tensorflow as tf

    element = contents.element
    length = contents.length
    if op in ("TensorArraySize", "TensorListLength") and length >= 0:
        return tf.constant(length)
    if element is None or element == _MIXED:
        return None
    if op in _READS_ONE:
        return unknown_tensor(dtype, element)
    if op == "TensorListStack" and length >= 0:
        return unknown_tensor(dtype, (length, *element))
    if op == "TensorArrayGather" and (indices := known_shape(inputs[1])):
        return unknown_tensor(dtype, (indices[0], *element))
    return None
