"""Keep TensorFlow's log noise out of the reports."""

import gc
import importlib
import os
import sys


def turn_on() -> None:
    """Ask for quiet. It must come before TensorFlow's import."""
    import logging
    import warnings

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.simplefilter("ignore")
    for name in "tensorflow", "absl":
        logging.getLogger(name).disabled = True


def import_tensorflow() -> None:
    """The import itself prints a few lines at any log level, oneDNN's for
    one."""
    if (
        "tensorflow" in sys.modules
        or os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3"
    ):
        return
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        gc.disable()  # it makes much that lasts, and no garbage to speak of
        importlib.import_module("tensorflow")
        gc.freeze()
    finally:
        gc.enable()
        os.dup2(stderr, 2)
        os.close(stderr)
