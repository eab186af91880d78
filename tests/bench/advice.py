"""cost_analysis's advice to convert to TFLite: is its gain really there?

The networks are others than the advice was developed on.
"""

import harness

from support.held_out_networks import HELD_OUT
from tfgauge.base import machine

CORES = round(machine.describe(machine.CPU)["cores"])


def saved_share(path, batch):
    """As thread_bench measures it on all cores; None if it does not convert."""
    flags = ["--batch_size", batch, "--variants", "tflite", "--steps", 15]
    flags += ["--inter_op_threads", CORES, "--intra_op_threads", CORES]
    rows = harness.result("thread_bench", path, *flags)["results"]
    ms = {row["variant"]: row["median_ms"] for row in rows}
    return ms["tflite"] and 1 - ms["tflite"] / ms["graph"]


holds = []
for name, build in HELD_OUT.items():
    path = harness.saved_model(name, build)
    for batch in 1, 8:
        found = harness.result("cost_analysis", path, "--batch_size", batch)
        for win in found["wins"]:
            promised = win["gain_us"] / win["time_us"]
            saved = saved_share(path, batch)
            outcome = "it does not convert" if saved is None else f"{saved:.0%}"
            print(f"{name}, batch {batch}: {promised:.0%} promised; {outcome}")
            holds.append(saved is not None and saved >= promised)
print(f"advice in {len(holds)} of {2 * len(HELD_OUT)} cases")
harness.target(
    "the share of it that holds", sum(holds) / len(holds), at_least=0.9
)
