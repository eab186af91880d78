"""No time of a trace is lost, and memory agrees or says that it does not."""

from pathlib import Path

import pytest
import tensorflow as tf

from support.random_models import Program, seeds
from support.tools import cost_result, result


def time_in_trace_us(path):
    run_meta = tf.compat.v1.RunMetadata.FromString(Path(path).read_bytes())
    return sum(
        stats.op_end_rel_nanos / 1000
        for device in run_meta.step_stats.dev_stats
        if device.device.endswith("device:CPU:0")
        for stats in device.node_stats
        if not stats.node_name.startswith(("_SOURCE", "_SINK", "_retval_"))
    )


@seeds(3, 30)
def test_times_of_layers_add_up_to_the_trace(seed):
    program = Program(seed)
    found = result(
        "model_prof",
        program.save(),
        *("--set", f"n={program.n}", "--steps", 1, "--save_run_meta", "trace"),
    )
    assert found["untimed"] == []
    assert not [text for text in found["warnings"] if "partial" in text]
    total = sum(layer["time_us"] for layer in found["layers"])
    assert total == pytest.approx(time_in_trace_us("trace"), rel=0.01)


@seeds(3, 30)
def test_peak_is_near_the_allocator_or_says_that_it_is_not(seed):
    program = Program(seed, rows=256, width=64)
    found = cost_result(
        program.save(), "--set", f"n={program.n}", "--memory_report"
    )
    simulated = found["peak_by_kind"]["activations"]
    is_near = simulated == pytest.approx(found["allocator_peak_bytes"], rel=0.2)
    says_not = any("not within 20%" in text for text in found["warnings"])
    assert found["unsized"] == []
    assert is_near != says_not
