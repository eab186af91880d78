"""Every form of a model has the MACs that its construction gives."""

import functools
import re

import pytest
import tensorflow as tf

from support.random_models import Program, seeds, write
from support.tools import job_of, result, totals
from tfgauge import common
from tfgauge.core.request import Request
from tfgauge.graph.counting import counting
from tfgauge.graph.running import session


def hides_a_body(run_meta):
    """A loop or branch that is not lowered is traced as one op."""
    return any(
        re.search(r" = (Stateless)?(While|If|Case)\(", stats.timeline_label)
        for device in run_meta.step_stats.dev_stats
        for stats in device.node_stats
    )


@seeds(3, 40)
def test_live_function_and_saved_model(seed):
    program = Program(seed)
    request = Request(values=[f"n={program.n}"])
    job = job_of(program.call.get_concrete_function(), request)
    config = common.session_config(request, rewrite=False)
    table = counting.count(
        job, functools.partial(session.trace_in_order, job, config)
    )
    assert (table.totals()["macs"], table.uncounted) == (program.macs, [])

    found = totals(program.save(), "--set", f"n={program.n}")
    assert found.macs == program.macs
    assert found.params == sum(int(tf.size(w)) for w in program.weights)


@seeds(3, 40)
def test_a_recorded_run_of_the_graph_as_it_was_built(seed):
    """TensorFlow inlines and lowers this one itself, under names of its own."""
    program = Program(seed, constant_weights=True)
    graph = program.call.get_concrete_function().graph.as_graph_def()
    recorded = write(program.record(graph), "run_meta")
    path = write(graph, "graph.pb")
    found = totals(path, "-o", "Identity", "--run_meta", recorded)
    assert found.macs == program.macs


@seeds(3, 40)
@pytest.mark.parametrize("lowered", [True, False])
def test_frozen_graph_and_its_recorded_run(seed, lowered):
    program = Program(seed)
    graph = program.freeze(lowered)
    run_meta = program.record(graph)
    path = write(graph, "frozen.pb")
    assert totals(path, "--set", f"n={program.n}").macs == program.macs

    recorded = write(run_meta, "run_meta")
    found = result("model_prof", path, "-o", "Identity", "--run_meta", recorded)
    if found["uncounted"]:
        assert hides_a_body(run_meta)
        assert found["totals"]["macs"] <= program.macs
    else:
        assert found["totals"]["macs"] == program.macs
