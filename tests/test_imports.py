"""Imports go one way, as each folder's __init__.py says."""

import ast
import configparser
import re
import subprocess
import sys

import pytest

from support.tools import ROOT, TOOLS

SCRIPTS = ROOT / "scripts"
PACKAGE = SCRIPTS / "tfgauge"
# Each may import only from those before it.
SHARED = """
    base results graphdef lite_files checkpoints formats graph
    keras_files keras_layers keras_models run xla shapes formulas count lite
    training calls
""".split()
OWNERS = {
    "profile": "model_prof",
    "tfprof": "model_prof",
    "sizes": "checkpoint_sizes",
    "shrink": "checkpoint_sizes",
    "kernels": "cost_analysis",
    "memory": "cost_analysis",
    "cost": "cost_analysis",
    "threads": "thread_bench",
    "compare": "compare_runs",
    "page": "html_report",
}
CALLS = {
    "profiling": "model_prof",
    "model_analysis": "model_prof",
    "batch_sizes": "cost_analysis",
}
FOLDERS = [*SHARED, *OWNERS]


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


def imported_parts(path):
    """The folders and top modules of tfgauge, and the scripts, it imports."""
    parts = set()
    for name in imported_names(path):
        first, *rest = name.split(".")
        if first == "tfgauge":
            parts.update(rest[:1])
        elif first in (*TOOLS, "common"):
            parts.add(first)
    return parts - {"__version__"}


def allowed_by_its_docstring(folder):
    text = (PACKAGE / folder / "__init__.py").read_text()
    sentence = text.partition("It may import")[2]
    return set(re.findall(r"\w+", sentence)) & set(FOLDERS)


def test_every_folder_is_known_here_to_pip_and_to_the_docs():
    found = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert found == set(FOLDERS)
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    for folder in FOLDERS:
        assert f"tfgauge.{folder}" in config["options"]["packages"].split()
        assert f" {folder}/ " in (ROOT / "docs" / "code.md").read_text()


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_those_above_it(folder):
    allowed = allowed_by_its_docstring(folder)
    above = FOLDERS[: FOLDERS.index(folder)]
    of_other_tools = {
        other for other, tool in OWNERS.items() if tool != OWNERS.get(folder)
    }
    assert allowed <= set(above) - of_other_tools
    for path in (PACKAGE / folder).glob("*.py"):
        assert imported_parts(path) <= allowed | {folder}, path


@pytest.mark.parametrize("tool", TOOLS)
def test_a_script_imports_no_other_tool(tool):
    own = {part for part, owner in (OWNERS | CALLS).items() if owner == tool}
    if tool == "compare_runs":  # which counts models as a user's program would
        own.add("profiling")
    assert imported_parts(SCRIPTS / f"{tool}.py") <= {*SHARED, *own, "common"}


@pytest.mark.parametrize(("module", "tool"), CALLS.items())
def test_a_call_from_python_imports_only_its_own_tool(module, tool):
    own = {part for part, owner in (OWNERS | CALLS).items() if owner == tool}
    assert imported_parts(PACKAGE / f"{module}.py") <= {*SHARED, *own, "common"}


def test_common_imports_no_tool():
    assert imported_parts(ROOT / "common.py") <= set(SHARED)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("tfgauge.count.counting", "tfgauge.run.session"),
        ("tfgauge.rules", "tfgauge.run.session"),
        ("tfgauge.cost.prediction", "tfgauge.kernels.calibration"),
        ("tfgauge.threads.worker_process", "tfgauge.graph.model_flags"),
        ("tfgauge.threads.workers", "tfgauge.graph.model_flags"),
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
