"""The user's names, short verdicts, and lists that --top bounds."""

import keras
import numpy as np
import pytest

from support.builders import KERAS_3, needs_keras_3, save_tensors
from support.tools import run, sizes_result
from support.trained import classifier, fitted, save

SUFFIXES = [".keras", ".h5"] + [".weights.h5"] * KERAS_3


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_keras_tensors_go_by_the_users_names(suffix):
    path = save(fitted(classifier()), "model" + suffix)
    rows = sizes_result(path)["tensors"]
    assert {
        row["variable"]: row["shape"]
        for row in rows
        if row["role"] == "weights"
    } == {
        "body/kernel": [6, 40],
        "body/bias": [40],
        "head/kernel": [40, 3],
        "head/bias": [3],
    }
    (kernel,) = sizes_result(path, "--include", "^head/kernel$")["tensors"]
    if suffix != ".h5":
        assert kernel["name"].endswith("layers/dense_1/vars/0")
    report = run("checkpoint_sizes", path).out
    assert "\t head/kernel\n" in report and "vars/0" not in report


@needs_keras_3
def test_a_diff_pairs_slots_by_their_variable():
    """A new layer in the middle gives the head and its slots other keys."""
    old = fitted(classifier())
    new = fitted(classifier(keras.layers.Dense(40, name="middle")))
    for name in "body", "head":
        new.get_layer(name).set_weights(old.get_layer(name).get_weights())
    states = {each.name: each for each in old.optimizer.variables}
    for variable in new.optimizer.variables:
        if variable.name in states:
            variable.assign(states[variable.name])
    found = sizes_result(save(old, "a.keras"), "--diff", save(new, "b.keras"))
    diff = {kind: rows for kind, rows in found["diff"].items() if rows}
    assert diff.keys() == {"added", "unchanged"}
    assert len(diff["added"]) == 6
    assert all("middle/" in row["variable"] for row in diff["added"])


def test_a_diff_of_two_keras_formats_goes_by_name():
    model = classifier()
    found = sizes_result(save(model, "a.keras"), "--diff", save(model, "b.h5"))
    assert len(found["diff"]["unchanged"]) == 4
    assert not found["diff"]["added"]


def test_top_bounds_every_list():
    old = save_tensors("./a", **{f"w{i}": [1.0] for i in range(200)})
    new = save_tensors("./b", **{f"w{i}": [np.nan] for i in range(100, 400)})
    for flags in ["--check"], ["-stats", 1], ["--diff", old]:
        done = run("checkpoint_sizes", new, "--top", 1, *flags)
        assert len((done.out + done.err).splitlines()) < 40
    verdict = run("checkpoint_sizes", new, "--check", "--top", 1).out
    assert verdict.splitlines()[1:4] == [
        "Check of ./b: failed",
        "  w100 has 1 NaN and 0 Inf",
        "  and 299 more, which --json lists",
    ]
    verdict = run("checkpoint_sizes", old, "--diff", new, "--top", 1).out
    broken, counts = verdict.splitlines()[1:3]
    assert broken.endswith("NaN or Inf in w100, w101, w102 and 97 more")
    assert "200 added, 100 removed, 100 changed" in counts


def test_small_tensors_have_a_size_and_statistics_have_headings():
    path = save_tensors(small=np.ones(100, "f4"))
    lines = run("checkpoint_sizes", path).out.splitlines()
    assert ["400", "B", "small"] in [line.split() for line in lines]
    lines = run("checkpoint_sizes", path, "-stats", 1).out.splitlines()
    assert ["name", "size", "min", "mean", "max", "std"] in [
        line.split()[:6] for line in lines
    ]


def test_a_diffs_verdict_is_about_the_weights():
    old = save_tensors("./a", **{"w": [10.0], "w/Adam": [1.0]})
    new = save_tensors("./b", **{"w": [11.0], "w/Adam": [9.0]})
    report = run("checkpoint_sizes", old, "--diff", new).out
    assert "Most changed: w by up to 1, 10.000% of its norm" in report


def test_a_narrowed_diff_does_not_call_whole_files_the_same():
    np.savez("old.npz", kept=[1.0], moved=[1.0])
    np.savez("new.npz", kept=[1.0], moved=[2.0])
    narrowed = "old.npz", "--diff", "new.npz", "--include", "kept"
    assert "selected tensors only" in run("checkpoint_sizes", *narrowed).out
    whole = "old.npz", "--diff", "old.npz"
    assert "selected" not in run("checkpoint_sizes", *whole).out
