import csv
import os
import random
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import google_crc32c
import keras
import ml_dtypes
import networks
import numpy as np
import pytest
import tensorflow as tf
from support import (
    checkpoint,
    command,
    dense,
    error,
    export,
    graph_file,
    needs_keras_3,
    placeholder,
    result,
    run,
    v1,
    variable,
)

from tfgauge.base.data_types import numpy_dtype
from tfgauge.checkpoints import bundle_index, encoding, store
from tfgauge.checkpoints.bundle_store import BundleStore
from tfgauge.checkpoints.encoding import join_crcs, masked_crc, read_varint
from tfgauge.sizes import tensor_stats

SHARD = ".data-00000-of-00001"


def save(prefix="./ckpt", **tensors):
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    return prefix


def sizes(*args):
    return result("checkpoint_sizes", *args)


def stats(*args):
    return {t["name"]: t["stats"] for t in sizes(*args, "-stats", 1)["tensors"]}


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 1
    Path(path).write_bytes(data)


def test_the_originals_lines():
    path = save(big=np.full((512, 256), 2, "f4"), step=np.int64(7))
    assert run("checkpoint_sizes", "-n", path, "-stats", 1).out.splitlines()[
        :7
    ] == [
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


def trained_dense():
    model = networks.stack((100,), keras.layers.Dense(100))
    model.compile("adam", "mse")
    model.train_on_batch(np.ones((1, 100)), np.ones((1, 100)))
    return model


@pytest.mark.parametrize(
    "form", ["TF1", "TF2", "TF2 by any name", "m.keras", "m.weights.h5"]
)
def test_weights_and_adam_slots(form):
    def build():
        y = placeholder([1, 100]) @ variable("w", [100, 100]) + variable(
            "b", [100]
        )
        v1.train.AdamOptimizer().minimize(y, v1.train.create_global_step())

    model, path = trained_dense(), form
    if form == "TF1":
        path = checkpoint(build)
    elif form.startswith("TF2"):
        name = "optimizer" if form == "TF2" else "a"
        path = tf.train.Checkpoint(model=model, **{name: model.optimizer}).save(
            "./ckpt"
        )
    else:
        model.save(path) if path.endswith("keras") else model.save_weights(path)
    found = sizes(path)
    assert (
        found["bytes_by_role"]["weights"] == found["inference_bytes"] == 40_400
    )
    assert found["bytes_by_role"]["optimizer"] == 80_800
    on_disk = [
        f for f in os.listdir() if not f.endswith((".meta", "checkpoint"))
    ]
    assert sum(found["bytes_by_role"].values()) == sum(
        map(os.path.getsize, on_disk)
    )


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", 16), ("bfloat16", 8), ("float16", 8), ("float8_e5m2", 4)],
)
def test_nan_and_inf(dtype, size):
    path = save(
        t=np.array([1, np.nan, np.inf, 2], getattr(ml_dtypes, dtype, dtype))
    )
    (tensor,) = sizes(path, "-stats", 1)["tensors"]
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


def test_iterator_state_and_moving_averages():
    iterator = iter(tf.data.Dataset.range(1000).shuffle(500))
    next(iterator)
    by_role = sizes(tf.train.Checkpoint(it=iterator).save("./it"), "--check")[
        "bytes_by_role"
    ]
    assert by_role["weights"] == 0 and by_role["iterator"] > 500 * 8

    def build():
        v1.train.ExponentialMovingAverage(0.9).apply([variable("w", [3])])
        variable("bn/moving_mean", [2])

    by_role = sizes(checkpoint(build))["bytes_by_role"]
    assert (by_role["weights"], by_role["moving_averages"]) == (12 + 8, 12)


