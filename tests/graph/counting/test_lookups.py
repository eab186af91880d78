"""The warning of a lookup beyond the end of its table."""

import pytest
import tensorflow as tf

from support.builders import graph_file, placeholder
from support.tools import result


def warnings_of_lookup(make_indices):
    """Of a lookup in a table of 4 rows."""
    path = graph_file(lambda: tf.gather(placeholder([4, 3]), make_indices()))
    return result("model_prof", path, "-o", "y", "--static")["warnings"]


@pytest.mark.parametrize(
    ("limit", "step"),
    [
        (4.0, 0.5),  # the last is 3.5, so row 3
        (6.0, 3.5),  # 0 and 3.5
        (0.0, 1.0),  # none at all
    ],
)
def test_a_range_of_floats_within_the_table(limit, step):
    def indices():
        return tf.cast(tf.range(0.0, limit, step), tf.int32)

    assert warnings_of_lookup(indices) == []


def test_a_range_of_floats_beyond_the_table():
    def indices():
        return tf.cast(tf.range(0.0, 5.0, 0.5), tf.int32)  # up to row 4

    (warning,) = warnings_of_lookup(indices)
    assert "5 positions in a table of 4" in warning


def test_a_range_that_is_clipped_to_the_table():
    def indices():
        positions = tf.range(9)
        return tf.where(positions > 3, 3, positions)

    assert warnings_of_lookup(indices) == []
