"""Telling a busy machine from a quiet one, on a made-up clock and /proc."""

import os
import types

import pytest

from tfgauge.base import machine

pytestmark = pytest.mark.real_load


@pytest.fixture
def system(monkeypatch):
    """Three cores, whose idle seconds the test sets."""
    state = types.SimpleNamespace(now=0.0, idle=[50.0, 60.0, 70.0])

    def stat(path):
        ticks = [round(each * os.sysconf("SC_CLK_TCK")) for each in state.idle]
        lines = [f"cpu{n} 9 0 9 {idle} 0 0 0" for n, idle in enumerate(ticks)]
        return "\n".join([f"cpu  27 0 27 {sum(ticks)} 0 0 0", *lines])

    monkeypatch.setattr(machine, "read_system_file", stat)
    clock = types.SimpleNamespace(monotonic=lambda: state.now)
    monkeypatch.setattr(machine, "time", clock)
    return state


@pytest.mark.parametrize(
    ("own", "idle", "needed", "is_busy"),
    [
        (1.9, 0.1, 2, False),
        (1.0, 1.0, 2, False),  # the model uses only one of its threads
        (0.9, 0.2, 2, True),
        (0.9, 0.2, 1, False),
        (0.3, 1.0, 1, True),  # a quota, or a hypervisor, took the time
        (0.0, 0.0, 0, False),  # on a GPU
    ],
)
def test_one_second_on_two_cores(system, own, idle, needed, is_busy):
    window = machine.Window(own_seconds=7, cores=[0, 1])
    system.now += 1
    system.idle[0] += idle
    system.idle[2] += 1  # not one of its cores
    assert window.was_busy(7 + own, needed) == is_busy


@pytest.mark.parametrize("idle", [[], [0, 0]])
def test_a_system_that_does_not_tell_its_idle_time(system, idle):
    system.idle = idle
    window = machine.Window(own_seconds=0, cores=[0, 1])
    system.now += 1
    assert not window.was_busy(1.0, needed_cores=2)
    assert window.was_busy(0.3, needed_cores=2)


def test_bursts_are_waited_out_and_a_steady_load_is_not():
    second = types.SimpleNamespace(seconds=1)
    patience = machine.Patience(seconds=10)
    answers = [patience.wants_again(second, True) for _ in range(12)]
    assert answers == [True] * 10 + [False] * 2
    for _ in range(20):
        assert not patience.wants_again(second, False)
        assert patience.wants_again(second, True)
        assert patience.wants_again(second, True)
