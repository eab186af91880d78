"""compare_runs: a 10% latency budget, on a model against itself and a heavier
one."""

import subprocess

import harness

from support import networks


def model(depth):
    parts = (
        networks.layers.Conv2D(64, 3, padding="same", activation="relu")
        for _ in range(depth)
    )
    return harness.saved_model(
        f"Depth{depth}", lambda: networks.stack((80, 80, 64), *parts)
    )


def profile(path, name):
    """Each result comes from a process of its own, as in CI."""
    out = harness.WORK / f"{name}.json"
    subprocess.run(
        harness.script("model_prof", path, "--print-timing", "--json", out),
        check=True,
        stdout=-3,
    )
    return out


def status(old, new):
    command = harness.script(
        "compare_runs", old, new, "--max_increase", "latency=10%"
    )
    return subprocess.run(command, stdout=-3).returncode


base, heavier, statuses = model(6), model(9), []
for _ in range(20):
    old = profile(base, "old")
    statuses.append(
        (
            status(old, profile(base, "same")),
            status(old, profile(heavier, "more")),
        )
    )
latency = harness.result("model_prof", base, "--steps", 20)["latency_ms"]
print(f"the model takes {latency['median']:.0f} ms")
harness.target(
    "passes against itself, in 20",
    sum(same == 0 for same, _ in statuses),
    at_least=19,
)
harness.target(
    "failures with 50% more work, in 20",
    sum(more == 1 for _, more in statuses),
    at_least=19,
)
