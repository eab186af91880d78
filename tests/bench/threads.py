"""thread_bench: the cost of a sweep, the truth of its median, its ties, and
its advice under load."""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys

import harness

from support import networks

# A plain session on the SavedModel, which times one run for each line it reads.
BARE = """
import sys, time
import numpy as np
import tensorflow as tf
v1 = tf.compat.v1
config = v1.ConfigProto()
config.inter_op_parallelism_threads = config.intra_op_parallelism_threads = 1
session = v1.Session(graph=tf.Graph(), config=config)
meta = v1.saved_model.load(session, ["serve"], sys.argv[1])
signature = meta.signature_def["serving_default"]
image = np.ones((1, 224, 224, 3), "f")
feed = {i.name: image for i in signature.inputs.values()}
fetch = [o.name for o in signature.outputs.values()]
for line in sys.stdin:
    start = time.perf_counter()
    session.run(fetch, feed)
    print(1000 * (time.perf_counter() - start), flush=True)
"""

# Work and rest, each for up to 2 s. The same seed keeps all cores in step.
BURSTS = """
import random, time
chance = random.Random(0)
end = time.time()
while True:
    end += chance.uniform(0.1, 2)
    while time.time() < end:
        pass
    end += chance.uniform(0.1, 2)
    time.sleep(max(0, end - time.time()))
"""


def sweep_cost(path):
    axes = "--inter_op_threads", "--intra_op_threads", "--batch_size"

    def seconds(values):
        args = itertools.chain(*zip(axes, values, strict=True))
        return harness.seconds(
            lambda: harness.result("thread_bench", path, "--steps", 200, *args)
        )

    together = seconds(["1,2"] * 3)
    apart = sum(map(seconds, itertools.product((1, 2), repeat=3)))
    harness.target(
        f"a sweep over separate runs, {together:.1f} s over {apart:.1f} s",
        together / apart,
        at_most=0.4,
    )


def against_bare_loop(path):
    """thread_bench's own workers and statistics, with a bare run after each
    slice."""
    import thread_bench
    from tfgauge.commands.threads import workers

    ask, ratios = workers.Worker.time_slice, []
    for _ in range(3):
        bare = []
        with subprocess.Popen(
            [sys.executable, "-c", BARE, path],
            stdin=-1,
            stdout=-1,
            stderr=-3,
            text=True,
        ) as loop:

            def bare_run():
                print(file=loop.stdin, flush=True)
                return float(loop.stdout.readline())

            def both(worker, count, bare=bare):
                bare.extend(bare_run() for _ in range(count))
                return ask(worker, count)

            for _ in range(5):
                bare_run()
            workers.Worker.time_slice = both
            ours = harness.in_process(thread_bench, path, "--steps", 60)[
                "best"
            ]["median_ms"]
            workers.Worker.time_slice = ask
        ratios.append(ours / statistics.median(bare))
    harness.target(
        "median's distance from a bare loop's",
        abs(statistics.median(ratios) - 1),
        at_most=0.05,
    )


def ties(path):
    import thread_bench

    runs = (
        harness.in_process(thread_bench, path, "--intra_op_threads", "2,2")
        for _ in range(20)
    )
    harness.target(
        "ties of a setting with itself, in 20",
        sum(r["best"]["tie"] for r in runs),
        at_least=19,
    )


@contextlib.contextmanager
def bursts_of_load():
    command = [sys.executable, "-c", BURSTS]
    others = [subprocess.Popen(command) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for process in others:
            process.kill()
            process.wait()


def advice_under_load(path):
    """The truth is a long sweep on the quiet machine. Each run under load is as
    short as that of `make demo`."""
    import thread_bench

    grid = path, "--inter_op_threads", "1,2", "--intra_op_threads", "1,2"

    def threads(row):
        return row["inter_op_threads"], row["intra_op_threads"]

    quiet = harness.in_process(thread_bench, *grid, "--steps", 1000)
    true_ms = {threads(row): row["median_ms"] for row in quiet["results"]}
    fastest_ms = min(true_ms.values())
    gain = true_ms[1, 1] / fastest_ms
    harness.target("what two threads gain", gain, at_least=1.3)
    with bursts_of_load():
        runs = [
            harness.in_process(thread_bench, *grid, "--steps", 25)
            for _ in range(20)
        ]
    advised = [threads(each["best"]) for each in runs if not each["busy"]]
    print(f"{20 - len(advised)} runs named no winner, which counts as wrong")
    harness.target(
        "advice within 10% of the truth under bursts of load, in 20",
        sum(true_ms[each] <= 1.1 * fastest_ms for each in advised),
        at_least=19,
    )


def convolutions():
    layers = [networks.layers.Conv2D(48, 3, padding="same") for _ in range(4)]
    return networks.stack((64, 64, 16), *layers)


if __name__ == "__main__":
    small = harness.saved_model("GRU", networks.FAMILIES["GRU"])
    sweep_cost(
        harness.saved_model(
            "Small",
            lambda: networks.stack(
                (64,), *(networks.layers.Dense(64) for _ in range(3))
            ),
        )
    )
    against_bare_loop(
        harness.saved_model("ResNet50", networks.FAMILIES["ResNet50"])
    )
    ties(small)
    advice_under_load(harness.saved_model("Convolutions", convolutions))
