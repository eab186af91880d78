import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys

SOURCES: dict[str, str] = {}  # the text of each file of tfgauge/, by its path


class EmbeddedPackage(importlib.abc.SourceLoader):
    """Imports tfgauge from SOURCES, as if this file were a folder."""

    root = os.path.abspath(globals().get("__file__", "notebook cell"))

    def source_of(self, module: str) -> str | None:
        """The key of a module in SOURCES, if it is there."""
        stem = module.replace(".", "/")
        for name in f"{stem}.py", f"{stem}/__init__.py":
            if name in SOURCES:
                return name
        return None

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if self.source_of(fullname) is None:
            return None
        return importlib.util.spec_from_loader(fullname, self)

    def get_filename(self, fullname: str) -> str:
        return f"{self.root}/{self.source_of(fullname)}"

    def get_data(self, path: str) -> bytes:
        name = path[len(self.root) + 1 :].replace(os.sep, "/")
        if name not in SOURCES:
            raise FileNotFoundError(path)
        return SOURCES[name].encode()


sys.meta_path.insert(0, EmbeddedPackage())
