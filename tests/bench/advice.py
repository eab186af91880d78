"""cost_analysis's advice to convert to TFLite: is its gain really there?

The networks are others than the advice was developed on.
"""

import harness
from keras import layers

from support.held_out_networks import HELD_OUT
from support.networks import stack
from tfgauge.base import machine

CORES = round(machine.describe(machine.CPU)["cores"])
NETWORKS = HELD_OUT | {
    "Two BiLSTMs": lambda: stack(
        (60, 40),
        layers.Bidirectional(layers.LSTM(128, return_sequences=True)),
        layers.Bidirectional(layers.LSTM(64)),
    ),
    "Forecaster": lambda: stack((168, 6), layers.LSTM(32), layers.Dense(24)),
    "Keyword GRU": lambda: stack(
        (98, 40),
        layers.Conv1D(64, 5, strides=2, activation="relu"),
        layers.GRU(48),
        layers.Dense(12),
    ),
}
del NETWORKS["BiLSTM tagger"]  # the rule for loops was made with it in view


def saved_share(path, batch):
    """As thread_bench measures it on all cores; None if it does not convert."""
    flags = ["--batch_size", batch, "--variants", "tflite", "--steps", 15]
    flags += ["--inter_op_threads", CORES, "--intra_op_threads", CORES]
    rows = harness.result("thread_bench", path, *flags)["results"]
    ms = {row["variant"]: row["median_ms"] for row in rows}
    return ms["tflite"] and 1 - ms["tflite"] / ms["graph"]


holds = []
for name, build in NETWORKS.items():
    path = harness.saved_model(name, build)
    for batch in 1, 8:
        found = harness.result("cost_analysis", path, "--batch_size", batch)
        for win in found["wins"]:
            promised = win["gain_us"] / win["time_us"]
            saved = saved_share(path, batch)
            outcome = "it does not convert" if saved is None else f"{saved:.0%}"
            print(f"{name}, batch {batch}: {promised:.0%} promised; {outcome}")
            holds.append(saved is not None and saved >= promised)
print(f"advice in {len(holds)} of {2 * len(NETWORKS)} cases")
harness.target(
    "the share of it that holds", sum(holds) / len(holds), at_least=0.9
)
