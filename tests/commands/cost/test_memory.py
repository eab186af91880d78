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
from support.tools import cost_result, cost_text, error, job_of
from tfgauge.core import batch_search
from tfgauge.core.request import Request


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


def test_a_weight_that_keras_holds_and_never_reads_is_in_the_peak():
    class Headless(keras.layers.Dense):
        def build(self, shape):
            super().build(shape)
            self.head = self.add_weight(shape=(1000,), name="head")

    model = keras.Sequential([keras.Input((3,)), Headless(5, use_bias=False)])
    peak = job_of(model, Request()).buffers(static=True).peak()
    assert peak["peak_by_kind"]["weights"] == 4 * (15 + 1000)


def test_scratch_space_that_does_not_grow_is_told_as_fixed():
    """Runs hold 5,000 bytes and 10 a sample, beside 100 and 4 a sample."""
    simulated = batch_search.Fit(1000, 100, 8, batch_search._Line(100, 4))
    fit = batch_search.lowered(simulated, {2: 5020, 16: 5160}, limit=8100)
    assert (fit.fixed_bytes, fit.bytes_per_sample) == (5100, 14)
