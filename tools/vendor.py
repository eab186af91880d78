"""Copy the scripts and tfgauge/ into another repository, or update a copy."""

import hashlib
import json
from pathlib import Path, PurePosixPath

import sources
from sources import Files

# The SHA-256 of each file that was copied, by which an update knows it again.
RECORD = "tfgauge/vendored.json"


def _all_files() -> Files:
    files = sources.package_files()
    for script in sources.SCRIPTS:
        files[script.name] = script.read_bytes()
    for name in "tfgauge/py.typed", "tfgauge/.gitignore":
        files[name] = (sources.ROOT / "scripts" / name).read_bytes()
    return files


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_record(folder: Path) -> dict[str, str]:
    """The digests of an earlier copy's files; none if there is no copy."""
    path = folder / RECORD
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_text())
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise ValueError(f"{path} is damaged. Nothing was copied.")
    return {name: record[name] for name in record if _stays_inside(name)}


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def _in_the_way(
    folder: Path, files: Files, record: dict[str, str]
) -> list[str]:
    """What an update would replace or delete, and is not an unedited file of
    an earlier copy."""
    found = set()
    for name in files.keys() | record.keys():
        for parent in PurePosixPath(name).parents:
            if (folder / parent).is_file():
                found.add(str(parent))
        path = folder / name
        if path.is_symlink() or path.is_dir():
            found.add(name)
        elif path.exists():
            content = path.read_bytes()
            up_to_date = content == files.get(name)
            if not up_to_date and _digest(content) != record.get(name):
                found.add(name)
    return sorted(found)


def _delete(folder: Path, name: str) -> None:
    """Delete a file, its bytecode, and the folders that this leaves empty."""
    path = folder / name
    path.unlink(missing_ok=True)
    cache = path.parent / "__pycache__"
    for compiled in cache.glob(f"{path.stem}.*.pyc"):
        compiled.unlink()
    for emptied in cache, path.parent:
        if emptied.is_dir() and not any(emptied.iterdir()):
            emptied.rmdir()


def copy_to(folder: Path) -> None:
    """Copy everything. Only an unedited earlier copy is ever replaced."""
    files = _all_files()
    record = _read_record(folder)
    if names := _in_the_way(folder, files, record):
        raise ValueError(
            f"nothing was copied. In {folder}, these are not tfgauge's, or "
            f"were edited: {', '.join(names)}. Move them, or name another DEST."
        )
    sources.write(folder, files)
    for name in record.keys() - files.keys():
        _delete(folder, name)
    digests = {name: _digest(content) for name, content in files.items()}
    (folder / RECORD).write_text(json.dumps(digests, indent=1) + "\n")
    print(f"Copied {len(sources.SCRIPTS)} scripts and tfgauge/ to {folder}.")
