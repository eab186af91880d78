"""Counting and listing a .keras file of 1 GiB, against one of 1 MiB."""

import subprocess
import sys

import harness

SAVE = """
import sys
import keras
width = int(sys.argv[2])
layers = [keras.layers.Dense(width) for _ in range(4)]
keras.Sequential([keras.Input((width,)), *layers]).save(sys.argv[1])
"""
SUMMARY = "import sys, keras; keras.models.load_model(sys.argv[1]).summary()"


def keras_file(width):
    path = harness.WORK / f"dense_{width}.keras"
    if not path.exists():
        command = [sys.executable, "-c", SAVE, path, str(width)]
        subprocess.run(command, check=True, capture_output=True)
    return path


large, small, by_keras = harness.side_by_side(
    harness.script("model_prof", keras_file(8192)),
    harness.script("model_prof", keras_file(256)),
    [sys.executable, "-c", SUMMARY, keras_file(8192)],
)
print(
    "1 GiB {:.1f} s, {:.0f} MB; 1 MiB {:.1f} s, {:.0f} MB".format(
        *large, *small
    )
)
print("Keras's summary of 1 GiB {:.1f} s, {:.0f} MB".format(*by_keras))
harness.target("memory in MB", large[1], at_most=900)
harness.target("memory over the small file's", large[1] / small[1], at_most=1.1)
harness.target("time over the small file's", large[0] / small[0], at_most=1.25)

compiled = harness.with_cached_bytecode()
large, small = harness.side_by_side(
    harness.script("checkpoint_sizes", keras_file(8192), root=compiled),
    harness.script("checkpoint_sizes", keras_file(256), root=compiled),
    rounds=11,
)
print(
    "listing 1 GiB {:.2f} s, {:.0f} MB; 1 MiB {:.2f} s, {:.0f} MB".format(
        *large, *small
    )
)
harness.target("listing, memory", large[1] / small[1], at_most=1.1)
harness.target("listing, time", large[0] / small[0], at_most=1.25)
