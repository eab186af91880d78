"""Package tfgauge as files: `vendor DEST`, `single DEST`, or `requirements`."""

import configparser
import sys
from pathlib import Path

import single_file
import sources
import vendor


def print_requirements() -> None:
    """What .venv needs: no tfgauge, which could hide a missing file."""
    config = configparser.ConfigParser()
    config.read(sources.ROOT / "setup.cfg")
    print(config["options"]["install_requires"])
    print(config["options.extras_require"]["dev"])


def main(command: str, destination: str = "") -> None:
    if command == "requirements":
        print_requirements()
        return
    if not destination:
        sys.exit("error: say where, as in: make vendor DEST=../my_repo/tools")
    folder = Path(destination).expanduser()
    try:
        if command == "vendor":
            vendor.copy_to(folder)
        else:
            single_file.write_all(folder)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
