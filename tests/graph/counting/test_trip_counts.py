"""A loop's count from shapes alone, against the same loop in Python."""

import operator

import pytest
import tensorflow as tf

from support.builders import graph_file, placeholder
from support.tools import result


def python_turns(start, holds, step):
    turns = 0
    while holds(start):
        start += step
        turns += 1
    return turns


def counted_turns(start, holds, update, flow):
    """Each turn is one product of 1 x 1 matrices, and so one MAC."""

    def build():
        return tf.while_loop(
            lambda i, x: holds(i),
            lambda i, x: (update(i), x @ x),
            (start, placeholder([1, 1])),
        )[1]

    found = result(
        "model_prof", graph_file(build, flow=flow), "-o", "y", "--static"
    )
    return None if found["uncounted"] else found["totals"]["macs"]


@pytest.mark.parametrize("flow", [1, 2])
@pytest.mark.parametrize(
    ("start", "compare", "stop", "step"),
    [
        (2, operator.lt, 11, 4),
        (2, operator.lt, 10, 4),
        (2, operator.le, 10, 4),
        (5, operator.lt, 5, 1),
        (9, operator.gt, 0, -2),
        (9, operator.ge, 1, -2),
    ],
)
def test_a_counter_against_a_constant(start, compare, stop, step, flow):
    def holds(i):
        return compare(i, stop)

    def update(i):
        return i + step if step > 0 else i - abs(step)

    expected = python_turns(start, holds, step)
    assert counted_turns(start, holds, update, flow) == expected


@pytest.mark.parametrize("flow", [1, 2])
def test_two_tests_give_the_smaller_count(flow):
    turns = counted_turns(
        0, lambda i: (i < 7) & (i <= 3), lambda i: i + 1, flow
    )
    assert turns == 4


@pytest.mark.parametrize("update", [lambda i: i * 2, lambda i: i - 1])
def test_any_other_loop_is_unknown(update):
    assert counted_turns(1, lambda i: i < 9, update, flow=2) is None
