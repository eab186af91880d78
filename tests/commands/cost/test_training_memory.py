"""A training step's peak, and the batch to train with."""

import pytest
import tensorflow as tf
from keras import layers as kl

from support.builders import KERAS_3, flat_device, graph_file, placeholder
from support.networks import stack
from support.tools import cost_result, cost_text, run
from tfgauge import common, largest_batch
from tfgauge.base import machine
from tfgauge.commands.cost import batch_sizes
from tfgauge.graph.running.session import Runner
from tfgauge.model import Request

WEIGHT_BYTES = 4 * 3 * 256 * 256


def mlp():
    layers = [kl.Dense(256, "tanh", use_bias=False) for _ in range(3)]
    stack((256,), *layers).save("mlp.keras")
    return "mlp.keras"


# Keras 2's SGD keeps a momentum even where that is 0.
@pytest.mark.parametrize(
    ("optimizer", "slots"),
    [("sgd", 0 if KERAS_3 else 1), ("momentum", 1), ("adam", 2)],
)
def test_the_peak_is_split_by_kind(optimizer, slots):
    found = cost_result(
        *(mlp(), "--train", "--optimizer", optimizer),
        *("--memory_report", "--batch_size", 2048),
    )
    by_kind = found["peak_by_kind"]
    tensor = 4 * 2048 * 256
    assert sum(by_kind.values()) == found["peak_bytes"]
    assert by_kind["weights"] == pytest.approx(WEIGHT_BYTES, abs=500)
    assert by_kind["optimizer_state"] == pytest.approx(
        slots * WEIGHT_BYTES, abs=100
    )
    assert by_kind["feeds"] == tensor
    assert by_kind["activations"] >= 2 * tensor and by_kind["gradients"] > 0
    assert by_kind["activations"] + by_kind["gradients"] == pytest.approx(
        found["allocator_peak_bytes"], rel=0.3
    )


def test_what_a_loop_keeps_for_its_gradient_is_activations():
    stack((100, 4), kl.SimpleRNN(32)).save("rnn.keras")
    found = cost_result(
        *("rnn.keras", "--train", "--static", "--memory_report"),
        *("--batch_size", 64),
    )
    each_turns_state = 4 * 100 * 64 * 32
    assert found["peak_by_kind"]["activations"] >= each_turns_state


def test_an_op_does_not_overwrite_what_another_may_be_reading(monkeypatch):
    """Adam both sums an embedding's gradient and squares it."""
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    layers = kl.Embedding(10, 64), kl.GlobalAveragePooling1D()
    stack((64,), *layers).save("text.keras")
    found = cost_result(
        *("text.keras", "--train", "--static", "--memory_report"),
        *("--batch_size", 100),
    )
    assert found["peak_bytes"] >= (2 if KERAS_3 else 1) * 4 * 100 * 64 * 64


def test_the_batch_says_what_it_is_for():
    args = mlp(), "--static", "--memory_limit", "64MiB"
    assert "64.00 MiB: at most " in cost_text(*args)
    assert ", for inference\n" in cost_text(*args)
    assert ", for training\n" in cost_text(*args, "--train")
    serving = cost_result(*args)
    training = cost_result(*args, "--train")
    assert serving["batch_search"]["purpose"] == "inference"
    assert training["batch_search"]["purpose"] == "training"
    # Serving holds the input, and a product's operand and result.
    assert serving["max_batch_size"] == (2**26 - WEIGHT_BYTES) // (3 * 1024)
    assert training["max_batch_size"] < 0.7 * serving["max_batch_size"]
    for found, train in (serving, False), (training, True):
        assert found["max_batch_size"] == largest_batch(
            "mlp.keras", memory_limit="64MiB", train=train, static=True
        )


def test_the_answer_is_the_largest_that_fits():
    args = mlp(), "--train", "--static", "--memory_report"
    most = cost_result(*args, "--memory_limit", "16MiB")["max_batch_size"]
    fits, too_large = (
        cost_result(*args, "--batch_size", size)["peak_bytes"]
        for size in (most, most + 1)
    )
    assert fits <= 2**24 < too_large


def test_static_runs_nothing_even_with_an_embedding(monkeypatch):
    stack((20,), kl.Embedding(1000, 16), kl.LSTM(8)).save("text.keras")
    monkeypatch.delattr(Runner, "__init__")
    found = cost_result(
        *("text.keras", "--train", "--static"),
        *("--memory_report", "--memory_limit", "32MiB"),
    )
    assert not found["partial"] and not found["unsized"]
    assert found["batch_search"]["is_upper_bound"]
    params = 16_000 + 4 * 8 * (16 + 8 + 1)
    assert found["peak_by_kind"]["optimizer_state"] == pytest.approx(
        2 * 4 * params, abs=100
    )


@pytest.mark.slow
def test_the_answer_comes_before_the_confirming_run(monkeypatch):
    start_pool = batch_sizes.ProcessPoolExecutor

    def announce(*args):
        print("(the run starts)")
        return start_pool(*args)

    monkeypatch.setattr(batch_sizes, "ProcessPoolExecutor", announce)
    done = run(
        *("cost_analysis", mlp(), "--train", "--memory_limit", "32MiB"),
        *("--device", flat_device(), "--steps", 1),
    )
    before, after = done.out.split("(the run starts)")
    assert ", for training" in before and "A run at that batch held" in after


def test_scratch_space_is_in_the_peak_and_in_the_batch():
    """An einsum copies each operand to transpose it, which no graph shows."""

    def product(x):
        return tf.raw_ops.Einsum(inputs=[x, x], equation="bijk,bjik->bk")

    sample = 4 * 32 * 32 * 8
    limit = 600 * sample
    arguments = product, (1, 32, 32, 8)
    assert 190 <= largest_batch(*arguments, memory_limit=limit) <= 200
    with pytest.warns(UserWarning, match="upper bound"):
        assert largest_batch(*arguments, memory_limit=limit, static=True) > 590

    path = graph_file(lambda: product(placeholder([None, 32, 32, 8])))
    found = cost_result(path, "--memory_report", "--batch_size", 10)
    assert found["peak_bytes"] == pytest.approx(30 * sample, rel=0.01)
    assert sum(found["peak_by_kind"].values()) == found["peak_bytes"]


@pytest.mark.slow
def test_a_limit_beyond_the_machine_is_answered_from_small_runs(monkeypatch):
    sizes = []
    run_once = Runner.trace

    def trace(runner, *args):
        sizes.append(runner.job.batch_size)
        return run_once(runner, *args)

    monkeypatch.setattr(Runner, "trace", trace)
    batch = largest_batch(mlp(), memory_limit="1024GiB")
    assert batch == pytest.approx(2**40 / (3 * 1024), rel=0.04)
    assert max(sizes) * 3 * 1024 < 2**29


def test_what_one_slow_op_can_add_to_the_peak():
    """Usually the sum is done, and its operand gone, before the tile."""

    def build():
        x = placeholder([None, 100])
        first = tf.tile(x, [1, 10])
        total = tf.reduce_sum(first)
        second = tf.tile(tf.reduce_max(first, 1, keepdims=True), [1, 3000])
        return tf.identity(total + tf.reduce_sum(second), "out")

    request = Request(graph_file(build), outputs=["out"], batch_size=10)
    job = common.prepare(common.load_model(request), request)
    assert job.overlap_bytes() == pytest.approx(4 * 10 * 1000, abs=50)
