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

    def tabular():
        layers = [kl.Dense(300), kl.BatchNormalization(), kl.PReLU()]
        return stack((60,), *layers, kl.Dense(100, "swish"), kl.Dense(7))

    def wide_and_deep():
        x = keras.Input((200,))
        deep = kl.Dense(128, "relu")(kl.Dropout(0.2)(kl.Dense(400, "relu")(x)))
        return keras.Model(x, kl.Dense(1)(kl.Concatenate()([x, deep])))

    def small_vgg():
        return stack(
            (24, 24, 1),
            *(kl.Conv2D(4, 3, activation="relu") for _ in range(2)),
            *(kl.MaxPooling2D(), kl.Conv2D(8, 3), kl.Flatten(), kl.Dense(10)),
        )

    def upsampler():
        return stack(
            (16,),
            *(kl.Dense(6 * 6 * 8), kl.Reshape((6, 6, 8)), kl.UpSampling2D()),
            *(kl.Conv2D(4, 3), kl.LeakyReLU(), kl.Conv2DTranspose(1, 3, 2)),
        )

    def squeeze_and_excite():
        x = keras.Input((16, 16, 6))
        y = kl.GroupNormalization(2)(kl.Conv2D(12, 1)(x))
        gate = kl.Dense(12, "sigmoid")(kl.GlobalAveragePooling2D()(y))
        y = kl.Multiply()([y, kl.Reshape((1, 1, 12))(gate)])
        return keras.Model(x, kl.Dense(5)(kl.GlobalMaxPooling2D()(y)))

    def dilated_residuals():
        x = y = keras.Input((128, 8))
        for rate in 1, 2:
            gated = kl.Conv1D(8, 2, padding="causal", dilation_rate=rate)(y)
            y = y + kl.Activation("tanh")(gated)
        return keras.Model(x, kl.Dense(2)(y))

    def cross_attention():
        query, memory = keras.Input((20, 24)), keras.Input((60, 24))
        y = kl.MultiHeadAttention(3, 8)(query, memory)
        y = kl.Dense(48, "relu")(kl.LayerNormalization()(query + y))
        return keras.Model([query, memory], kl.Dense(24)(y))

    def language_model():
        layers = kl.Embedding(300, 24), kl.Dense(24, "gelu"), kl.Dense(300)
        return stack((24,), *layers, kl.Softmax(), dtype="int32")

    def tagger():
        recurrent = kl.SimpleRNN(48, return_sequences=True)
        return stack((16, 12), recurrent, kl.Dense(9))

    def two_towers():
        ids = [keras.Input((10,), dtype="int32") for _ in range(2)]
        bags = [kl.Embedding(4000, 48)(each) for each in ids]
        sides = [kl.Dense(32)(kl.GlobalAveragePooling1D()(b)) for b in bags]
        return keras.Model(ids, kl.Dot(1, normalize=True)(sides))

    return [
        *(tabular, wide_and_deep, small_vgg, upsampler, squeeze_and_excite),
        *(dilated_residuals, cross_attention, language_model, tagger),
        two_towers,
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
