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


def faster(what, theirs, ours, ours_uncompiled, at_least):
    harness.target(
        f"{what}, {theirs[0]:.2f} s over {ours[0]:.3f} s",
        theirs[0] / ours[0],
        at_least=at_least,
    )
    print(
        f"       compiling its source at each start: {ours_uncompiled[0]:.3f} "
        f"s, {theirs[0] / ours_uncompiled[0]:.1f} times"
    )


def sizes(*args, root=harness.ROOT):
    return harness.script("checkpoint_sizes", *args, root=root)


compiled = harness.with_cached_bytecode()
fresh = harness.without_bytecode()
os.environ["PYTHONDONTWRITEBYTECODE"] = "1"

model = harness.saved_model("ResNet50", networks.FAMILIES["ResNet50"])
path = model / "variables/variables"
inspect = "tensorflow.python.tools.inspect_checkpoint"
times = harness.side_by_side(
    [sys.executable, "-m", inspect, f"--file_name={path}"],
    sizes(path, root=compiled),
    sizes(path, root=fresh),
    rounds=7,
)
faster("listing", *times, at_least=25)

with tempfile.TemporaryDirectory(dir=harness.WORK) as folder:
    path = save(
        f"{folder}/large",
        [tf.random.normal([n]) for n in [2**28] + [2**22] * 64],
    )
    loop, ours, uncompiled, read = harness.side_by_side(
        [sys.executable, "-c", LOOP, path],
        sizes(path, "-stats", 1, root=compiled),
        sizes(path, "-stats", 1, root=fresh),
        [sys.executable, "-c", READ, path],
        rounds=5,
    )
    print(
        f"merely reading the 2 GiB takes {read[0]:.2f} s; the loop holds "
        f"{loop[1]:.0f} MB"
    )
    faster("statistics", loop, ours, uncompiled, at_least=12)
    harness.target("their memory in MB", uncompiled[1], at_most=64)

    paths = [
        save(f"{folder}/{n}", [tf.ones([2, 3])] * n) for n in (20_000, 200_000)
    ]
    check = "--check", "--json", f"{folder}/result.json"
    for what, flags in ("listing", ()), ("checking", check):
        few, many = harness.side_by_side(
            *(sizes(path, *flags) for path in paths)
        )
        harness.target(
            f"{what} 200,000 tensors over 20,000, {many[0]:.2f} s over "
            f"{few[0]:.2f} s",
            many[0] / few[0],
            at_most=12,
        )
    harness.target("the memory of that check in MB", many[1], at_most=350)
