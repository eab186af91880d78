"""Our reader of V2 checkpoints, against TensorFlow's and against damage."""

import os
import random
import struct
import tracemalloc
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import tensorflow as tf

from support.builders import SHARD, save_tensors
from support.random_models import seeds
from support.tools import run, sizes_result
from support.trained import flip
from tfgauge.base.errors import Damaged
from tfgauge.base.tensor_types import numpy_dtype
from tfgauge.readers.checkpoints import bundle, encoding, store
from tfgauge.readers.checkpoints.bundle import BundleStore
from tfgauge.readers.checkpoints.encoding import (
    join_crcs,
    masked_crc,
    read_varint,
)


def random_checkpoint(rng):
    """Whole tensors of every dtype, and slices along any axis."""
    names = []
    specs = []
    parts = []
    values = {}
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
        if not cut:
            names.append(f"scope/t{i}")
            specs.append("")
            parts.append(tf.constant(value))
            continue
        for start, stop in (0, cut), (cut, shape[axis]):
            spans = ["-"] * len(shape)
            spans[axis] = f"{start},{stop - start}"
            names.append(f"scope/t{i}")
            specs.append(" ".join(map(str, shape)) + " " + ":".join(spans))
            parts.append(tf.constant(value.take(range(start, stop), axis)))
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
    ours = BundleStore(path)
    theirs = tf.train.load_checkpoint(path)
    assert {
        n: list(t.shape) for n, t in ours.tensors.items()
    } == theirs.get_variable_to_shape_map()
    assert sum(t.bytes for t in ours.tensors.values()) == os.path.getsize(
        path + SHARD
    )
    for name, dtype in theirs.get_variable_to_dtype_map().items():
        assert ours.tensors[name].dtype == dtype.name
        assert np.array_equal(ours.array(name), values[name])
        # TensorFlow's reader cannot join slices of these types.
        joinable = dtype.name not in ("string", "uint16", "float16")
        if joinable or len(ours.entries[name].parts) == 1:
            assert np.array_equal(
                ours.array(name),
                np.asarray(theirs.get_tensor(name), values[name].dtype),
            )


def test_tensorflow_reads_what_we_cannot(monkeypatch):
    def refuse(table):
        raise bundle.Unsupported

    path = save_tensors(
        w=np.arange(5, dtype="f4"),
        q=tf.constant([1, 3], tf.qint8),
        text=["a", "b" * 200],
    )
    expected = sizes_result(path, "-stats", 1)["tensors"]
    assert [t["bytes"] for t in expected] == [3 + 4 + 201, 20, 2]
    monkeypatch.setattr(encoding, "HAVE_CRC", False)
    assert sizes_result(path, "-stats", 1)["tensors"] == expected
    monkeypatch.setattr(bundle, "read_index", refuse)
    assert sizes_result(path, "-stats", 1)["tensors"] == expected


@seeds(1, 4)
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


def test_snappy():
    """12 bytes: the literal "abc", 7 copied from 3 back, and 2 from 10 back."""
    literal = bytes([2 << 2]) + b"abc"
    overlapping = bytes([(7 - 4) << 2 | 1, 3])
    far = bytes([(2 - 1) << 2 | 2, 10, 0])
    packed = bytes([12]) + literal + overlapping + far
    assert encoding.unsnappy(packed) == b"abcabcabcaab"
    for damaged in packed[:-3], bytes([7]) + overlapping:
        with pytest.raises(Damaged):
            encoding.unsnappy(damaged)


def test_a_large_string_tensor_is_checked_in_pieces(monkeypatch):
    monkeypatch.setattr(store, "PIECE_BYTES", 7)
    path = save_tensors(words=["a" * length for length in range(0, 400, 9)])
    assert run("checkpoint_sizes", path, "--check").status == 0
    for at in 20, -1:  # in a length, and in the text
        flip(path + SHARD, at)
        assert run("checkpoint_sizes", path, "--check").status == 1
        flip(path + SHARD, at)


def test_strings_are_checked_without_google_crc32c(monkeypatch):
    monkeypatch.setattr(encoding, "HAVE_CRC", False)
    path = save_tensors(words=["some", "text"])
    assert run("checkpoint_sizes", path, "--check").status == 0
    flip(path + SHARD, -1)
    assert run("checkpoint_sizes", path, "--check").status == 1
