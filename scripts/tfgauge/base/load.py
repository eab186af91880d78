"""Whether other work disturbed a measurement, and how long to try again.

On two cores, a window of 1 s has 2 s of CPU time to give. If the measurement
used 0.9 s and the cores were idle for 0.2 s, then only 1.1 cores were free.
That is enough to time one thread, and too little to time two.
"""

import os
import re
import time

from tfgauge.base import machine

WINDOW_SECONDS = 0.25  # the system counts idle time in steps of 10 ms
BUSY_SHARE = 0.2  # a result with more of it disturbed is unreliable

_ENOUGH_FREE = 0.8  # of the cores that are needed
# A model keeps at least one core at work. This shows load where idle time does
# not: under a quota, on a hypervisor, and on systems other than Linux.
_ENOUGH_OF_ONE_CORE = 0.5
_FIRST_WAIT_SECONDS = 10
_WAIT_FOR_EACH_QUIET_SECOND = 3


def idle_seconds(cores: list[int]) -> float | None:
    """How long these cores have been idle, in sum; None if that is unknown."""
    stat = machine.read_system_file("/proc/stat")
    lines = re.findall(r"^cpu(\d+)(?: +\d+){3} +(\d+) +(\d+)", stat, re.M)
    ticks = [
        int(idle) + int(waiting_for_disk)
        for core, idle, waiting_for_disk in lines
        if int(core) in cores
    ]
    # Some sandboxes show only zeros, or other cores than they give.
    if len(ticks) < len(cores) or not any(ticks):
        return None
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


class Window:
    """A stretch of time on some cores, from now on.

    `own_seconds` is the CPU time that the measuring processes have used so far.
    """

    def __init__(self, own_seconds: float, cores: list[int]) -> None:
        self._cores = cores
        self._own_seconds = own_seconds
        self._idle_seconds = idle_seconds(cores)
        self._start = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def was_busy(self, own_seconds: float, needed_cores: float) -> bool:
        seconds = self.seconds
        clock_step = 0.01 * needed_cores
        free = own_seconds - self._own_seconds + clock_step
        if free < _ENOUGH_OF_ONE_CORE * min(1, needed_cores) * seconds:
            return True
        idle = idle_seconds(self._cores)
        if idle is None or self._idle_seconds is None:
            return False
        free += idle - self._idle_seconds
        return free < _ENOUGH_FREE * needed_cores * seconds


class Patience:
    """The time that may go into measuring again. Quiet windows add to it, so
    bursts of load are waited out, and a steady load is not."""

    def __init__(self, seconds: float = _FIRST_WAIT_SECONDS) -> None:
        self._seconds_left = seconds

    def wants_again(self, window: Window, was_busy: bool) -> bool:
        """Is what this window measured to be thrown away?"""
        if not was_busy:
            self._seconds_left += _WAIT_FOR_EACH_QUIET_SECOND * window.seconds
            return False
        if self._seconds_left <= 0:
            return False
        self._seconds_left -= window.seconds
        return True
