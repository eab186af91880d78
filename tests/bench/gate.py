"""compare_runs: latency budgets on a model against itself and a heavier one."""

import json
import subprocess
import time

import harness

from support import networks

TRIALS = 20


def model(depth, side, width):
    parts = (
        networks.layers.Conv2D(width, 3, padding="same", activation="relu")
        for _ in range(depth)
    )
    return harness.saved_model(
        f"Depth{depth}-{side}-{width}",
        lambda: networks.stack((side, side, width), *parts),
    )


def gate(old, new, budget, *flags):
    """The exit status, and the row of the latency."""
    flags = [*flags, "--json", "-", "--max_increase", f"latency={budget}"]
    command = harness.script("compare_runs", old, new, *flags)
    done = subprocess.run(command, capture_output=True)
    return done.returncode, json.loads(done.stdout)["metrics"][-1]


def two_models():
    base, heavier = model(20, 26, 32), model(23, 26, 32)
    start = time.time()
    same = [gate(base, base, "5%", "--strict") for _ in range(TRIALS)]
    more = [gate(base, heavier, "5%") for _ in range(TRIALS)]
    print(
        f"two models of {same[0][1]['old']:.1f} ms, in "
        f"{(time.time() - start) / 2 / TRIALS:.0f} s a command"
    )
    for title, trials in ("itself", same), ("15% more work", more):
        changes = sorted(row["change"] for _, row in trials)
        print(f"  {title}: from {changes[0]:+.1%} to {changes[-1]:+.1%}")
    passes = sum(status == 0 for status, _ in same)
    harness.target("passes 5% against itself, strictly", passes, at_least=20)
    failures = sum(status == 1 for status, _ in more)
    harness.target("fails 5% with 15% more work", failures, at_least=19)


def profile(path, name):
    """Each result comes from a process of its own, as in CI."""
    out = harness.WORK / f"{name}.json"
    command = harness.script(
        "model_prof", path, "--print-timing", "--json", out
    )
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return out


def stored_results():
    base, heavier = model(6, 80, 64), model(9, 80, 64)
    passes = 0
    failures = 0
    for _ in range(TRIALS):
        old = profile(base, "old")
        status, row = gate(old, profile(base, "same"), "10%")
        passes += status == 0
        status, _ = gate(old, profile(heavier, "more"), "10%")
        failures += status == 1
    print(f"stored results of {row['old']:.0f} ms")
    harness.target("passes 10% against itself", passes, at_least=19)
    harness.target("fails 10% with 50% more work", failures, at_least=19)


two_models()
stored_results()
