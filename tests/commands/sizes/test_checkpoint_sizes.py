"""checkpoint_sizes's listing, statistics, check and diff."""

import csv
import os
import statistics
import subprocess
import sys
from pathlib import Path

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from support import networks
from support.builders import (
    SHARD,
    checkpoint,
    dense,
    export,
    graph_file,
    needs_keras_3,
    placeholder,
    save_tensors,
    v1,
)
from support.tools import command, error, run, sizes_result
from support.trained import flip
from tfgauge.commands.sizes import tensor_stats
from tfgauge.readers.checkpoints import store


def stats(*args):
    return {
        t["name"]: t["stats"]
        for t in sizes_result(*args, "-stats", 1)["tensors"]
    }


def test_the_originals_lines():
    path = save_tensors(big=np.full((512, 256), 2, "f4"), step=np.int64(7))
    report = run("checkpoint_sizes", "-n", path, "-stats", 1).out
    assert report.split("\n\n")[1].splitlines() == [
        "   0.50 Mb           [512, 256]         0.50 Mb \t big",
        "   0.00 Mb                   []         0.50 Mb \t step",
        "Total size: 0.50 Mb",
        "-------------------------------------------------",
        "Statistics:",
        "                            2.000000    2.000000    2.000000 \t big",
        "                            7.000000    7.000000    7.000000 \t step",
    ]
    assert (
        "Statistics" not in run("checkpoint_sizes", "-n", path, "-stats", 0).out
    )


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", 16), ("bfloat16", 8), ("float16", 8), ("float8_e5m2", 4)],
)
def test_nan_and_inf(dtype, size):
    path = save_tensors(
        t=np.array([1, np.nan, np.inf, 2], getattr(ml_dtypes, dtype, dtype))
    )
    (tensor,) = sizes_result(path, "-stats", 1)["tensors"]
    assert (tensor["dtype"], tensor["bytes"]) == (dtype, size)
    assert tensor["stats"] == {
        "min": 1,
        "mean": 1.5,
        "max": 2,
        "std": 0.5,
        "nan": 1,
        "inf": 1,
        "zeros": 0,
    }
    assert run("checkpoint_sizes", path, "--check").status == 1


def test_constant_that_bloats_the_meta():
    found = sizes_result(
        checkpoint(lambda: v1.Variable(np.ones((512, 512), "f4"), name="big"))
    )
    assert found["tensors"][0]["bytes"] == 2**20
    assert (
        "constant big/Initializer/initial_value (1.00 MiB)"
        in found["warnings"][0]
    )


def test_every_path_gives_one_report_without_tensorflow():
    checkpoint(dense)
    Path("checkpoint").write_text(
        'model_checkpoint_path: "/their/disk/model.ckpt"'
    )
    names = (
        ".",
        "checkpoint",
        *(f"model.ckpt{end}" for end in ("", ".index", ".meta", SHARD)),
    )
    url = f"file://{os.getcwd()}/"
    reports = {
        run("checkpoint_sizes", name).out.replace(url, "")
        for name in (*names, f"{url}model.ckpt")
    }
    assert len(reports) == 1 and "[3, 5]" in reports.pop()
    done = subprocess.run(
        [
            sys.executable,
            "-X",
            "importtime",
            *command("checkpoint_sizes", ".", "--check")[1:],
        ],
        capture_output=True,
        text=True,
    )
    assert "clean" in done.stdout and " tensorflow" not in done.stderr


def test_other_formats():
    value = np.arange(6, dtype="f4").reshape(2, 3)
    np.savez("w.npz", w=value)
    checkpoint(lambda: v1.Variable(value, name="w"), "old", write_version=1)
    graph_file(lambda: placeholder([1, 2]) @ tf.constant(value, name="w"))
    save_tensors("ram://folder/ckpt", w=value)
    for path in "w.npz", "old", "graph.pb", "ram://folder/ckpt":
        assert stats(path)["w"]["mean"] == 2.5
        assert sizes_result(path)["bytes_by_role"]["weights"] == 24
    path = export(networks.stack((2,), keras.layers.Dense(3, name="mine")))
    assert "mine/kernel)" in run("checkpoint_sizes", path).out


