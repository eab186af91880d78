"""Leave the calling program's logging and random state as they were."""

import contextlib
import random
import sys
from collections.abc import Iterator

from tfgauge.base import tf_logs
from tfgauge.base.errors import UserError
from tfgauge.base.wording import in_python


@contextlib.contextmanager
def _same_random_numbers() -> Iterator[None]:
    """Keras draws a seed for each layer that it makes."""
    import numpy as np

    of_python = random.getstate()
    of_numpy = np.random.get_state()
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


@contextlib.contextmanager
def _with_tf_functions() -> Iterator[None]:
    """A program that is being debugged may have turned tracing off."""
    tf = sys.modules.get("tensorflow")
    if tf is None:
        yield
        return
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(False)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(was_eager)


@contextlib.contextmanager
def visiting() -> Iterator[None]:
    """Around a call from Python. The program's settings are as they were
    afterwards, and an error speaks of the call's arguments."""
    try:
        with tf_logs.restored(), _same_random_numbers(), _with_tf_functions():
            tf_logs.silence_python()
            yield
    except UserError as error:
        raise UserError(
            in_python(error.cause), in_python(error.advice)
        ) from None
