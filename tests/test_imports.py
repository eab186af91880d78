"""Imports go one way, as each folder's __init__.py says."""

import ast
import re
import subprocess
import sys

import pytest

from support.tools import ROOT

SCRIPTS = ROOT / "scripts"
PACKAGE = SCRIPTS / "tfgauge"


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
