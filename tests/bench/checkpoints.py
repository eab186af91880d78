"""checkpoint_sizes against TensorFlow's own ways of reading a checkpoint."""

import os
import sys
import tempfile

import harness
import tensorflow as tf

from support import networks

LOOP = """
import sys
import tensorflow as tf
reader = tf.train.load_checkpoint(sys.argv[1])
for name in reader.get_variable_to_shape_map():
    x = reader.get_tensor(name)
    print(x.min(), x.mean(), x.max())
"""
READ = """
import sys
with open(sys.argv[1] + ".data-00000-of-00001", "rb") as file:
    while file.read(2**20):
        pass
"""


def save(prefix, tensors):
    names = [f"layer_{i}/kernel" for i in range(len(tensors))]
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=names,
        shape_and_slices=[""] * len(names),
        tensors=tensors,
    )
    os.sync()  # or writing it out would run beside what is timed
    return prefix


path = (
    harness.saved_model("ResNet50", networks.FAMILIES["ResNet50"])
    / "variables/variables"
)
inspect = [
    sys.executable,
    "-m",
    "tensorflow.python.tools.inspect_checkpoint",
    f"--file_name={path}",
]
ours, theirs = harness.side_by_side(
    harness.script("checkpoint_sizes", path), inspect
)
harness.target(
    f"listing, {theirs[0]:.2f} s over {ours[0]:.2f} s",
    theirs[0] / ours[0],
    at_least=15,
)

with tempfile.TemporaryDirectory(dir=harness.WORK) as folder:
    path = save(
        f"{folder}/large",
        [tf.random.normal([n]) for n in [2**28] + [2**22] * 64],
    )
    ours, theirs, read = harness.side_by_side(
        harness.script("checkpoint_sizes", path, "-stats", 1),
        *([sys.executable, "-c", code, path] for code in (LOOP, READ)),
        rounds=5,
    )
    print(
        f"merely reading the 2 GiB takes {read[0]:.2f} s; the loop holds "
        f"{theirs[1]:.0f} MB"
    )
    harness.target(
        f"statistics, {theirs[0]:.2f} s over {ours[0]:.2f} s",
        theirs[0] / ours[0],
        at_least=8,
    )
    harness.target("their memory in MB", ours[1], at_most=200)

    paths = [
        save(f"{folder}/{n}", [tf.ones([2, 3])] * n) for n in (10_000, 100_000)
    ]
    few, many = harness.side_by_side(
        *(harness.script("checkpoint_sizes", p) for p in paths)
    )
    harness.target(
        f"100,000 tensors over 10,000, {many[0]:.2f} s over {few[0]:.2f} s",
        many[0] / few[0],
        at_most=12,
    )