def test_constant_that_bloats_the_meta():
    found = sizes(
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
    reports = {
        run("checkpoint_sizes", name).out
        for name in (*names, f"file://{os.getcwd()}/model.ckpt")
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
    save("ram://folder/ckpt", w=value)
    for path in "w.npz", "old", "graph.pb", "ram://folder/ckpt":
        assert stats(path)["w"]["mean"] == 2.5
        assert sizes(path)["bytes_by_role"]["weights"] == 24
    path = export(networks.stack((2,), keras.layers.Dense(3, name="mine")))
    assert "mine/kernel)" in run("checkpoint_sizes", path).out


@needs_keras_3
def test_bfloat16_in_a_keras_file():
    networks.stack(
        (2,), keras.layers.Dense(3, dtype="bfloat16", kernel_initializer="ones")
    ).save("m.keras")
    first = sizes("m.keras", "-stats", 1)["tensors"][0]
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
        save(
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
    path = save(a=np.ones(9, "f4"), b=["some", "text"])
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
        save(f"./ckpt-{step}", w=[value])
    for _ in range(2):
        done = run("checkpoint_sizes", ".", "--check")
        assert (
            done.status == 1 and "Last clean checkpoint: ./ckpt-9" in done.out
        )
        os.truncate("ckpt-11.index", 20)  # as when a save is cut short


def test_diff():
    same = {"same": [1.0, np.nan], "text": ["a"]}
    old = save("./a", **same, gone=[1], wider=[1], half=[1.0], moved=[3.0, 4.0])
    new = save(
        "./b",
        **same,
        fresh=[1],
        wider=[1, 2],
        half=np.ones(1, "f2"),
        moved=[3.0, 4.5],
    )
    found = sizes(old, "--diff", new)["diff"]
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
    path = save(
        **{
            "a/x": np.ones(3, "f4"),
            "a/y": np.ones(2, "f4"),
            "b/x": np.ones(4, "f4"),
        }
    )
    assert [
        (s["name"], s["bytes"]) for s in sizes(path, "--depth", 1)["scopes"]
    ] == [("a", 20), ("b", 16)]
    assert [t["name"] for t in sizes(path, "--top", 1)["tensors"]] == ["b/x"]
    rows = list(
        csv.DictReader(
            run(
                "checkpoint_sizes",
                path,
                "--include",
                "x",
                "--exclude",
                "^b",
                "--format",
                "csv",
            ).out.splitlines()
        )
    )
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
    path = save(w=[1.0])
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
        sizes(path)["tensors"][0]["bytes"] == 4
    )  # the index alone still lists
    os.truncate(path + ".index", 60)
    assert "cut off" in error("checkpoint_sizes", path)


def random_checkpoint(rng):
    """Whole tensors of every dtype, and slices along any axis."""
    names, specs, parts, values = [], [], [], {}
    dtypes = (
        "float32 float64 int8 uint16 int64 bool complex64 bfloat16 float16 "
        "string"
    ).split()
    for i in range(rng.randint(1, 12)):
        shape = [
            rng.choice([1, 2, 3, 70, 130]) for _ in range(rng.randint(0, 2))
        ]
        dtype = rng.choice(dtypes)
        numbers = np.random.default_rng(i).integers(0, 200, shape)
        texts = np.vectorize(lambda n: b"x" * n, [object])
        value = (
            texts(numbers)
            if dtype == "string"
            else numbers.astype(numpy_dtype(dtype))
        )
        values[f"scope/t{i}"] = value
        axis = rng.randrange(len(shape)) if shape else 0
        cut = rng.randrange(shape[axis]) if shape and rng.random() < 0.6 else 0
        for start, stop in [(0, cut), (cut, shape[axis])] if cut else [(0, 0)]:
            spans = [
                f"{start},{stop - start}" if a == axis else "-"
                for a in range(len(shape))
            ]
            names.append(f"scope/t{i}")
            specs.append(
                " ".join(map(str, shape)) + " " + ":".join(spans) if cut else ""
            )
            parts.append(
                tf.constant(
                    value.take(range(start, stop), axis) if cut else value
                )
            )
    tf.raw_ops.SaveV2(
        prefix="./ckpt",
        tensor_names=names,
        shape_and_slices=specs,
        tensors=parts,
    )
    return "./ckpt", values


@pytest.mark.parametrize("seed", range(25))
def test_our_reader_agrees_with_tensorflows(seed):
    path, values = random_checkpoint(random.Random(seed))
    ours, theirs = BundleStore(path), tf.train.load_checkpoint(path)
    assert {
        n: list(t.shape) for n, t in ours.tensors.items()
    } == theirs.get_variable_to_shape_map()
    assert sum(t.bytes for t in ours.tensors.values()) == os.path.getsize(
        path + SHARD
    )
    for name, dtype in theirs.get_variable_to_dtype_map().items():
        assert ours.tensors[name].dtype == dtype.name
        assert np.array_equal(ours.array(name), values[name])
        joinable = dtype.name not in (
            "string",
            "uint16",
            "float16",
        )  # by TensorFlow
        if joinable or len(ours.entries[name].parts) == 1:
            assert np.array_equal(
                ours.array(name),
                np.asarray(theirs.get_tensor(name), values[name].dtype),
            )


def test_tensorflow_reads_what_we_cannot(monkeypatch):
    def refuse(table):
        raise bundle_index.Unsupported

    path = save(
        w=np.arange(5, dtype="f4"),
        q=tf.constant([1, 3], tf.qint8),
        text=["a", "b" * 200],
    )
    expected = sizes(path, "-stats", 1)["tensors"]
    assert [t["bytes"] for t in expected] == [3 + 4 + 201, 20, 2]
    monkeypatch.setattr(encoding, "HAVE_CRC", False)
    assert sizes(path, "-stats", 1)["tensors"] == expected
    monkeypatch.setattr(bundle_index, "read_index", refuse)
    assert sizes(path, "-stats", 1)["tensors"] == expected


@pytest.mark.parametrize("seed", range(4))
def test_mutated_index_gives_a_report_or_a_clean_error(seed, request):
    rng = random.Random(seed)
    path, _ = random_checkpoint(rng)
    whole = Path(path + ".index").read_bytes()
    end = read_varint(whole, len(whole) - 48)[0] - 5  # of the one data block
    statuses = set()
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    for _ in range(150):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(end if rng.random() < 0.8 else len(data))] = (
                rng.choice([0, 1, 127, 255, rng.randrange(256)])
            )
        if rng.random() < 0.9:  # a right checksum, to get past the first guard
            data[end + 1 : end + 5] = struct.pack(
                "<I", masked_crc(google_crc32c.value(bytes(data[: end + 1])))
            )
        Path(path + ".index").write_bytes(
            data[: rng.randrange(len(data))] if rng.random() < 0.1 else data
        )
        statuses.add(run("checkpoint_sizes", path, "--check").status)
    peak = tracemalloc.get_traced_memory()[1]
    assert {2} < statuses <= {0, 1, 2} and peak < 100e6


def test_joined_checksums():
    a, b = b"first part", b"and a longer second part"
    assert join_crcs(
        google_crc32c.value(a), google_crc32c.value(b), len(b)
    ) == google_crc32c.value(a + b)


def test_diff_of_nan_and_of_large_integers():
    old = save("./a", n=np.array([2**60, -(2**62)]), w=[3.0, 4.0])
    new = save("./b", n=np.array([2**60 + 1, -(2**62)]), w=[np.nan, 5.0])
    n, w = sizes(old, "--diff", new)["diff"]["changed"]
    assert (n["max_abs"], w["max_abs"], w["non_finite"]) == (1, 1, 1)
