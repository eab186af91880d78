"""Note which layer makes which ops, while a model is traced.

Scopes cannot tell: TensorFlow renames them, and a layer may be called
`einsum` or `while`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any

from tfgauge.base.errors import UserError

_MOST_UNROLLED_STEPS = 10_000
# The names of the graphs in which Keras calls a layer to learn its shapes.
_SCRATCH_GRAPH = re.compile("scratch_graph|^build_graph")


@dataclasses.dataclass
class RecordedCall:
    layer: object  # a Block or a Keras layer
    ops: range = range(0)  # their places in the graph's list of operations
    outputs: list[Any] = field(default_factory=list)  # tensors
    inner: list[RecordedCall] = field(default_factory=list)


def _steps_to_unroll(layer: Any, args: tuple[Any, ...]) -> int:
    """Keras 3 unrolls a TimeDistributed too, if its length is fixed."""
    is_of_keras_3 = hasattr(layer, "stateless_call")
    is_distributed = is_of_keras_3 and type(layer).__name__ == "TimeDistributed"
    if not is_distributed and getattr(layer, "unroll", False) is not True:
        return 0
    shape: Any = getattr(args[0], "shape", None) if args else None
    rank = getattr(shape, "rank", None) or 0  # a KerasTensor's shape has none
    return (shape[1] or 0) if rank > 2 else 0


class Recorder:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.top = RecordedCall(None)
        self._under_way = [self.top]
        self._unrolled_steps = 0
        self._refusal: UserError | None = None

    def _is_in_scratch_graph(self) -> bool:
        """Do new ops go elsewhere than to the traced graph or its functions?"""
        import tensorflow as tf

        graph = tf.compat.v1.get_default_graph()
        while graph is not None and graph is not self.graph:
            if _SCRATCH_GRAPH.search(getattr(graph, "name", "")):
                return True
            graph = getattr(graph, "outer_graph", None)
        return graph is None

    def call(self, layer: object, function: Callable[[], Any]) -> Any:
        """Return what `function` does, which is to call this layer."""
        import tensorflow as tf

        if self._under_way[-1].layer is layer or self._is_in_scratch_graph():
            return function()
        recorded = RecordedCall(layer)
        first = self.graph.num_operations()
        self._under_way.append(recorded)
        try:
            result = function()
        finally:
            self._under_way.pop()
        recorded.ops = range(first, self.graph.num_operations())
        returned = tf.nest.flatten(result)
        real = (tf.Tensor, tf.SparseTensor, tf.RaggedTensor)  # no KerasTensor
        recorded.outputs = [item for item in returned if isinstance(item, real)]
        if recorded.outputs:
            self._under_way[-1].inner.append(recorded)
        return result

    def _limit_unrolling(self, layer: Any, args: tuple[Any, ...]) -> None:
        """Before the call, since each step takes Keras tens of milliseconds."""
        steps = self._unrolled_steps + _steps_to_unroll(layer, args)
        if steps > _MOST_UNROLLED_STEPS:
            self._refusal = UserError(
                f"With {layer.name}, Keras would unroll {steps:,} steps of "
                f"this model, and the limit is {_MOST_UNROLLED_STEPS:,}."
            )
            raise self._refusal
        if steps > self._unrolled_steps and not self._is_in_scratch_graph():
            self._unrolled_steps = steps

    @contextlib.contextmanager
    def watching(self, base_class: Any) -> Iterator[None]:
        """Record the calls of every instance of a class of Keras."""
        original = base_class.__call__

        # With Keras's module as its own, AutoGraph leaves it alone.
        @functools.wraps(original)
        def watched(layer: Any, *args: Any, **kwargs: Any) -> Any:
            self._limit_unrolling(layer, args)
            function = functools.partial(original, layer, *args, **kwargs)
            return self.call(layer, function)

        base_class.__call__ = watched
        try:
            yield
        finally:
            base_class.__call__ = original
            if self._refusal:  # as it was before Keras added to its message
                raise self._refusal
