"""The error between two models' outputs, against arithmetic."""

import numpy as np
import pytest

from tfgauge.core.agreement import Comparer, show_top1
from tfgauge.core.samples import Batch

NAN, INF = np.nan, np.inf


def compared(*batches):
    comparer = Comparer()
    for reference, other in batches:
        size = len(reference)
        comparer.add(
            Batch({}, size, size),
            {"y": np.array(reference)},
            {"y": np.array(other)},
        )
    return comparer.worst()


def test_the_largest_difference_is_over_the_largest_value_of_any_batch():
    found = compared(([[1.0, 2]], [[3.0, 2]]), ([[-8.0, 0]], [[-8.0, 1]]))
    assert (found.output_error, found.top1_agreement) == (2 / 8, 0.5)


def test_the_worst_output_counts_and_repeats_do_not():
    comparer = Comparer()
    reference = {"a": np.array([[100.0, 0]] * 3), "b": np.ones((3, 1))}
    other = {
        "a": np.array([[101.0, 0], [100, 0], [0, 900]]),
        "b": np.full((3, 1), 1.25),
    }
    comparer.add(Batch({}, size=3, samples=2), reference, other)
    assert comparer.by_output()["a"].output_error == 0.01
    assert comparer.worst()[:2] == (0.25, 1)


@pytest.mark.parametrize(
    ("reference", "other", "words"),
    [
        ([[NAN, 1]], [[NAN, 1]], "NaN"),
        ([[2.0, 1]], [[NAN, 1]], "NaN"),
        ([[2.0, 1]], [[INF, 1]], "infinities"),
        ([[0.0, 0]], [[0.0, 1e-9]], "all 0"),
        ([[1.0, 2]], [[1.0, 2, 3]], "shape"),
        ([b"cat"], [b"dog"], "text"),
    ],
)
def test_what_never_agrees(reference, other, words):
    found = compared((reference, other))
    assert not found.is_within(INF) and words in found.problem
    if words == "NaN":
        assert found.top1_agreement == 0


@pytest.mark.parametrize(
    "same", [[[-INF, 1.0]], [[0.0, 0]], [b"cat"], [True], [[1j, 2]]]
)
def test_what_agrees_exactly(same):
    assert compared((same, same)).output_error == 0


def test_bytes_do_not_wrap_around():
    reference, other = np.array([[[3, 200]], [[5, 200]]], "uint8")
    assert compared((reference, other))[:2] == (0.01, None)


@pytest.mark.parametrize(
    ("shape", "value", "are_scores"),
    [
        ((2, 1), 1.0, False),
        ((2, 5), 3.0, True),
        ((2, 7, 5), 3.0, True),
        ((2, 4, 4, 3), 0.9, False),  # an image
        ((2, 4, 4, 4), 0.25, True),  # a segmentation
    ],
)
def test_which_outputs_are_scores(shape, value, are_scores):
    array = np.full(shape, value)
    assert (compared((array, array)).top1_agreement is not None) == are_scores


def test_only_all_is_shown_as_100_percent():
    assert [show_top1(x) for x in (1, 0.9999, 0.29)] == ["100%", "99.9%", "29%"]
