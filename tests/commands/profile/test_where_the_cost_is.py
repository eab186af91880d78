"""--depth, --group and --sparsity."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as kl

from support.builders import (
    checkpoint,
    export,
    placeholder,
    v1,
    variable,
)
from support.networks import stack
from support.tools import error, result, run
from tfgauge import profile_model


def blocks():
    """Two blocks, each with 16 MACs of attention and 2 x 32 of feed-forward."""
    x = placeholder([1, 4])
    for block in "block_0", "block_1":
        for name, shape in [
            ("attention", [4, 4]),
            ("ffn/up", [4, 8]),
            ("ffn/down", [8, 4]),
        ]:
            with v1.variable_scope(f"{block}/{name}"):
                x = x @ variable("w", shape)
    return x


class Block(kl.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.attention = kl.Dense(4, use_bias=False, name="attention")
        self.up = kl.Dense(8, use_bias=False, name="ffn_up")
        self.down = kl.Dense(4, use_bias=False, name="ffn_down")

    def call(self, x):
        return self.down(self.up(self.attention(x)))


def keras_blocks():
    return stack((4,), Block(name="block_0"), Block(name="block_1"))


def macs_by_name(rows):
    return {row["name"]: row["macs"] for row in rows if row["macs"]}


def test_depth_rolls_scopes_up():
    path = checkpoint(blocks)
    one, two = (result("model_prof", path, "--depth", n) for n in (1, 2))
    assert macs_by_name(one["layers"]) == {"block_0": 80, "block_1": 80}
    assert macs_by_name(two["layers"])["block_1/ffn"] == 64
    assert sum(row["params"] for row in two["layers"]) == 160


def test_depth_opens_the_users_layers():
    model = keras_blocks()
    closed = profile_model(model)
    opened = profile_model(model, depth=2)
    assert macs_by_name(closed.layers) == {"block_0": 80, "block_1": 80}
    assert "which depth=N lists" in str(closed)
    assert macs_by_name(opened.layers)["block_1/ffn_up"] == 32
    assert sum(row["params"] for row in opened.layers) == 160


@pytest.mark.parametrize("build", [lambda: checkpoint(blocks), keras_blocks])
def test_groups_have_shares(build):
    found = profile_model(build(), group=["attention", "up|attention", "none"])
    assert macs_by_name(found.groups) == {
        "attention": 32,
        "up|attention": 64,
        "(other)": 64,
    }
    assert [row["percent"]["macs"] for row in found.groups] == [20, 40, 40]
    assert " 20.0 " in str(found) and "none to match" in found.warnings[0]


def test_groups_by_type():
    model = stack((6, 2), kl.Conv1D(3, 2), kl.Dense(4), kl.Dense(1))
    found = profile_model(model, group="type")
    assert macs_by_name(found.groups) == {"Dense": 60 + 20, "Conv1D": 60}


def test_groups_of_a_training_step():
    step = profile_model(keras_blocks(), train=True, group=["attention", "ffn"])
    assert macs_by_name(step.groups) == {"attention": 5 * 16, "ffn": 3 * 128}


def pruned(zero_rows):
    """[5, 4] x [4, 6], with some of the kernel's rows and all biases zero."""
    model = stack((5, 4), kl.Dense(6), kl.SimpleRNN(2, use_bias=False))
    kernel = np.ones((4, 6))
    kernel[:zero_rows] = 0
    model.set_weights([kernel, np.zeros(6), np.ones((6, 2)), np.eye(2)])
    return model


@pytest.mark.parametrize("form", [lambda model: model, export])
def test_non_zero_params_and_macs(form):
    found = profile_model(form(pruned(3)), sparsity=True)
    assert (found.params, found.macs) == (30 + 16, 5 * (24 + 12 + 4))
    assert found.nonzero_params == 6 + 12 + 2
    assert found.nonzero_macs == 5 * (6 + 12 + 2)


class Masked(kl.Layer):
    def build(self, shape):
        self.kernel = self.add_weight(
            name="kernel", shape=(4, 6), initializer="ones"
        )
        self.keep = self.add_weight(
            name="keep", shape=(4, 6), initializer="ones", trainable=False
        )
        self.scale = self.add_weight(
            name="scale", shape=(6,), initializer="ones", trainable=False
        )

    def call(self, x):
        return self.scale * tf.matmul(x, self.kernel * self.keep)


@pytest.mark.parametrize("form", [lambda model: model, export])
def test_a_mask_is_no_param_and_a_frozen_scale_is_one(form):
    model = stack((4,), Masked())
    model.layers[-1].keep.assign(np.eye(4, 6))
    given = form(model)
    assert profile_model(given).params == 24 + 6
    found = profile_model(given, sparsity=True)
    assert (found.nonzero_params, found.nonzero_macs) == (4 + 6, 4)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bool])
def test_a_mask_that_selects(dtype):
    kernel = tf.Variable(tf.ones([4, 6]))
    keep = tf.Variable(tf.cast(tf.eye(4, 6), dtype), trainable=False)

    def model(x):
        return x @ tf.where(keep if dtype.is_bool else keep > 0, kernel, 0)

    found = profile_model(model, (1, 4), sparsity=True)
    assert (found.params, found.nonzero_params, found.nonzero_macs) == (
        24,
        4,
        4,
    )


def test_a_mask_without_values_goes_by_its_name_and_says_so():
    def masked():
        mask = v1.get_variable("mask", [4, 6], trainable=False)
        return placeholder([1, 4]) @ (variable("kernel", [4, 6]) * mask)

    path = checkpoint(masked)
    Path("alone").mkdir()
    graph = Path(f"{path}.meta").rename("alone/model.meta")
    found = result("model_prof", graph, "-o", "y")
    assert found["totals"]["params"] == 24
    assert any("by their names" in warning for warning in found["warnings"])


def test_a_pruning_wrappers_counter_is_no_param():
    class Wrapper(kl.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner
            self.step = self.add_weight(name="step", shape=(), trainable=False)

        def call(self, x):
            return self.inner(x)

    model = stack((4,), Wrapper(Masked()), Wrapper(kl.Flatten()))
    assert profile_model(model).params == 24 + 6


def test_compare_runs_gates_on_what_is_not_zero():
    for name, zero_rows in ("old", 3), ("new", 2):
        pruned(zero_rows).save(f"{name}.keras")
        run("model_prof", f"{name}.keras", "--sparsity", "--json", name)
    args = "compare_runs", "old", "new", "--max_increase"
    assert run(*args, "macs=0", "nonzero_params=6").status == 0
    assert run(*args, "nonzero_macs=29").status == 1
    run("model_prof", "new.keras", "--json", "new")
    assert "nonzero_macs" in error(*args, "nonzero_macs=0")


def test_training_is_not_gated_against_inference():
    pruned(0).save("model.keras")
    run("model_prof", "model.keras", "--train", "--json", "old")
    run("model_prof", "model.keras", "--json", "new")
    done = run("compare_runs", "old", "new", "--max_increase", "macs=0")
    assert done.status == 1 and "training" in done.out + done.err
    run("model_prof", "model.keras", "--train", "--optimizer=sgd", "--json=new")
    assert "was Adam, and is SGD" in run("compare_runs", "old", "new").out
    page = run("html_report", "new", "-o", "-").out
    assert "convolutions, in one training step" in page and "with SGD" in page


def test_sparsity_needs_real_weights():
    with open("model.json", "w") as file:
        file.write(keras.Sequential([keras.Input((2,)), kl.Dense(2)]).to_json())
    assert "real weights" in error("model_prof", "model.json", "--sparsity")
