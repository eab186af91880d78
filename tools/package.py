"""Hand tfgauge on as files: `vendor DEST`, `single DEST`, or `requirements`."""

import configparser
import hashlib
import json
import re
import sys
import tempfile
import zipapp
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = sorted((ROOT / "scripts").glob("*.py"))
RECORD = "tfgauge/vendored.json"  # what was copied, to know it again
MAIN = (
    "import sys\n\nfrom {} import main\n\nif __name__ == '__main__':\n    "
    "sys.exit(main())\n"
)


def files_of(script: Path) -> dict[str, bytes]:
    """A script and the files that its docstring lists, by path in a copy."""
    listing = script.read_text().partition("beside it:")[2].partition("\n\n")[0]
    found = {script.name: script.read_bytes()}
    for name in re.findall(r"\S+", listing):
        folder = ROOT if name == "common.py" else ROOT / "scripts" / "tfgauge"
        found[f"tfgauge/{name}"] = (folder / name).read_bytes()
    return found


def write(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def vendor(dest: Path) -> None:
    """Copy everything. Only an unedited earlier copy is ever replaced."""
    files = {"tfgauge/py.typed": b""}
    for script in SCRIPTS:
        files |= files_of(script)
    earlier = (
        json.loads((dest / RECORD).read_text())
        if (dest / RECORD).exists()
        else {}
    )

    def is_ours(name: str) -> bool:
        path = dest / name
        if path.is_symlink() or not path.is_file():
            return False
        return path.read_bytes() == files.get(name) or digest(
            path.read_bytes()
        ) == earlier.get(name)

    there = [n for n in files if (dest / n).exists() or (dest / n).is_symlink()]
    if foreign := [name for name in there if not is_ours(name)]:
        sys.exit(
            f"error: nothing was copied. In {dest}, these are not tfgauge's, "
            f"or were edited: {', '.join(foreign)}. Move them, or name another "
            "DEST."
        )
    for name in earlier.keys() - files.keys():
        if re.fullmatch(r"(tfgauge/)?[\w.]+", name) and is_ours(name):
            (dest / name).unlink()
    record = json.dumps(
        {name: digest(data) for name, data in files.items()}, indent=1
    )
    write(dest, files | {RECORD: record.encode()})
    print(f"Copied {len(SCRIPTS)} scripts and tfgauge/ to {dest}.")


def single(dest: Path) -> None:
    dest.mkdir(parents=True, exist_ok=True)
    for script in SCRIPTS:
        target = dest / f"{script.stem}.pyz"
        with tempfile.TemporaryDirectory() as folder:
            main = {"__main__.py": MAIN.format(script.stem).encode()}
            write(Path(folder), files_of(script) | main)
            zipapp.create_archive(
                folder, target, "/usr/bin/env python3", compressed=True
            )
        print(target)


def requirements() -> None:
    """What .venv needs. It holds no tfgauge, which could hide a missing
    file."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    print(
        config["options"]["install_requires"],
        config["options.extras_require"]["dev"],
    )


if __name__ == "__main__":
    command, *rest = sys.argv[1:]
    if command == "requirements":
        requirements()
    elif not any(rest):
        sys.exit("error: say where, as in: make vendor DEST=../my_repo/tools")
    else:
        try:
            {"vendor": vendor, "single": single}[command](
                Path(rest[0]).expanduser()
            )
        except (OSError, ValueError) as error:
            sys.exit(f"error: {error}")
