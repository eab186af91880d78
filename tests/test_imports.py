"""Imports go one way, as docs/code.md says."""

import ast
import configparser
import re
import subprocess
import sys

import pytest

from support.tools import ROOT, TOOLS

SCRIPTS = ROOT / "scripts"
PACKAGE = SCRIPTS / "tfgauge"
FOLDERS = ["base", "readers", "core", "graph", "from_keras", "lite", "commands"]
# Each tool's own folder in commands/, and then those that it may use.
COMMANDS = {
    "checkpoint_sizes": ["sizes"],
    "model_prof": ["profile"],
    "cost_analysis": ["cost"],
    "thread_bench": ["threads"],
    "compare_runs": ["compare", "profile"],
    "html_report": ["page", "sizes", "profile", "cost", "threads"],
}


def imported_names(path):
    """The dotted name of all that a file imports, also inside functions."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


def imported_under(package, path):
    """The names that a file imports directly below a package."""
    return {
        name.removeprefix(f"{package}.").split(".")[0]
        for name in imported_names(path)
        if name.startswith(f"{package}.")
    }


def folders_in(parent, pattern="*/__init__.py"):
    return [path.parent for path in parent.glob(pattern)]


def test_every_folder_is_known_here_to_pip_and_to_the_docs():
    assert {folder.name for folder in folders_in(PACKAGE)} == set(FOLDERS)
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    packages = config["options"]["packages"].split()
    tree = (ROOT / "docs" / "code.md").read_text()
    for folder in folders_in(PACKAGE, "*/**/__init__.py"):
        assert ".".join(folder.relative_to(SCRIPTS).parts) in packages
        assert f" {folder.name}/" in tree


@pytest.mark.parametrize("folder", FOLDERS[:-1])
def test_a_folder_imports_only_from_those_above_it(folder):
    allowed = {*FOLDERS[: FOLDERS.index(folder) + 1], "__version__"}
    for path in (PACKAGE / folder).rglob("*.py"):
        assert imported_under("tfgauge", path) <= allowed, path


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_imports_no_other_tool(tool):
    commands = PACKAGE / "commands"
    every = {folder.name for folder in folders_in(commands)}
    own = COMMANDS[tool][0]
    for path in [SCRIPTS / f"{tool}.py", *(commands / own).glob("*.py")]:
        used = imported_under("tfgauge.commands", path) & every
        assert used <= set(COMMANDS[tool]), path


def test_common_imports_no_tool():
    assert "commands" not in imported_under("tfgauge", ROOT / "common.py")


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("tfgauge.graph.counting.counting", "tfgauge.graph.running.session"),
        ("tfgauge.rules", "tfgauge.graph.running.session"),
        (
            "tfgauge.commands.cost.prediction",
            "tfgauge.commands.cost.calibration",
        ),
        (
            "tfgauge.commands.threads.worker_process",
            "tfgauge.commands.model_flags",
        ),
        ("tfgauge.commands.threads.workers", "tfgauge.commands.model_flags"),
        ("checkpoint_sizes", "numpy"),
    ],
)
def test_what_a_module_does_without(module, unwanted):
    code = f"import sys, {module}; sys.exit({unwanted!r} in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=SCRIPTS, check=True)


def test_no_test_file_imports_another():
    for path in (ROOT / "tests").rglob("*.py"):
        for name in imported_names(path):
            assert not re.search(r"(^|\.)test_", name), path
