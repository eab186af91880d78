"""Which checkpoint of a folder is read, and --all."""

import csv
import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.builders import SHARD, export, save_tensors
from support.tools import error, result, run, sizes_result
from support.trained import classifier, fitted, flip, tf1_run, with_endless_heap
from tfgauge.commands.sizes import tensor_stats
from tfgauge.readers import run_folders
from tfgauge.readers.checkpoints import hdf5


def training_run(**weights_by_step):
    os.mkdir("run")
    for step, w in weights_by_step.items():
        tensors = {"w": w, "w/Adam": [9.0, 9.0], "b": [0.0]}
        save_tensors(f"run/ckpt-{step[1:]}", **tensors)
    return "run"


def size_of(*paths):
    return sum(map(os.path.getsize, paths))


def test_a_report_names_what_it_read_and_says_that_there_is_more():
    training_run(_9=[1.0, 2.0], _10=[1.0, 2.0], _100=[1.0, 2.0])
    for given, read in ("run", "ckpt-100"), ("run/ckpt-9.index", "ckpt-9"):
        report = run("checkpoint_sizes", given).out
        assert f"Read: run/{read} (V2 checkpoint)" in report
        assert "The folder run has 2 more checkpoints" in report
    done = run("checkpoint_sizes", "run", "--format", "csv")
    assert "run/ckpt-100" in done.err
    report = run("checkpoint_sizes", save_tensors(w=[1.0])).out
    assert "Read: ckpt" in report and "more checkpoint" not in report


def test_a_row_for_each_in_step_order():
    training_run(_9=[1.0, 2.0], _10=[1.0, 2.0], _100=[1.0, 2.0])
    Path("run/events").write_bytes(bytes(1000))
    found = sizes_result("run", "--all")
    rows = found["checkpoints"]
    assert [row["step"] for row in rows] == [9, 10, 100]
    for row in rows:
        size = size_of(row["path"] + ".index", row["path"] + SHARD)
        assert row["disk_bytes"] == sum(row["bytes_by_role"].values()) == size
        assert row["bytes_by_role"]["weights"] == 12
        assert row["bytes_by_role"]["optimizer"] == 8
    assert found["disk_bytes"] == size_of(*Path("run").iterdir())
    assert found["total_bytes"] == found["disk_bytes"] - 1000
    text = run("checkpoint_sizes", "run", "--all", "--format", "csv").out
    table = list(csv.DictReader(text.splitlines()))
    assert [(row["Step"], row["Weights"]) for row in table] == [
        (step, "12") for step in ("9", "10", "100")
    ]
    report = run("checkpoint_sizes", "run", "--all", "--top", 1).out
    assert "ckpt-100" in report and "ckpt-9" not in report
    assert "All 3" in report


def test_norms_and_movement_are_of_the_weights():
    training_run(_1=[3.0, 4.0], _2=[6.0, 8.0], _3=[np.nan, 1.0], _4=[0.0, 2.0])
    rows = sizes_result("run", "--all", "-stats", 1)["checkpoints"]
    figures = [
        [row[key] for row in rows]
        for key in ("weight_norm", "moved", "moved_relative")
    ]
    assert figures[0] == pytest.approx([5, 10, None, 2])
    assert figures[1] == pytest.approx([None, 5, None, None])
    assert figures[2] == pytest.approx([None, 1, None, None])
    assert rows[3]["zero_share"] == pytest.approx(2 / 3)


def test_where_it_went_wrong():
    good = [1.0, 2.0]
    training_run(_1=good, _2=good, _3=[np.nan, 1.0], _4=good, _5=good, _6=good)
    flip("run/ckpt-4" + SHARD, 0)
    os.truncate("run/ckpt-5.index", 20)
    os.remove("run/ckpt-6.index")  # as when a save is cut short
    done = run("checkpoint_sizes", "run", "--all", "--check", "--json", "r")
    assert done.status == 1
    assert "It began in run/ckpt-3 (step 3):\n  w has 1 NaN" in done.out
    assert "Last clean checkpoint before it: run/ckpt-2" in done.out
    rows = json.loads(Path("r").read_text())["checkpoints"]
    assert [row["is_damaged"] for row in rows] == [False] * 3 + [True] * 3
    assert [row["broken"] for row in rows[:4]] == [[], [], ["w"], ["w"]]
    assert "index is missing" in rows[5]["problems"][0]
    assert rows[5]["disk_bytes"] == 20
    assert run("checkpoint_sizes", "run", "--all").status == 2


