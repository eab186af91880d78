"""A damaged file gives a result or a short error, soon and in little memory."""

import random
import shutil
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import lite_models
from support.builders import checkpoint, dense, needs_keras_3
from support.random_models import Program, seeds, write
from support.tools import capped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")

MOST_KILOBYTES = 1500 * 1024


def copies(seed, count):
    """The seed that `make test` runs makes fewer damaged copies."""
    return range(count if seed else max(2, count // 10))


def mutated(data, rng):
    data = bytearray(data)
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(data))
        data[place] = rng.choice([0, 255, data[place] ^ 1, rng.randrange(256)])
    return data


def mutated_copy(path, copy, rng):
    Path(copy).write_bytes(mutated(Path(path).read_bytes(), rng))
    return copy


def with_a_wrong_node(graph, rng):
    """Damage that still parses: an edge, an op type or an attribute."""
    damaged = type(graph).FromString(graph.SerializeToString())
    bodies = [damaged.node, *(f.node_def for f in damaged.library.function)]
    nodes = rng.choice([body for body in bodies if body])
    node, other = rng.choice(nodes), rng.choice(nodes)
    kind = rng.choice(["edge", "op", "attribute"])
    if kind == "edge" and node.input:
        node.input[rng.randrange(len(node.input))] = other.name
    elif kind == "attribute" and node.attr:
        node.attr[rng.choice(sorted(node.attr))].i = rng.choice([-1, 2**40])
    else:
        node.op = other.op
    return damaged


def check(commands):
    outcomes = capped(commands)
    for words, outcome in zip(commands, outcomes, strict=True):
        allowed = (0, 1, 2) if "--check" in words else (0, 2)
        assert outcome.status in allowed, words
        assert "Traceback" not in outcome.err, words
        assert outcome.kilobytes < MOST_KILOBYTES, words
    assert any(each.status for each in outcomes)  # the damage does tell


@seeds(1, 8)
def test_graphs(seed):
    rng = random.Random(seed)
    graph = Program(seed).freeze(lowered=seed % 2 == 0)
    write(graph, "whole.pb")
    commands = []
    for n in copies(seed, 8):
        for path in (
            mutated_copy("whole.pb", f"bytes{n}.pb", rng),
            write(with_a_wrong_node(graph, rng), f"node{n}.pb"),
        ):
            commands.append(["model_prof", path, "--timeout", "5"])
            commands.append(["checkpoint_sizes", path, "--check"])
    check(commands)


@seeds(1, 8)
def test_indexes(seed):
    rng = random.Random(seed)
    checkpoint(dense)
    commands = []
    for n in copies(seed, 12):
        for suffix in ".meta", ".data-00000-of-00001":
            shutil.copy(f"model.ckpt{suffix}", f"copy{n}{suffix}")
        mutated_copy("model.ckpt.index", f"copy{n}.index", rng)
        commands.append(["checkpoint_sizes", f"copy{n}", "--check"])
        commands.append(["model_prof", f"copy{n}.meta"])
    check(commands)


def with_a_mutated_member(path, copy, rng):
    """An archive whose own checksums are right."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
        target = rng.choice(["config.json", "model.weights.h5"])
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, mutated(data, rng) if name == target else data)
    return copy


@needs_keras_3
@seeds(1, 8)
def test_keras_files(seed):
    rng = random.Random(seed)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.save("model.keras")
    model.save("model.h5")
    commands = []
    for n in copies(seed, 4):
        for path in (
            mutated_copy("model.keras", f"bytes{n}.keras", rng),
            with_a_mutated_member("model.keras", f"member{n}.keras", rng),
            mutated_copy("model.h5", f"bytes{n}.h5", rng),
        ):
            commands.append(["model_prof", path])
            commands.append(["checkpoint_sizes", path, "--check"])
    check(commands)


@seeds(1, 8)
def test_tflite_files(seed):
    rng = random.Random(seed)
    first, second = np.random.default_rng(seed).random(
        (2, 3, 3, 2, 2), "float32"
    )

    def turn(i, x):
        convolved = tf.nn.conv2d(x, first, 1, "SAME")
        return i + 1, tf.cond(i < 2, lambda: tf.tanh(x), lambda: convolved)

    def function(x):
        x = tf.while_loop(lambda i, x: i < 4, turn, (0, x))[1]
        return tf.reduce_mean(tf.nn.conv2d(x, second, 2, "VALID"), [1, 2])

    kind = rng.choice(["float", "float16"])
    lite_models.from_function(
        function, tf.TensorSpec([None, 6, 6, 2]), kind=kind
    )
    commands = []
    for n in copies(seed, 20):
        path = mutated_copy("model.tflite", f"bytes{n}.tflite", rng)
        commands.append(["model_prof", path, "--timeout", "5"])
        commands.append(["checkpoint_sizes", path, "--check"])
        commands.append(["cost_analysis", path, "--memory_report", "--static"])
    check(commands)
