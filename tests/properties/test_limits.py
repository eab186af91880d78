"""A small file that would inflate or unroll without end is refused, or read in
pieces, under caps on time and memory."""

import json
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.keras_configs import functional, input_layer, layer, sequential
from support.tools import capped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")

ZEROS = 2**29  # bytes


def write_json(path, config):
    Path(path).write_text(json.dumps(config))


def inflating_config(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as z:
        with z.open("config.json", "w") as member:
            for _ in range(ZEROS // 2**20):
                member.write(b" " * 2**20)
        with h5py.File("weights.h5", "w") as weights:
            weights["layers/dense/vars/0"] = [1.0]
        z.write("weights.h5", "model.weights.h5")


def nested_models(depth, calls):
    """Each model calls the one inside it this many times."""
    inner = layer("Dense", "inner", [], units=2)
    for _ in range(depth):
        inner["inbound_nodes"] = [[["x", 0, 0]]]
        inner["inbound_nodes"] += [[["inner", n, 0]] for n in range(calls - 1)]
        inner = functional(input_layer("x", 2), inner) | {"name": "inner"}
        inner["config"]["output_layers"] = [["inner", calls - 1, 0]]
    return inner


def test_what_is_refused():
    inflating_config("config.keras")
    lstm = layer("LSTM", "lstm", units=2, unroll=True)
    write_json("unrolled.json", sequential((100_000, 2), lstm))
    write_json("deep.json", nested_models(250, calls=1))
    write_json("doubling.json", nested_models(40, calls=2))
    Path("brackets.json").write_text('{"a": ' * 100_000)
    with h5py.File("groups.h5", "w") as file:
        file["g/" * 3000 + "w"] = [1.0]
    with h5py.File("chunk.h5", "w") as file:
        zeros = np.zeros(2**27, "u1")
        file.create_dataset("w", data=zeros, chunks=2**27, compression="gzip")
    commands = [
        ["model_prof", "config.keras"],
        ["model_prof", "unrolled.json"],
        ["model_prof", "deep.json"],
        ["model_prof", "doubling.json"],
        ["model_prof", "brackets.json"],
        ["checkpoint_sizes", "config.keras"],
        ["checkpoint_sizes", "groups.h5"],
        ["checkpoint_sizes", "chunk.h5", "--check"],
    ]
    for words, outcome in zip(commands, capped(commands), strict=True):
        assert outcome.status == 2 and "limit" in outcome.err, words
        assert "damaged" not in outcome.err, words
        assert outcome.added_bytes < ZEROS / 2, words


@pytest.mark.slow
def test_an_npz_of_zeros_is_read_in_pieces():
    np.savez_compressed("zeros.npz", w=np.zeros(ZEROS // 8))
    (outcome,) = capped([["checkpoint_sizes", "zeros.npz", "--check"]])
    assert outcome.status == 0
    assert outcome.added_bytes < ZEROS / 4


@pytest.mark.slow
def test_models_nested_as_deep_as_the_limit_allows():
    write_json("deep.json", nested_models(60, calls=1))
    (outcome,) = capped([["model_prof", "deep.json"]])
    assert outcome.status == 0, outcome.err
