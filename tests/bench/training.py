"""cost_analysis --train: the simulated peak against the allocator's."""

import harness
import keras
from keras import layers


def cnn():
    return keras.applications.MobileNetV2(weights=None, input_shape=(96, 96, 3))


def transformer(length=128, width=256):
    ids = keras.Input((length,), dtype="int32")
    x = layers.Embedding(8000, width)(ids)
    for _ in range(4):
        attended = layers.MultiHeadAttention(4, width // 4, dropout=0.1)(x, x)
        x = layers.LayerNormalization()(x + attended)
        hidden = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(hidden))
    return keras.Model(ids, layers.Dense(2)(x[:, 0]))


def lstm():
    return keras.Sequential(
        [
            keras.Input((100, 64)),
            layers.LSTM(256, return_sequences=True),
            layers.LSTM(256),
            layers.Dense(10),
        ]
    )


CASES = [(cnn, 32, 0), (transformer, 16, 0), (lstm, 64, 0), (lstm, 64, 1)]
for build, batch_size, threads in CASES:
    path = harness.WORK / f"train_{build.__name__}.keras"
    if not path.exists():
        build().save(path)
    result = harness.result(
        "cost_analysis",
        *(path, "--train", "--memory_report", "--batch_size", batch_size),
        *("--steps", 3, "--estimator", "grappler"),
        *("--inter_op_threads", threads),
    )
    by_kind = result["peak_by_kind"]
    simulated = by_kind["activations"] + by_kind["gradients"]
    seen = result["allocator_peak_bytes"]
    print(f"simulated {simulated / 1e6:.1f} MB, allocated {seen / 1e6:.1f} MB")
    name = build.__name__ + (" on one thread" if threads else "")
    error = abs(simulated / seen - 1)
    harness.target(f"{name}: error of the peak", error, at_most=0.2)
