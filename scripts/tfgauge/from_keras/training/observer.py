"""Watch a train_step() as it is traced: its gradients, and its optimizers.

Each is put in a name scope, by which graph/training/phases.py knows it.
"""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfgauge.base import patches, tf_private
from tfgauge.base.errors import UserError, name_a_few, worded
from tfgauge.from_keras import restoring
from tfgauge.from_keras.layers.blocks import Recorder
from tfgauge.from_keras.tracing import without_autograph
from tfgauge.graph import empty_variables
from tfgauge.graph.training import forward, phases
from tfgauge.readers.protos.nodes import node_of
from tfgauge.readers.protos.walk import reach


def with_autograph(function: Any) -> Any:
    """As if it were written inside the function that is being traced."""
    return tf_private.autographed(function, tf_private.autograph_status())


def _inlining_call(recorder: Recorder) -> Callable[..., Any]:
    """A tf.function would hide its layers, and keep this trace for later. One
    that a layer hands to XLA stays, as it does in a forward pass."""
    original = tf_private.Function.__call__

    @without_autograph
    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        if recorder.is_in_a_layer and function.function_spec.jit_compile:
            return original(function, *args, **kwargs)
        return with_autograph(function.python_function)(*args, **kwargs)

    return call


class Gradient(NamedTuple):
    target: Any
    unreached: list[Any]  # the variables that got none

    def obstacle(self) -> str:
        """This adds ops to the graph."""
        import tensorflow as tf

        targets = tf.nest.flatten(self.target)
        with targets[0].graph.as_default() as graph:
            handles = [graph.capture(each.handle) for each in self.unreached]
            return forward.describe(targets, handles)


def _optimizer_classes() -> set[type]:
    """All that are defined, since a step may get its own from anywhere."""
    import tensorflow as tf

    bases = [tf.compat.v1.train.Optimizer]
    for name in "keras", "tf_keras":
        if package := sys.modules.get(name):
            bases += package.optimizers.Optimizer.__mro__
            if not hasattr(package, "ops"):  # Keras 2
                bases.append(package.optimizers.legacy.Optimizer)
    bases = [each for each in bases if hasattr(each, "apply_gradients")]
    return reach(bases, type.__subclasses__)


class Observer:
    """`choose` gives the optimizer that is to work in the place of each. One
    that does is restored when `cleanup` is closed."""

    def __init__(
        self, choose: Callable[[Any], Any], cleanup: contextlib.ExitStack
    ) -> None:
        self.gradients: list[Gradient] = []
        self.applied: dict[int, Any] = {}  # by the id of the one called
        self.variables: list[Any] = []  # that those optimizers have made
        self._choose = choose
        self._cleanup = cleanup
        self._is_updating = False

    def _note(self, target: Any, sources: Any, gradients: Any) -> None:
        import tensorflow as tf

        wanted = tf.nest.flatten(sources)
        pairs = zip(wanted, tf.nest.flatten(gradients), strict=False)
        unreached = [
            source
            for source, gradient in pairs
            if gradient is None and hasattr(source, "handle")
        ]
        self.gradients.append(Gradient(target, unreached))
        if unreached and len(unreached) == len(wanted):
            raise UserError(
                f"No gradient can be built: {self.gradients[-1].obstacle()}.",
                worded("Choose an earlier output with {-o}."),
            )

    def _watched_gradient(self, recorder: Recorder) -> Callable[..., Any]:
        import tensorflow as tf

        original = tf.GradientTape.gradient

        @without_autograph
        def gradient(
            tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
        ) -> Any:
            if recorder.is_in_a_layer:  # so it is part of the forward pass
                return original(tape, target, sources, *args, **kwargs)
            # A layer that is called now is being recomputed.
            with (
                tf.name_scope(phases.BACKWARD_SCOPE),
                patches.replaced(recorder, "is_paused", True),
            ):
                found = original(tape, target, sources, *args, **kwargs)
            self._note(target, sources, found)
            return found

        return gradient

    def _watched_update(self, original: Any, name: str) -> Callable[..., Any]:
        import tensorflow as tf

        @without_autograph
        def update(called: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_updating:  # one method or optimizer calls another
                return original(called, *args, **kwargs)
            if id(called) not in self.applied:
                with tf.init_scope():
                    self.applied[id(called)] = self._choose(called)
                self._cleanup.enter_context(restoring.all_restored(called))
            method = getattr(self.applied[id(called)], name)
            with contextlib.ExitStack() as stack:
                stack.enter_context(
                    patches.replaced(self, "_is_updating", True)
                )
                stack.enter_context(tf.name_scope(phases.UPDATE_SCOPE))
                # Its slots are made in the graph, or outside it.
                for scope in contextlib.nullcontext, tf.init_scope:
                    with scope():
                        stack.enter_context(
                            empty_variables.without_allocating(self.variables)
                        )
                return method(*args, **kwargs)

        return update

    @contextlib.contextmanager
    def watching(self, recorder: Recorder) -> Iterator[None]:
        import tensorflow as tf

        self.gradients.clear()  # a step that makes variables is traced twice
        gradient = self._watched_gradient(recorder)
        replacements = [
            (tf.GradientTape, "gradient", gradient),
            (tf_private.Function, "__call__", _inlining_call(recorder)),
        ]
        for each in _optimizer_classes():
            for name in vars(each).keys() & {"apply", "apply_gradients"}:
                update = self._watched_update(vars(each)[name], name)
                replacements.append((each, name, update))
        with contextlib.ExitStack() as stack:
            for replacement in replacements:
                stack.enter_context(patches.replaced(*replacement))
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            yield

    def why_untrained(self) -> str:
        for gradient in self.gradients:
            paths = [getattr(v, "path", v.name) for v in gradient.unreached]
            if paths:
                names = name_a_few(map(node_of, paths), 3)
                return f"No gradient reaches {names}: {gradient.obstacle()}."
        return ""
