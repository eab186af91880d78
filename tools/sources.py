"""The files that make up a copy of tfgauge, by their path in that copy."""

import ast
from pathlib import Path, PurePosixPath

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


def _part_of(name: str) -> str:
    """The folder or module directly under tfgauge/ that holds this file."""
    return PurePosixPath(name).parts[1].removesuffix(".py")


def _imported_parts(source: bytes) -> set[str]:
    """The folders and modules directly under tfgauge/ that this imports."""
    parts = set()
    for statement in ast.walk(ast.parse(source)):
        if not isinstance(statement, ast.ImportFrom):
            continue
        for alias in statement.names:
            path = f"{statement.module}.{alias.name}".split(".")
            if path[0] == "tfgauge":
                parts.add(path[1])
    return parts


def needed_by(script: Path) -> Files:
    """The folders of the package that a script uses, each of them whole."""
    files = package_files()
    imports: dict[str, set[str]] = {}
    for name, source in files.items():
        imported = imports.setdefault(_part_of(name), set())
        if name.endswith(".py"):
            imported |= _imported_parts(source)

    needed = {"__init__"}
    todo = _imported_parts(script.read_bytes())
    while todo:
        part = todo.pop()
        needed.add(part)
        todo |= imports.get(part, set()) - needed

    # No script imports the modules of the Python interface, but its users do.
    for part, imported in imports.items():
        if f"tfgauge/{part}.py" in files and imported <= needed:
            needed.add(part)
    return {
        name: source
        for name, source in files.items()
        if _part_of(name) in needed
    }


def write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