@needs_keras_3
def test_bfloat16_in_a_keras_file():
    networks.stack(
        (2,), keras.layers.Dense(3, dtype="bfloat16", kernel_initializer="ones")
    ).save("m.keras")
    first = sizes_result("m.keras", "-stats", 1)["tensors"][0]
    assert (first["dtype"], first["bytes"], first["stats"]["mean"]) == (
        "bfloat16",
        12,
        1,
    )


def test_statistics_are_accurate_across_pieces(monkeypatch):
    monkeypatch.setattr(store, "PIECE_BYTES", 4096)
    monkeypatch.setattr(tensor_stats, "SPAN_BYTES", 3 * 4096)
    rng = np.random.default_rng(0)
    tensors = {
        "offset": (1e6 + rng.random(50_001)).astype("f4"),
        "half": np.full(70_000, 60000, "f2"),
        "ints": rng.integers(-9, 9, 9999),
    }
    found = stats(
        save_tensors(
            **tensors,
            huge=np.array([1e308, -1e308]),
            z=np.array([3 + 4j, 0]),
            none=np.zeros(0),
            text=["a"],
        )
    )
    for name, array in tensors.items():
        wide = array.astype(np.longdouble)
        assert [found[name][k] for k in ("mean", "std")] == pytest.approx(
            [wide.mean(), wide.std()], 1e-9
        )
        assert found[name]["zeros"] == (array == 0).sum()
    assert (found["huge"]["mean"], found["huge"]["std"]) == (0, 1e308)
    assert (found["z"]["max"], found["none"]["mean"], found["text"]) == (
        5,
        None,
        None,
    )


@pytest.mark.parametrize(("at", "name"), [(1, "a"), (-1, "b")])
def test_damage_is_named(at, name):
    path = save_tensors(a=np.ones(9, "f4"), b=["some", "text"])
    flip(path + SHARD, at)
    done = run("checkpoint_sizes", path, "--check")
    assert (
        done.status == 1
        and f"  {name} is damaged: its data fails its checksum" in done.out
    )
    assert run("checkpoint_sizes", path, "-stats", 1).status == 2
    os.truncate(path + SHARD, 40)
    assert (
        "b is damaged: its data is cut off"
        in run("checkpoint_sizes", path, "--check").out
    )


def test_last_clean_checkpoint_of_a_folder():
    for step, value in (8, 1.0), (9, 2.0), (10, np.nan), (11, np.inf):
        save_tensors(f"./ckpt-{step}", w=[value])
    for _ in range(2):
        done = run("checkpoint_sizes", ".", "--check")
        assert (
            done.status == 1 and "Last clean checkpoint: ./ckpt-9" in done.out
        )
        os.truncate("ckpt-11.index", 20)  # as when a save is cut short


@pytest.mark.parametrize("suffix", [".keras", ".weights.h5"])
@pytest.mark.parametrize("bytes_written", [0, 3, 1000])
def test_last_clean_keras_file_of_a_folder(suffix, bytes_written):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    save = model.save if suffix == ".keras" else model.save_weights
    for epoch in 1, 2:
        save(f"epoch-{epoch}{suffix}")
    os.truncate(f"epoch-2{suffix}", bytes_written)
    done = run("checkpoint_sizes", ".", "--check")
    assert done.status == 1
    assert f"Last clean checkpoint: ./epoch-1{suffix}" in done.out
    assert f"epoch-2{suffix}" in error("checkpoint_sizes", ".")


