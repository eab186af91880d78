"""Keep TensorFlow's log noise out of the reports."""

import contextlib
import gc
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator

_LOGGERS = ("tensorflow", "absl")
_STDERR = 2  # the file descriptor, to which native code writes


def silence_python() -> None:
    warnings.simplefilter("ignore")
    for name in _LOGGERS:
        logging.getLogger(name).disabled = True


def silence() -> None:
    """Turn the logs off. It must come before TensorFlow's import."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    silence_python()


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Undo silence() in Python's warnings and logs when the block ends."""
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    were_disabled = [logger.disabled for logger in loggers]
    try:
        with warnings.catch_warnings():
            yield
    finally:
        for logger, disabled in zip(loggers, were_disabled, strict=True):
            logger.disabled = disabled


def _is_silenced() -> bool:
    return os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3"


@contextlib.contextmanager
def native_output_silenced() -> Iterator[None]:
    """After silence(), drop what native code prints at any log level."""
    if not _is_silenced():
        yield
        return
    saved_stderr = os.dup(_STDERR)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(saved_stderr, _STDERR)
        os.close(saved_stderr)


def import_tensorflow() -> None:
    """Import TensorFlow with no output, if silence() has been called."""
    if "tensorflow" in sys.modules or not _is_silenced():
        return
    # The import makes many long-lived objects and little garbage, so it is
    # faster with the collector off.
    gc.disable()
    try:
        with native_output_silenced():
            importlib.import_module("tensorflow")
        gc.freeze()
    finally:
        gc.enable()