@pytest.mark.parametrize(
    ("pattern", "steps"),
    [
        ("weights.{:02}-0.35.keras", [2, 9, 10]),
        ("resnet50_epoch{}.weights.h5", [2, 9, 10]),
        ("{}", [1699999999, 1700000000]),
    ],
)
def test_steps_in_the_names_of_keras_files_and_exports(pattern, steps):
    model = fitted(classifier())
    for step in reversed(steps):
        path = pattern.format(step)
        if path.endswith(".keras"):
            model.save(path)
        elif path.endswith(".h5"):
            model.save_weights(path)
        else:
            export(model, path)
    found = sizes_result(".", "--all")
    assert [row["step"] for row in found["checkpoints"]] == steps
    assert found["total_bytes"] == found["disk_bytes"]


def test_a_stored_step_orders_names_that_have_none():
    save_tensors("./best", w=[1.0], global_step=np.int64(70))
    save_tensors("./early", w=[1.0], global_step=np.int64(5))
    rows = sizes_result(".", "--all")["checkpoints"]
    assert [row["step"] for row in rows] == [5, 70]


def test_bad_input():
    assert "no checkpoint" in error("checkpoint_sizes", ".", "--all")
    training_run(_1=[1.0, 2.0], _2=[1.0, 2.0])
    assert "does not go with" in error(
        "checkpoint_sizes", "run", "--all", "--depth", 1
    )
    assert "will not be overwritten" in error(
        "checkpoint_sizes", "run", "--all", "--json", "run/ckpt-1.index"
    )


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        ("e1_step500 e1_step1000 e2_step1500", [500, 1000, 1500]),
        ("w.01.0.91 w.02.0.52 w.10.0.33", [1, 2, 10]),
        ("m-0.91-1 m-0.52-2 m-0.33-3", [1, 2, 3]),
        ("acc91_epoch1 acc95_epoch2 acc93_epoch3", [1, 2, 3]),
        ("m_500 m_1k m_2k", [500, 1000, 2000]),
        ("m_2024-01-31_23-59 m_2024-02-01_00-05", [None, None]),
    ],
)
def test_steps_among_other_numbers(names, steps):
    paths = [f"./{name}.npz" for name in names.split()]
    for age, path in enumerate(paths):
        np.savez(path, w=[1.0])
        os.utime(path, (age, age))
    os.symlink(paths[-1], "latest.npz")
    found = sizes_result(".", "--all")
    assert [row["path"] for row in found["checkpoints"]] == paths
    assert [row["step"] for row in found["checkpoints"]] == steps
    assert found["disk_bytes"] == size_of(*paths)
    os.remove("latest.npz")
    assert sizes_result(".")["model"] == paths[-1]


def test_movement_from_one_dtype_to_another():
    np.savez("m-1.npz", w=np.array([1, 2], "int8"))
    np.savez("m-2.npz", w=np.array([1 + 3, 2 + 4], "float32"))
    rows = sizes_result(".", "--all", "-stats", 1)["checkpoints"]
    assert rows[1]["moved"] == pytest.approx(5)


def test_a_check_never_overwrites_an_earlier_checkpoint():
    for step, value in (1, 1.0), (2, 2.0), (3, np.nan):
        np.savez(f"m-{step}.npz", w=[value])
    before = Path("m-2.npz").read_bytes()
    said = error("checkpoint_sizes", ".", "--check", "--json", "m-2.npz")
    assert "will not be overwritten" in said
    assert Path("m-2.npz").read_bytes() == before


