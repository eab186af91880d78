"""The simulated peak, and the largest batch that fits."""

import keras
import pytest
import tensorflow as tf

from support import networks
from support.builders import (
    checkpoint,
    export,
    flat_device,
    graph_file,
    placeholder,
    relu_layer,
)
from support.tools import cost_result, cost_text, error


@pytest.mark.parametrize("batch", [1, 64])
def test_peak_memory(batch):
    found = cost_result(
        checkpoint(relu_layer), "--batch_size", batch, "--memory_report"
    )
    assert found["peak_bytes"] == 262_144 + 2048 * batch
    assert found["peak_by_kind"] == {
        "weights": 262_144,
        "feeds": 1024 * batch,
        "activations": 1024 * batch,
    }
    assert found["allocator_peak_bytes"] >= 1024 * batch


def test_lists_count_toward_the_peak():
    path = export(
        networks.stack(
            (200, 4), keras.layers.SimpleRNN(64, return_sequences=True)
        )
    )
    found = cost_result(path, "--memory_report")
    sequence = 200 * 64 * 4  # once in the list, and once stacked
    assert 2 * sequence <= found["peak_by_kind"]["activations"] < 2.3 * sequence


def test_largest_batch():
    path = checkpoint(relu_layer)
    limit = 262_144 + 2048 * 100
    for bytes_, batch in (
        (limit, 100),
        (limit - 1, 99),
        (262_144 + 2048, 1),
        (1000, 0),
    ):
        found = cost_result(path, "--static", "--memory_limit", bytes_)
        assert found["max_batch_size"] == batch
    assert "tensors and scratch space, in a process of" in cost_text(
        path, "--memory_limit", "1MiB"
    )
    path = graph_file(
        lambda: tf.matmul(x := placeholder([None, 1]), x, transpose_b=True)
    )
    found = cost_result(path, "--static", "--memory_limit", 4 * (50 * 50 + 50))
    assert found["max_batch_size"] == 50
    assert "batch size is free" in error(
        "cost_analysis",
        graph_file(lambda: -placeholder([2])),
        "--memory_limit",
        "1G",
        "--device",
        flat_device(),
    )


def test_an_output_is_not_overwritten_by_the_last_op():
    """The logits and their sigmoid are both outputs, of 1000 floats each."""

    def build():
        x = placeholder([1, 2])
        return tf.sigmoid(tf.matmul(x, tf.ones([2, 1000]), name="logits"))

    path = graph_file(build)
    found = cost_result(
        *(path, "-o", "logits", "-o", "Sigmoid", "--memory_report"),
        *("--steps", 1),
    )
    assert found["allocator_peak_bytes"] >= 2 * 4 * 1000
    assert found["peak_by_kind"]["activations"] == 2 * 4 * 1000


def test_a_slice_that_reverses_is_a_copy():
    """As from RGB to BGR, which keeps the number of elements."""
    path = graph_file(lambda: placeholder([1000, 3])[:, ::-1])
    found = cost_result(path, "--memory_report", "--steps", 1)
    assert found["allocator_peak_bytes"] >= 4 * 1000 * 3
    assert found["peak_by_kind"]["activations"] == 4 * 1000 * 3
