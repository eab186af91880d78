"""What makes a script a command."""

import os
import subprocess
import sys

import numpy as np
import pytest

from support.builders import checkpoint, dense
from support.tools import ROOT, TOOLS, command, process


def test_native_abort_becomes_a_message():
    code = (
        "import os, sys; from absl import flags; from tfgauge.base import cli; "
    )
    code += (
        "sys.exit(cli.run(lambda _: os.abort(), flags.FlagValues(), '', "
        "None, guard=True))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=ROOT / "scripts",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "SIGABRT" in done.stderr


def test_stdout_closed_early():
    np.savez("w.npz", **{f"t{i}": np.ones(1) for i in range(3000)})
    with subprocess.Popen(
        command("checkpoint_sizes", "w.npz"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


@pytest.mark.parametrize("tool", TOOLS)
def test_help_and_errors_without_tensorflow(tool):
    for flag, status in ("--help", 0), ("--version", 0), ("--nonsense", 2):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *command(tool, flag)[1:]],
            capture_output=True,
            text=True,
        )
        assert done.returncode == status
        assert " tensorflow" not in done.stderr


@pytest.mark.slow
def test_ascii_locale_accents_and_a_quiet_stderr():
    os.mkdir("modèle à moi")
    checkpoint(dense, "modèle à moi/m")
    env = os.environ | {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "TF_ENABLE_ONEDNN_OPTS": "1",
    }
    del env["TF_CPP_MIN_LOG_LEVEL"]
    done = process("model_prof", "modèle à moi/", "--steps", 1, env=env)
    assert (done.returncode, done.stderr) == (0, "")
