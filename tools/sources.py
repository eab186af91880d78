"""The files that make up a copy of tfgauge, by their path in that copy."""

import ast
import functools
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = sorted((ROOT / "scripts").glob("*.py"))
Files = dict[str, bytes]

_SUFFIXES = (".py", ".js", ".css", ".html")


def package_files() -> Files:
    """The code of the tfgauge/ folder, with common.py put into it."""
    files = {"tfgauge/common.py": (ROOT / "common.py").read_bytes()}
    for path in sorted((ROOT / "scripts" / "tfgauge").rglob("*")):
        if path.suffix in _SUFFIXES:
            name = path.relative_to(ROOT / "scripts").as_posix()
            files[name] = path.read_bytes()
    return files


def _files_of(module: str, files: Files) -> set[str]:
    """What importing this dotted name reads: each package on the way to it, the
    module, and a package's static files."""
    parts = module.split(".")
    found = set()
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        found |= {f"{stem}.py", f"{stem}/__init__.py"}
        if f"{stem}/static/page.html" in files:
            found |= {n for n in files if n.startswith(f"{stem}/static/")}
    return {name for name in found if name in files}


@functools.cache
def _imported_names(source: bytes) -> set[str]:
    """The dotted names that this code imports, also in functions or by name."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Constant) and "tfgauge." in str(node.value):
            names.add(str(node.value))
    return names


def _imports(source: bytes, files: Files) -> set[str]:
    names = _imported_names(source)
    return {path for name in names for path in _files_of(name, files)}


def needed_by(script: Path) -> Files:
    """The modules of the package that a script uses."""
    files = package_files()
    # The package's own __init__.py names the Python calls of every tool.
    imports = {
        name: _imports(source, files)
        for name, source in files.items()
        if name.endswith(".py") and name != "tfgauge/__init__.py"
    }
    needed: set[str] = set()
    todo = _imports(script.read_bytes(), files)
    while todo:
        name = todo.pop()
        needed.add(name)
        todo |= imports.get(name, set()) - needed

    # No script imports the modules of the Python interface, but its users do.
    for name, imported in imports.items():
        if name.count("/") == 1 and imported <= needed:
            needed.add(name)
    return {name: source for name, source in files.items() if name in needed}


def write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
