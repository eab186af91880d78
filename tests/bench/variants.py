"""thread_bench --variants all: does its recommendation hold?

Each variant is made again in the usual way, without tfgauge, and is timed by a
plain loop of its own.
"""

import json
import os
import statistics
import subprocess
import sys

import harness
import keras
import numpy as np
from keras import layers as kl

LOSSLESS = "graph", "xla", "tflite"
THREADS = 1, 2
ROUNDS = 7

# Times one variant for 0.3 s for each line that it reads.
PLAIN_LOOP = """
import statistics, sys, time
import numpy as np
import tensorflow as tf
stem, variant, threads = sys.argv[1], sys.argv[2], int(sys.argv[3])
tf.config.threading.set_inter_op_parallelism_threads(1)
tf.config.threading.set_intra_op_parallelism_threads(threads)
x = np.load(stem + ".npy")[:1]
if variant == "tflite":
    interpreter = tf.lite.Interpreter(stem + ".tflite", num_threads=threads)
    serve = interpreter.get_signature_runner()
    (name,) = serve.get_input_details()
    run = lambda: serve(**{name: x})
else:
    import keras
    model = keras.models.load_model(stem + ".keras")
    serve = tf.function(model, jit_compile=variant == "xla")
    run = lambda: serve(x).numpy()
for line in sys.stdin:
    run()
    times, end = [], time.perf_counter() + 0.3
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    print(1000 * statistics.median(times), flush=True)
"""


def transformer():
    tokens = keras.Input((64,), dtype="int32")
    y = kl.Embedding(1000, 64)(tokens)
    for _ in range(2):
        y = kl.LayerNormalization()(y + kl.MultiHeadAttention(4, 16)(y, y))
        y = kl.LayerNormalization()(y + kl.Dense(64)(kl.Dense(256, "gelu")(y)))
    return keras.Model(tokens, kl.Dense(10)(kl.GlobalAveragePooling1D()(y)))


def stack(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers, kl.Dense(10)])


NETWORKS = {
    "MLP": lambda: stack((64,), kl.Dense(256, "relu"), kl.Dense(256, "relu")),
    "LSTM": lambda: stack((50, 32), kl.LSTM(64)),
    "transformer": transformer,
    "MobileNetV2": lambda: keras.applications.MobileNetV2(
        (160, 160, 3), weights=None
    ),
    "ResNet-50": lambda: keras.applications.ResNet50(weights=None),
}


def write_files(name):
    import tensorflow as tf

    stem = harness.WORK / f"variants_{name}"
    if not os.path.exists(f"{stem}.tflite"):
        model = NETWORKS[name]()
        model.save(f"{stem}.keras")
        (x,) = model.inputs
        values = np.random.default_rng(0).random((16, *x.shape[1:]))
        scale = 1000 if x.dtype == "int32" else 1
        np.save(f"{stem}.npy", (scale * values).astype(x.dtype))
        spec = tf.TensorSpec((1, *x.shape[1:]), x.dtype)
        model.export(f"{stem}_export", input_signature=[spec], verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(f"{stem}_export")
        with open(f"{stem}.tflite", "wb") as file:
            file.write(converter.convert())
    return stem


def plain_times(stem):
    """By variant and threads. The loops take turns."""
    loops = {
        (variant, threads): subprocess.Popen(
            [sys.executable, "-c", PLAIN_LOOP, stem, variant, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        for variant in LOSSLESS
        for threads in THREADS
    }

    def one_turn(loop):
        print(file=loop.stdin, flush=True)
        return json.loads(loop.stdout.readline())

    rounds = [list(map(one_turn, loops.values())) for _ in range(1 + ROUNDS)]
    for loop in loops.values():
        loop.communicate()
    medians = map(statistics.median, zip(*rounds[1:], strict=True))
    return dict(zip(loops, medians, strict=True))


def sweep(stem, *flags):
    variants = "--variants", "all", "--samples", f"{stem}.npy"
    return harness.result("thread_bench", f"{stem}.keras", *variants, *flags)


def main():
    gains = []
    for name in NETWORKS:
        stem = write_files(name)
        threads = ",".join(map(str, THREADS))
        best = sweep(stem, "--intra_op_threads", threads)["best"]
        chosen = best["variant"], best["intra_op_threads"]
        ms = plain_times(stem)
        gains.append(min(ms["graph", each] for each in THREADS) / ms[chosen])
        print(f"{name}: {chosen} takes {ms[chosen]:.3g} ms, {gains[-1]:.2f}x")
        harness.target(
            f"{name}: the recommendation over the fastest",
            ms[chosen] / min(ms.values()),
            at_most=1.1,
        )
    gain = statistics.geometric_mean(gains)
    harness.target("the mean gain over the graph", gain, at_least=2)
    seconds = harness.seconds(lambda: sweep(write_files("ResNet-50")))
    harness.target("seconds for ResNet-50", seconds, at_most=180)


if __name__ == "__main__":
    main()
