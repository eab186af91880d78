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


ROUNDS = 3  # a batch must fit in the fullest run, so that is the one to match
CASES = [(cnn, 32, 0), (transformer, 16, 0), (lstm, 64, 0), (lstm, 64, 1)]
for build, batch_size, threads in CASES:
    path = harness.WORK / f"train_{build.__name__}.keras"
    if not path.exists():
        build().save(path)
    args = [path, "--train", "--memory_report", "--batch_size", batch_size]
    args += ["--steps", 3, "--estimator", "grappler"]
    args += ["--inter_op_threads", threads]
    results = [harness.result("cost_analysis", *args) for _ in range(ROUNDS)]
    by_kind = results[0]["peak_by_kind"]
    simulated = by_kind["activations"] + by_kind["gradients"]
    least, *_, seen = sorted(each["allocator_peak_bytes"] for each in results)
    print(
        f"simulated {simulated / 1e6:.1f} MB, "
        f"allocated {least / 1e6:.1f} to {seen / 1e6:.1f} MB"
    )
    name = build.__name__ + (" on one thread" if threads else "")
    error = abs(simulated / seen - 1)
    harness.target(f"{name}: error of the peak", error, at_most=0.2)