def test_diff():
    same = {"same": [1.0, np.nan], "text": ["a"]}
    old = save_tensors(
        "./a", **same, gone=[1], wider=[1], half=[1.0], moved=[3.0, 4.0]
    )
    new = save_tensors(
        "./b",
        **same,
        fresh=[1],
        wider=[1, 2],
        half=np.ones(1, "f2"),
        moved=[3.0, 4.5],
    )
    found = sizes_result(old, "--diff", new)["diff"]
    assert {
        kind: sorted(e["name"] for e in entries)
        for kind, entries in found.items()
        if entries
    } == {
        "added": ["fresh"],
        "removed": ["gone"],
        "reshaped": ["wider"],
        "retyped": ["half"],
        "changed": ["moved"],
        "unchanged": ["same", "text"],
    }
    assert found["changed"] == [
        {"name": "moved", "max_abs": 0.5, "relative": 0.1}
    ]
    assert (
        "10.000% of its norm" in run("checkpoint_sizes", old, "--diff", new).out
    )


def test_narrowing_and_formats():
    path = save_tensors(
        **{
            "a/x": np.ones(3, "f4"),
            "a/y": np.ones(2, "f4"),
            "b/x": np.ones(4, "f4"),
        }
    )
    assert [
        (s["name"], s["bytes"])
        for s in sizes_result(path, "--depth", 1)["scopes"]
    ] == [("a", 20), ("b", 16)]
    assert [t["name"] for t in sizes_result(path, "--top", 1)["tensors"]] == [
        "b/x"
    ]
    flags = ["--include", "x", "--exclude", "^b", "--format", "csv"]
    report = run("checkpoint_sizes", path, *flags).out
    rows = csv.DictReader(report.splitlines())
    assert [(row["name"], row["bytes"]) for row in rows] == [("a/x", "12")]
    assert (
        "| b | 1 | 16 |"
        in run(
            "checkpoint_sizes", path, "--depth", 1, "--format", "markdown"
        ).out
    )


def test_bad_input():
    os.mkdir("empty")
    assert "It is empty" in error("checkpoint_sizes", "empty")
    path = save_tensors(w=[1.0])
    assert "is an input" in error(
        "checkpoint_sizes", path, "--json", path + SHARD
    )
    assert "no regex" in error("checkpoint_sizes", path, "--include", "(")
    Path(path + SHARD).write_text(
        "version https://git-lfs.github.com/spec/v1\n"
    )
    assert "Git LFS" in error("checkpoint_sizes", path, "-stats", 1)
    os.remove(path + SHARD)
    assert "is missing" in error("checkpoint_sizes", path, "--check")
    assert (
        sizes_result(path)["tensors"][0]["bytes"] == 4
    )  # the index alone still lists
    os.truncate(path + ".index", 60)
    assert "cut off" in error("checkpoint_sizes", path)


def test_diff_of_nan_and_of_large_integers():
    old = save_tensors("./a", n=np.array([2**60, -(2**62)]), w=[3.0, 4.0])
    new = save_tensors(
        "./b", n=np.array([2**60 + 1, -(2**62)]), w=[np.nan, 5.0]
    )
    n, w = sizes_result(old, "--diff", new)["diff"]["changed"]
    assert (n["max_abs"], w["max_abs"], w["non_finite"]) == (1, 1, 1)


def test_many_small_tensors_each_have_their_own_statistics():
    rng = np.random.default_rng(0)
    tensors = {f"t{i}": rng.normal(i, 1, 6) for i in range(1200)}
    tensors["t5"][:2] = 0
    tensors["t7"] *= 1e120
    tensors["t9"][0] = np.nan
    found = stats(save_tensors(**tensors))
    for name, values in tensors.items():
        finite = [float(value) for value in values if np.isfinite(value)]
        assert found[name] == pytest.approx(
            {
                "min": min(finite),
                "mean": statistics.mean(finite),
                "max": max(finite),
                "std": statistics.pstdev(finite),
                "nan": 6 - len(finite),
                "inf": 0,
                "zeros": finite.count(0),
            },
            rel=1e-12,
        )
