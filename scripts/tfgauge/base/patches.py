"""Change something of another library's for a moment, and put it back."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def functions_run_eagerly(eagerly: bool) -> Iterator[None]:
    """Whether a tf.function is run in place of being traced. This does not
    import TensorFlow."""
    tf = sys.modules.get("tensorflow")
    if tf is None:
        yield
        return
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(eagerly)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
