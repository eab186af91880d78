"""Safetensors files, written here by the format's own description."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from support.tools import error, result, run

CODES = {"float32": "F32", "bfloat16": "BF16", "int64": "I64"}
A = np.array([[1, 2, 3], [0, 0, 6]], "float32")
B = np.array([0.5, -4], ml_dtypes.bfloat16)


def write(path, **arrays):
    header, data = {"__metadata__": {"format": "np"}}, b""
    for name, array in arrays.items():
        header[name] = {
            "dtype": CODES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def sharded(folder="m"):
    os.mkdir(folder)
    names = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
    write(f"{folder}/{names[0]}", a=A)
    write(f"{folder}/{names[1]}", b=B)
    index = {"weight_map": dict(zip("ab", names, strict=True))}
    Path(folder, "model.safetensors.index.json").write_text(json.dumps(index))
    Path(folder, "config.json").write_text('{"model_type": "llama"}')
    return [
        folder,
        f"{folder}/model.safetensors.index.json",
        f"{folder}/{names[1]}",
    ]


def test_sizes_and_statistics_of_one_file_or_of_shards():
    for path in write("one.safetensors", a=A, b=B), *sharded():
        found = result("checkpoint_sizes", path, "--check")
        a, b = found["tensors"]
        assert (a["name"], a["shape"], a["bytes"]) == ("a", [2, 3], 24)
        assert (a["stats"]["mean"], a["stats"]["zeros"]) == (2, 2)
        assert (b["dtype"], b["bytes"], b["stats"]["min"]) == (
            "bfloat16",
            4,
            -4,
        )


def test_the_library_writes_the_same():
    library = pytest.importorskip("safetensors.numpy")
    library.save_file({"a": A, "empty": A[:0]}, "theirs.safetensors")
    ours = write("ours.safetensors", a=A + 1, empty=A[:0])
    diff = result("checkpoint_sizes", "theirs.safetensors", "--diff", ours)[
        "diff"
    ]
    assert [(each["name"], each["max_abs"]) for each in diff["changed"]] == [
        ("a", 1)
    ]


def test_a_diff_of_shards_against_one_file():
    other = write("other.safetensors", a=2 * A, c=np.arange(2))
    diff = result("checkpoint_sizes", sharded()[0], "--diff", other)["diff"]
    names = {
        kind: [each["name"] for each in diff[kind]]
        for kind in ("added", "removed", "changed")
    }
    assert names == {"added": ["c"], "removed": ["b"], "changed": ["a"]}


def test_damage_fails_the_check():
    whole = Path(write("m.safetensors", a=A, b=B)).read_bytes()
    with_nan = Path(write("m.safetensors", a=A * np.nan)).read_bytes()
    for data in [
        with_nan,
        whole[:-1],
        whole[:20],
        whole + b"more",
        whole.replace(b"[2, 3]", b"[9, 3]"),
        whole.replace(b"[24, 28]", b"[20, 24]"),
    ]:
        Path("m.safetensors").write_bytes(data)
        os.utime("m.safetensors", (0, 0))  # so it is not taken to be in writing
        done = run("checkpoint_sizes", "m.safetensors", "--check")
        assert done.status in (1, 2) and "clean" not in done.out
        assert "unexpected" not in done.err.lower()


def test_a_missing_shard_or_index_is_named():
    folder, index, shard = sharded()
    os.rename(shard, "kept")
    assert f"{shard} is missing" in error("checkpoint_sizes", folder)
    os.rename("kept", shard)
    os.remove(index)
    assert f"{index} is missing" in error("checkpoint_sizes", shard)
