"""What one Keras wrote is read to the same outputs with either installed."""

import os
import subprocess

import pytest

from support import keras_zoo
from support.tools import ROOT

# `make test-oldest` names the interpreter that has the other Keras.
OTHER_PYTHON = os.environ.get("OTHER_KERAS_PYTHON")
needs_both = pytest.mark.skipif(not OTHER_PYTHON, reason="needs both Kerases")


def with_the_other_keras(action, folder):
    paths = os.pathsep.join(str(ROOT / name) for name in ("scripts", "tests"))
    done = subprocess.run(
        [OTHER_PYTHON, "-m", "support.keras_zoo", action, folder],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return done.stdout.split()


@pytest.mark.parametrize("build", keras_zoo.MODELS)
def test_files_of_this_keras(build, tmp_path):
    for path in keras_zoo.write(build, tmp_path):
        keras_zoo.check(path)


@needs_both
def test_the_other_keras_reads_files_of_this_one(tmp_path):
    written = []
    for build in keras_zoo.MODELS:
        written += [path.name for path in keras_zoo.write(build, tmp_path)]
    assert with_the_other_keras("check", tmp_path) == sorted(written)


@needs_both
def test_this_keras_reads_files_of_the_other_one(tmp_path):
    with_the_other_keras("write", tmp_path)
    paths = keras_zoo.files_in(tmp_path)
    assert len(paths) > len(keras_zoo.BOTH)
    for path in paths:
        keras_zoo.check(path)