def test_a_selection_of_nothing_is_not_a_failed_check():
    np.savez("m-1.npz", old=[1.0])
    np.savez("m-2.npz", new=[1.0])
    said = error("checkpoint_sizes", ".", "--check", "--include", "old")
    assert "match none" in said


def check(folder="."):
    """The exit status, and the paths that were checked."""
    done = run("checkpoint_sizes", folder, "--check", "--json", "-")
    checked = json.loads(done.out)["checked"]
    return done.status, [os.path.basename(each["path"]) for each in checked]


def aged(*paths):
    for age, path in enumerate(paths):
        os.utime(path, (age, age))


def test_every_command_takes_the_newest_by_one_order():
    for name in "pretrained", "finetuned":
        classifier().save(f"{name}.keras")
    aged("pretrained.keras", "finetuned.keras")
    assert sizes_result(".")["model"] == "./finetuned.keras"
    assert check() == (0, ["finetuned.keras"])
    os.truncate("finetuned.keras", 999)
    assert check() == (1, ["finetuned.keras", "pretrained.keras"])
    said = error("checkpoint_sizes", ".", "--save_inference", "small.keras")
    assert "finetuned.keras is a cut-off" in said


@pytest.mark.parametrize("broken", ["finetuned.npz", "epoch-2.npz"])
def test_a_file_written_later_is_checked_whatever_its_step(broken):
    np.savez("best.npz", w=[1.0], step=5000)
    np.savez(broken, w=[np.nan], step=10)
    aged("best.npz", broken)
    assert check() == (1, [broken, "best.npz"])


@pytest.mark.parametrize("state", [None, "ckpt-1", "ckpt-2"])
def test_a_checkpoint_without_its_index_fails(state):
    training_run(_1=[1.0, 2.0], _2=[1.0, 2.0])
    os.remove("run/ckpt-2.index")
    if state:
        Path("run/checkpoint").write_text(f'model_checkpoint_path: "{state}"')
    assert check("run") == (1, ["ckpt-2", "ckpt-1"])
    assert sizes_result("run")["model"] == "run/ckpt-1"
    if state != "ckpt-1":
        said = error("checkpoint_sizes", "run", "--save_inference", "small")
        assert "ckpt-2.index is missing" in said


def test_a_folder_as_other_systems_write_it():
    classifier().save("epoch-1.h5")
    Path("._epoch-1.h5").write_bytes(b"\0\5\x16\7")
    Path("._z.keras").write_bytes(b"\0\5\x16\7")
    os.makedirs("__MACOSX/epoch-3.h5")
    assert check() == (0, ["epoch-1.h5"])
    assert run("checkpoint_sizes", ".", "--all", "--check").status == 0
    os.rename("epoch-1.h5", "EPOCH-1.H5")
    assert result("model_prof", ".")["totals"]["params"] == 403
    Path("EPOCH-2.H5").write_bytes(Path("EPOCH-1.H5").read_bytes()[:999])
    assert check() == (1, ["EPOCH-2.H5", "EPOCH-1.H5"])
    assert run("checkpoint_sizes", ".", "--all", "--check").status == 1


def test_a_backup_is_the_last_clean_checkpoint():
    fitted(classifier()).save_weights("latest.weights.h5")
    shutil.copy("latest.weights.h5", "latest.weights.h5.bkp")
    assert check() == (0, ["latest.weights.h5"])
    os.truncate("latest.weights.h5", 999)
    assert check() == (1, ["latest.weights.h5", "latest.weights.h5.bkp"])
    report = run("checkpoint_sizes", ".", "--all", "--check").out
    assert "before it: ./latest.weights.h5.bkp" in report


def test_variables_directly_beside_their_saved_model():
    folder = Path(export(classifier()))
    for path in (folder / "variables").iterdir():
        path.rename(folder / path.name)
    (folder / "variables").rmdir()
    found = sizes_result(folder)
    assert found["bytes_by_role"]["weights"] == 4 * 403
    assert found["disk_bytes"] == size_of(
        *filter(Path.is_file, folder.iterdir())
    )
    assert result("model_prof", folder)["weights"] == f"{folder}/variables"


