"""Reading disturbs nobody, and says truly why it could not be done."""

import errno
import io
import json
import os
import subprocess
import sys
import tempfile
import threading
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from support.builders import SHARD, save_tensors
from support.tools import error, process, result, run, sizes_result, slow
from support.trained import (
    EXAMPLES,
    classifier,
    fitted,
    flip,
    save,
    with_endless_heap,
)
from tfgauge import common
from tfgauge.base import files
from tfgauge.commands.sizes import tensor_stats
from tfgauge.errors import UserError
from tfgauge.model import Request
from tfgauge.readers.checkpoints import archives, hdf5
from tfgauge.runner import Runner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

TAKES_A_LOCK = """
import fcntl, sys
fcntl.flock(open(sys.argv[1], "rb"), fcntl.LOCK_EX | fcntl.LOCK_NB)
"""


def during_the_read(monkeypatch, action):
    read_all = tensor_stats.read_all

    def interrupted(*arguments):
        yield from read_all(*arguments)
        action()

    monkeypatch.setattr(tensor_stats, "read_all", interrupted)


def test_no_lock_is_held(monkeypatch):
    path = save(classifier(), "best.h5")
    words = [sys.executable, "-c", TAKES_A_LOCK, path]
    during_the_read(monkeypatch, lambda: subprocess.run(words, check=True))
    assert run("checkpoint_sizes", path, "--check").status == 0


@pytest.mark.parametrize("path", ["best.h5", slow("best.keras")])
def test_checks_beside_a_real_fit(path):
    model = fitted(classifier())
    model.save(path)
    epochs = []
    callbacks = [
        keras.callbacks.ModelCheckpoint(path),
        keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, logs: epochs.append(epoch)
        ),
    ]
    training = threading.Thread(
        target=model.fit,
        args=(EXAMPLES, np.ones((8, 3))),
        kwargs={"epochs": 30, "callbacks": callbacks, "verbose": 0},
    )
    training.start()
    while training.is_alive():
        done = process("checkpoint_sizes", path, "--check")
        if done.returncode:
            assert (done.returncode, done.stdout) == (2, "")
            assert "is being written" in done.stderr
    assert len(epochs) == 30
    assert run("checkpoint_sizes", path, "--check").status == 0


@pytest.mark.parametrize("path", ["m.h5", "m.keras", "m.npz", "./ckpt"])
def test_a_file_that_changes_meanwhile_is_not_clean(path, monkeypatch):
    def write():
        if path == "m.npz":
            np.savez(path, w=[1.0])
        elif path == "./ckpt":
            save_tensors(path, w=[1.0])
        else:
            classifier().save(path)

    write()
    for name in os.listdir():
        os.utime(name, (0, 0))
    during_the_read(monkeypatch, write)
    assert "is being written" in error("checkpoint_sizes", path, "--check")


@pytest.mark.parametrize("path", ["m.h5", "m.keras"])
@pytest.mark.parametrize("tool", ["checkpoint_sizes", "model_prof"])
def test_a_writer_that_has_paused_has_damaged_nothing(path, tool):
    whole = Path(save(classifier(), path)).read_bytes()
    with open(path, "wb", buffering=0) as file:
        assert "is being written" in error(tool, path)
        file.write(whole[:2000])
        assert "is being written" in error(tool, path)
    assert "damaged" in error(tool, path)


def test_weights_are_not_taken_from_a_later_save():
    request = Request(save(classifier(), "m.h5"))
    os.utime("m.h5", (0, 0))
    job = common.prepare(common.load_model(request), request)
    save(classifier(), "m.h5")
    with pytest.raises(UserError, match="being written"):
        Runner(job, common.session_config(request))


def rezipped(path, copy, method):
    with (
        zipfile.ZipFile(path) as old,
        zipfile.ZipFile(copy, "w", method) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    return copy


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_needs_no_temporary_space(method, monkeypatch):
    path = rezipped(save(classifier(), "m.keras"), "copy.keras", method)
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    found = sizes_result(path, "--check")
    assert found["bytes_by_role"]["weights"] == 4 * 403
    assert found["checked"][0]["problems"] == []


def test_a_deflated_member_can_be_read_in_any_order(monkeypatch):
    monkeypatch.setattr(archives, "_BLOCK_BYTES", 1000)
    rng = np.random.default_rng(0)
    data = rng.bytes(20_000) + bytes(90_000) + rng.bytes(77) + bytes(9_000)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("member", data)
    with archives.open_in_place("a.zip", "member") as member:
        for start in [len(data) - 10, *rng.integers(0, len(data), 200)]:
            member.seek(start)
            assert member.read(2500) == data[start : start + 2500]


def test_the_checksum_of_weights_that_are_read_in_place():
    model = classifier()
    data = Path(save(model, "m.keras")).read_bytes()
    flip("m.keras", data.index(model.get_weights()[0].tobytes()))
    done = run("checkpoint_sizes", "m.keras", "--check")
    assert done.status == 1 and "model.weights.h5 is damaged" in done.out
    other = save(model, "other.keras")
    assert "damaged" in error("checkpoint_sizes", other, "--diff", "m.keras")


@pytest.mark.parametrize("name", ["m.h5", "m.keras", "m.npz", "ckpt" + SHARD])
def test_a_failing_disk_is_no_damage(name, monkeypatch):
    class Failing(io.FileIO):
        """Its start and its end can be read."""

        def readinto(self, buffer):
            if 3000 < self.tell() < os.path.getsize(name) - 3000:
                raise OSError(errno.EIO, "Input/output error")
            return super().readinto(buffer)

    weights = np.ones(2**20)
    if name == "m.npz":
        np.savez(name, w=weights)
    elif name.startswith("ckpt"):
        save_tensors(w=weights)
    else:
        classifier().save(name)
    monkeypatch.setattr(
        files, "open_binary", lambda path: io.BufferedReader(Failing(path), 512)
    )
    said = error("checkpoint_sizes", name, "--check")
    assert "Input/output error" in said and "damaged" not in said


# HDF5 files that list well, and that Keras could not load.


def claiming_too_much(path):
    with h5py.File(path) as file:
        kernel = file["model_weights/body"]
        while isinstance(kernel, h5py.Group):
            kernel = kernel[max(kernel)]
        place = kernel.id.get_offset().to_bytes(8, "little")
    data = Path(path).read_bytes()
    size_at = data.index(place + (4 * 6 * 40).to_bytes(8, "little")) + 8
    flip(path, size_at + 7)


def with_a_dangling_link(path):
    with h5py.File(path, "r+") as file:
        del file["model_weights/head"]
        file["model_weights/head"] = h5py.ExternalLink("gone.h5", "head")


def without_a_layer(path):
    with h5py.File(path, "r+") as file:
        del file["model_weights/head"]


def with_a_broken_config(path):
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = json.dumps({"config": {}})[:-1]


@pytest.mark.parametrize(
    "spoil",
    [
        claiming_too_much,
        with_a_dangling_link,
        without_a_layer,
        with_a_broken_config,
        with_endless_heap,
    ],
)
def test_damage_outside_the_values(spoil, monkeypatch):
    monkeypatch.setattr(hdf5, "_PATIENCE_SECONDS", 0.5)
    path = save(classifier(), "m.h5")
    assert result("model_prof", path)["totals"]["params"] == 403
    spoil(path)
    done = run("checkpoint_sizes", path, "--check")
    assert done.status == 1 and "damaged" in done.out
    assert "damaged" in error("model_prof", path)
