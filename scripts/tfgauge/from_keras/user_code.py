"""The user's own Python: the files of --import, and a PATH of FILE.py:NAME."""

import contextlib
import dataclasses
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import field
from types import ModuleType
from typing import Any

from tfgauge.base import files, patches
from tfgauge.base.errors import (
    Message,
    UserError,
    did_you_mean,
    first_line,
    worded,
)
from tfgauge.readers.keras.network import dicts_in, is_entry

_KERAS_MODULE = re.compile(r"(keras|tf_keras|tensorflow|keras_core)(\..+)?")


def is_keras_module(module: str) -> bool:
    return bool(_KERAS_MODULE.fullmatch(module))


# The methods by which a model has a training step of its own.
STEP_METHODS = ("train_step", "compute_loss", "compute_metrics")


def overrides(a_class: Any, *methods: str) -> bool:
    """Has the class one of these that is not Keras's?"""
    for ancestor in getattr(a_class, "__mro__", ()):
        is_users = not is_keras_module(ancestor.__module__)
        if is_users and not vars(ancestor).keys().isdisjoint(methods):
            return True
    return False


@dataclasses.dataclass
class UserCode:
    names: dict[str, Any] = field(default_factory=dict)  # all that it defines
    runs_lambdas: bool = False  # the model's file is trusted too

    def custom_objects(self) -> dict[str, Any]:
        """Its classes and functions, less those that it took from Keras."""
        found = {}
        for name, value in self.names.items():
            module = getattr(value, "__module__", None) or ""
            if callable(value) and not is_keras_module(module):
                found[name] = value
        return found

    def find(self, registered_name: str) -> Any:
        """A class or function, registered with Keras or not, or None."""
        import keras

        own_name = registered_name.rpartition(">")[2]
        registered = keras.utils.get_custom_objects()
        for found in (
            registered.get(registered_name),
            self.custom_objects().get(own_name),
            registered.get(f"Custom>{own_name}"),
        ):
            if found is not None:
                return found
        return None


def where(error: BaseException) -> str:
    """The last line of the user's own that the error passed through."""
    if isinstance(error, SyntaxError):
        return ""  # its message says
    here = os.path.dirname(os.path.dirname(__file__))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        name = frame.filename
        is_library = name.startswith(("<", here, sys.prefix, sys.base_prefix))
        if not is_library and not re.search("site-packages|__autograph", name):
            return f" ({os.path.basename(name)}, line {frame.lineno})"
    return ""


def _first_cause(error: BaseException) -> BaseException:
    """Keras wraps what goes wrong in a from_config()."""
    while error.__context__ and not error.__suppress_context__:
        error = error.__context__
    return error


@contextlib.contextmanager
def kept_apart() -> Iterator[None]:
    """The user's code sees none of our flags, and prints beside the report."""
    with (
        patches.replaced(sys, "argv", sys.argv[:1]),
        contextlib.redirect_stdout(sys.stderr),
    ):
        yield


@contextlib.contextmanager
def running(what: str) -> Iterator[None]:
    """Around the user's code, whose failure becomes a short error."""
    try:
        with kept_apart():
            yield
    except UserError:
        raise
    except (Exception, SystemExit) as failure:
        error = _first_cause(failure)
        cause = f"{type(error).__name__}: {first_line(error)}{where(error)}"
        raise UserError(f"{what} failed: {cause}.") from None


@contextlib.contextmanager
def _importable(folder: str) -> Iterator[None]:
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)


def _run_file(path: str) -> ModuleType:
    """As a module that can import its neighbours, and that they can import."""
    path = os.path.abspath(path)
    name = os.path.splitext(os.path.basename(path))[0]
    loaded = sys.modules.get(name)
    if loaded is not None and getattr(loaded, "__file__", None) != path:
        name = f"_user_{name}"  # another module has its name
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UserError(f"{path} is not a Python file.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    with _importable(os.path.dirname(path)):
        spec.loader.exec_module(module)
    return module


def load_module(source: str) -> ModuleType:
    """A Python file, or a module that is installed or in the working folder."""
    path = files.tidy(source)
    is_file = path.endswith(".py") or os.sep in path
    if is_file and not os.path.isfile(path):
        raise UserError(f"{source}: no such file.")
    with running(f"Importing {source}"), _importable(os.getcwd()):
        return _run_file(path) if is_file else importlib.import_module(source)


def add_module(code: UserCode, module: ModuleType) -> None:
    for name, value in vars(module).items():
        if not name.startswith("__"):
            code.names[name] = value


def load(sources: Sequence[str], runs_lambdas: bool) -> UserCode:
    code = UserCode(runs_lambdas=runs_lambdas)
    for source in sources:
        add_module(code, load_module(source))
    return code


def named_by(path: str, code: UserCode) -> Any:
    """What FILE.py:NAME or MODULE:NAME names. Its module is added to `code`."""
    source, _, name = path.rpartition(":")
    thing: Any = load_module(source)
    add_module(code, thing)
    for part in name.split("."):
        if not hasattr(thing, part):
            hint = did_you_mean(part, [n for n in dir(thing) if n[0] != "_"])
            raise UserError(f"{source} has no {name}.{hint}")
        thing = getattr(thing, part)
    return thing


def _can_be_imported(module: str) -> bool:
    """Only its top package is looked for, which runs none of its code."""
    package = module.partition(".")[0]
    is_a_name = all(part.isidentifier() for part in module.split("."))
    is_ours = package in ("__main__", "common", "tfgauge")
    if not is_a_name or is_ours or package in sys.stdlib_module_names:
        return False
    with _importable(os.getcwd()), contextlib.suppress(ValueError):
        return importlib.util.find_spec(package) is not None
    return False


def import_hint(stored: Any, code: UserCode, given: Sequence[str]) -> str:
    """The --import that would load the classes and functions that a file's
    config names and lacks, as far as their modules are on this machine."""
    modules = []
    for entry in filter(is_entry, dicts_in(stored)):
        registered = str(entry.get("registered_name") or entry["class_name"])
        name = str(entry["config"]) if registered == "function" else registered
        # Keras 2 records no module, but a class may be registered as pkg>Name.
        module = str(entry.get("module") or "builtins")
        if module == "builtins":
            module = name.rpartition(">")[0]
        if not is_keras_module(module) and code.find(name) is None:
            modules.append(module)
    found = [
        module
        for module in dict.fromkeys(modules)
        if module not in given and _can_be_imported(module)
    ]
    if not found:
        return ""
    flags = Message(
        " ".join(f"--import {module}" for module in found), f"imports={found}"
    )
    return worded(
        "The file names code that is installed here: pass {flags}.", flags=flags
    )