def statuses():
    done = run("checkpoint_sizes", ".", "--all", "--check", "--json", "-")
    rows = json.loads(done.out)["checkpoints"]
    return done.status, [row["is_damaged"] for row in rows]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_reader_that_crashes_or_hangs_costs_one_row(monkeypatch):
    monkeypatch.setattr(hdf5, "_PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(run_folders, "PATIENCE_SECONDS", 0.5)
    for step in range(1, 6):
        classifier().save(f"m-{step}.h5")
    with_endless_heap("m-1.h5")
    read_all = tensor_stats.read_all

    def unreliable(store, tensors):
        if "m-2" in store.path:
            os.abort()
        if "m-4" in store.path:
            sum(itertools.repeat(0))  # one call that never returns
        return read_all(store, tensors)

    monkeypatch.setattr(tensor_stats, "read_all", unreliable)
    assert statuses() == (1, [True, True, False, True, False])


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_what_is_not_read_is_neither_clean_nor_damaged():
    np.savez("m-1.npz", w=[1.0])
    with open("m-2.npz", "wb"):
        assert statuses() == (2, [False, False])
        assert check() == (2, ["m-2.npz", "m-1.npz"])
        report = run("checkpoint_sizes", ".", "--all", "--check").out
        assert "m-2.npz is being written" in report
    np.savez("m-2.npz", w=np.array([{}], object))
    assert statuses() == (2, [False, False])


def test_a_copy_is_not_made_of_a_disputed_newest():
    for name in "warmup-4", "warmup-5", "finetune-1":
        classifier().save(f"{name}.keras")
    aged("warmup-4.keras", "warmup-5.keras", "finetune-1.keras")
    said = error("checkpoint_sizes", ".", "--save_inference", "small.keras")
    assert "finetune-1.keras was written later" in said


def test_the_last_clean_one_is_of_the_run_that_broke():
    for name in "pretrained", "epoch-1", "epoch-2":
        classifier().save(f"{name}.keras")
    os.truncate("epoch-2.keras", 999)
    aged("pretrained.keras", "epoch-1.keras", "epoch-2.keras")
    assert check() == (1, ["epoch-2.keras", "epoch-1.keras"])


def test_a_history_or_a_data_set_is_not_the_newest():
    classifier().save("model.keras")
    np.savez("history.npz", loss=[np.nan])
    with h5py.File("data.h5", "w") as file:
        file["x"] = [np.nan]
    aged("model.keras", "history.npz", "data.h5")
    assert sizes_result(".")["model"] == "./model.keras"
    assert check() == (0, ["model.keras"])


def test_a_save_that_was_interrupted_fails():
    model = fitted(classifier())
    for epoch in 1, 2:
        model.save_weights(f"epoch-{epoch}.weights.h5")
    with h5py.File("epoch-2.weights.h5", "a") as file:
        del file["optimizer"]
    assert check() == (0, ["epoch-2.weights.h5"])
    with h5py.File("epoch-2.weights.h5", "a") as file:
        del file["layers/dense_1"]
    assert check() == (1, ["epoch-2.weights.h5", "epoch-1.weights.h5"])


@pytest.mark.parametrize("part", ["config", "layer"])
def test_an_archive_that_keras_could_not_load_fails(part):
    classifier().save("whole.keras")
    shutil.unpack_archive("whole.keras", "parts", "zip")
    if part == "config":
        os.truncate("parts/config.json", 99)
    else:
        with h5py.File("parts/model.weights.h5", "a") as file:
            del file["layers/dense_1"]
    os.rename(shutil.make_archive("rezipped", "zip", "parts"), "m.keras")
    for path in "parts", "m.keras":
        assert run("checkpoint_sizes", path, "--check").status == 1


def test_a_cut_off_graph_fails():
    export(classifier(), "served")
    tf1_run("./model")
    for path, graph in (
        ("served", "served/saved_model.pb"),
        ("model", "model.meta"),
    ):
        assert run("checkpoint_sizes", path, "--check").status == 0
        os.truncate(graph, os.path.getsize(graph) // 2)
        assert run("checkpoint_sizes", path, "--check").status == 1
