"""largest_batch: does the promised batch fit, and how much does it leave?

The search was tuned on other networks than these. Each promise is checked by
more runs than the search makes, in a session of their own.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import warnings

import harness

LIMIT = 160 * 2**20
POLICIES = "float32", "mixed_float16", "mixed_bfloat16"
RUNS = 6


def networks():
    import keras
    from keras import layers as kl

    def stack(shape, *layers, dtype=None):
        return keras.Sequential([keras.Input(shape, dtype=dtype), *layers])

    def autoencoder():
        widths = 256, 32, 256, 784
        return stack((784,), *(kl.Dense(width, "selu") for width in widths))

    def spectrogram_classifier():
        return stack(
            (40, 32, 1),
            *(kl.Conv2D(4, 3, activation="elu"), kl.MaxPooling2D(2)),
            *(kl.SeparableConv2D(12, 3, activation="elu"), kl.MaxPooling2D(2)),
            *(kl.Flatten(), kl.Dropout(0.3), kl.Dense(12)),
        )

    def unet():
        x = keras.Input((32, 32, 3))
        top = kl.Conv2D(8, 3, padding="same", activation="relu")(x)
        low = kl.Conv2D(16, 3, padding="same")(kl.MaxPooling2D()(top))
        up = kl.Conv2DTranspose(8, 2, 2)(low)
        return keras.Model(x, kl.Conv2D(2, 1)(kl.Concatenate()([top, up])))

    def inverted_residuals():
        x = keras.Input((24, 24, 8))
        y = x
        for _ in range(2):
            wide = kl.BatchNormalization()(kl.Conv2D(24, 1)(y))
            wide = kl.DepthwiseConv2D(3, padding="same")(kl.ReLU(6)(wide))
            y = y + kl.Conv2D(8, 1)(wide)
        return keras.Model(x, kl.GlobalAveragePooling2D()(y))

    def branches():
        x = keras.Input((20, 20, 4))
        sides = [kl.Conv2D(8, size, padding="same")(x) for size in (1, 3, 5)]
        sides.append(kl.MaxPooling2D(3, 1, "same")(x))
        joined = kl.Activation("swish")(kl.Concatenate()(sides))
        return keras.Model(x, kl.Dense(3)(kl.GlobalMaxPooling2D()(joined)))

    def mixer():
        x = keras.Input((49, 32))
        across = kl.Dense(49, "gelu")(kl.Permute((2, 1))(x))
        y = kl.LayerNormalization()(x + kl.Permute((2, 1))(across))
        return keras.Model(x, kl.GlobalAveragePooling1D()(kl.Dense(64)(y)))

    def attention():
        x = keras.Input((64, 16))
        y = kl.GroupQueryAttention(8, 4, 2)(x, x, use_causal_mask=True)
        return keras.Model(x, kl.Dense(4)(kl.LayerNormalization()(x + y)))

    def text_convolution():
        return stack(
            (100,),
            *(kl.Embedding(5000, 32), kl.SpatialDropout1D(0.1)),
            *(kl.Conv1D(32, 3), kl.GlobalMaxPooling1D(), kl.Dense(2)),
            dtype="int32",
        )

    def gru():
        return stack((30, 16), kl.Bidirectional(kl.GRU(24)), kl.Dense(3))

    def recommender():
        ids = [keras.Input((), dtype="int32") for _ in range(3)]
        rows = [kl.Embedding(20_000, 32)(each) for each in ids]
        hidden = kl.Dropout(0.1)(kl.Dense(64, "relu")(kl.Concatenate()(rows)))
        return keras.Model(ids, kl.Dense(1, "sigmoid")(hidden))

    return [
        *(
            autoencoder,
            spectrogram_classifier,
            unet,
            inverted_residuals,
            branches,
        ),
        *(mixer, attention, text_convolution, gru, recommender),
    ]


def held(model, batch_size, train):
    """The arrays that a session is given, and the most that it allocates."""
    from tfgauge.commands import calls
    from tfgauge.graph.running import traces

    options = {"batch_size": batch_size}
    job = calls.plan_job(model, None, train, None, options).as_it_runs()
    given = sum(job.weights[n]().nbytes for n in job.weights if n in job.nodes)
    with job.start(rewrite=False) as runner:
        given += sum(array.nbytes for array in runner.feed.values())
        runs = [runner.trace().run_meta for _ in range(RUNS)]
    return given + max(map(traces.allocator_peak, runs))


def measure(builds):
    import keras

    from tfgauge import largest_batch

    warnings.simplefilter("ignore")
    for build, policy in itertools.product(builds, POLICIES):
        keras.mixed_precision.set_global_policy(policy)
        model = build()
        for train in False, True:
            size = largest_batch(model, memory_limit=LIMIT, train=train)
            share = held(model, size, train) / LIMIT
            print(
                json.dumps([build.__name__, policy, train, size, share]),
                flush=True,
            )


def main():
    shares = []
    for onednn in "0", "1":
        env = os.environ | {"TF_ENABLE_ONEDNN_OPTS": onednn}
        command = [sys.executable, __file__, "measure"]
        with subprocess.Popen(
            command, env=env, stdout=subprocess.PIPE
        ) as child:
            for line in child.stdout:
                *case, share = json.loads(line)
                print(f"oneDNN {onednn}", *case, f"{share:.1%}", flush=True)
                shares.append(share)
    harness.target("cases", len(shares), at_least=120)
    harness.target("the most of the limit that is used", max(shares), at_most=1)
    harness.target("the median", statistics.median(shares), at_least=0.85)


if __name__ == "__main__":
    measure(networks()) if sys.argv[1:] else main()
