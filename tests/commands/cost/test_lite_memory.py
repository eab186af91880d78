"""A TFLite model's arena, against arithmetic."""

import pytest

import cost_analysis
from support.lite_models import Draft, filled, two_layers
from support.tools import result, run


def peak(path, *flags):
    return result("cost_analysis", path, "--memory_report", "--static", *flags)


def test_the_arena_holds_an_ops_inputs_and_outputs_and_no_weights():
    found = peak(two_layers(), "--batch_size", 10)
    assert found["arena_bytes"] == 10 * 4 * (3 + 5)
    assert found["peak_by_kind"]["weights"] == 4 * 25
    assert found["peak_bytes"] == 320 + 100
    assert [step["bytes"] for step in found["memory_timeline"]] == [420, 380]
    assert found["peak_op"] == "net/hidden/MatMul"
    assert found["predicted_ms"] is None
    text = run("cost_analysis", "model.tflite", "--memory_report").out
    assert "Arena:    32 bytes" in text
    assert "No latency is predicted" in text


@pytest.mark.parametrize(
    ("order", "floats"), [("wide first", 202), ("by branch", 103)]
)
def test_the_files_own_order_decides(order, floats):
    draft = Draft()
    x = draft.input([1, 2])
    if order == "wide first":
        wide = [draft.dense(x, 1, 2, 100) for _ in range(2)]
        narrow = [draft.dense(each, 1, 100, 1) for each in wide]
    else:
        narrow = [
            draft.dense(draft.dense(x, 1, 2, 100), 1, 100, 1) for _ in range(2)
        ]
    draft.op("ADD", narrow, [draft.tensor([1, 1])])
    assert peak(draft.save())["arena_bytes"] == 4 * floats


def test_state_lasts_and_a_branch_adds_its_own_peak():
    draft = Draft()
    x = draft.input([1, 2])
    state = draft.tensor([1, 3], isVariable=True)
    weights = [draft.weights(3, 2), draft.weights(3, 3), draft.weights(3)]
    y = draft.op("RNN", [x, *weights, state], [draft.tensor([1, 3])])
    options = filled("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    choice = draft.constant(True, "bool")
    draft.op("IF", [choice, y], [draft.tensor([1, 3])], options)
    for width in 10, 1000:
        draft.subgraph()
        wide = draft.dense(draft.input([1, 3]), 1, 3, width)
        draft.dense(wide, 1, width, 3)
    by_kind = peak(draft.save())["peak_by_kind"]
    assert (by_kind["state"], by_kind["activations"]) == (12, 4 * (6 + 13))


def test_the_largest_batch_is_of_the_arena():
    path = two_layers()
    found = peak(path, "--memory_limit", "1000")
    assert found["max_batch_size"] == 1000 // 32
    assert found["batch_search"]["bytes_per_sample"] == 32
    assert cost_analysis.largest_batch(path, memory_limit=31) == 0

    draft = Draft()
    draft.dense(draft.input([2, 3]), 2, 3, 5)
    assert cost_analysis.largest_batch(draft.save(), memory_limit=64) == 2
    assert cost_analysis.largest_batch(draft.save(), memory_limit=63) == 0
