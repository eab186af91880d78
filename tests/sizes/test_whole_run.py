"""Which checkpoint of a folder is read, and --all."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

from support.builders import SHARD, export, save_tensors
from support.tools import error, run, sizes_result
from support.trained import classifier, fitted, flip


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
        assert "The folder run has 2 more checkpoint(s)" in report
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
