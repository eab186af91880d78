"""Small models, checkpoints and device files, written to the current folder."""

import contextlib
import json
import math
from pathlib import Path

import keras
import pytest
import tensorflow as tf

from tfgauge.commands.cost import kernel_families

KERAS_3 = int(keras.__version__.split(".")[0]) >= 3


needs_keras_3 = pytest.mark.skipif(not KERAS_3, reason="needs Keras 3")


v1 = tf.compat.v1


def placeholder(shape, name="x", dtype=tf.float32):
    return v1.placeholder(dtype, shape, name)


def variable(name, shape, value=0.5, **options):
    return v1.get_variable(
        name, shape, initializer=v1.constant_initializer(value), **options
    )


@contextlib.contextmanager
def control_flow(version):
    (
        v1.disable_control_flow_v2
        if version == 1
        else v1.enable_control_flow_v2
    )()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def graph_file(build, path="graph.pb", flow=2):
    """A GraphDef of what `build` makes. What it returns is named y."""
    with tf.Graph().as_default() as graph, control_flow(flow):
        if (y := build()) is not None:
            tf.identity(y, "y")
    Path(path).write_bytes(graph.as_graph_def().SerializeToString())
    return path


def checkpoint(build, prefix="model.ckpt", **saver):
    """A TF1 checkpoint with its .meta. What `build` returns is named y."""
    with tf.Graph().as_default(), v1.Session() as session:
        if (y := build()) is not None:
            tf.identity(y, "y")
        session.run(v1.global_variables_initializer())
        return v1.train.Saver(**saver).save(session, f"./{prefix}")


def dense():
    """[?, 3] x [3, 5] + [5]: 15 MACs and 35 FLOPs a sample, 20 params."""
    product = tf.matmul(
        placeholder([None, 3]),
        variable("layer/w", [3, 5]),
        name="layer/product",
    )
    return tf.add(product, variable("layer/b", [5]), "layer/sum")


def saved_function(function, *specs, path="saved"):
    module = tf.Module()
    module.call = tf.function(function, input_signature=specs)
    tf.saved_model.save(module, path, module.call)
    return path


def export(model, path="exported"):
    if KERAS_3:
        model.export(path, verbose=False)
    else:
        tf.saved_model.save(model, path)
    return path


def flat_device(path="device.json", micros_per_unit=0.001):
    """A device on which a unit of work takes the same time in every kernel."""
    families = {
        family: [
            {"sizes": sizes, "us": 1e-9 + micros_per_unit * math.prod(sizes)}
            for sizes in grid
        ]
        for family, grid in kernel_families.GRIDS.items()
    }
    device = {"tool": "device", "format_version": 1, "families": families}
    device |= {"machine": {"cpu": "Flat", "cores": 1}, "run_us": 100}
    device |= {"inter_op_threads": 0, "intra_op_threads": 0}
    Path(path).write_text(
        json.dumps(
            device | dict.fromkeys(("op_us", "view_us", "flow_us"), 1e-9)
        )
    )
    return path


LFS_POINTER = (
    "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
)


def trained():
    """dense(), but with weights that no initializer gives."""
    x = placeholder([None, 3])
    w, b = (
        v1.Variable(tf.random.uniform(s, 0.5, 0.5), name=n)
        for n, s in (("w", [3, 5]), ("b", [5]))
    )
    return x @ w + b


def edit_meta(path, change):
    meta = v1.MetaGraphDef.FromString(Path(path).read_bytes())
    change(meta)
    Path(path).write_bytes(meta.SerializeToString())


def saved_model_v1(
    build, path="saved", tags=("serve",), key="serving_default", **options
):
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, y = build()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(path)
        signature = v1.saved_model.predict_signature_def(inputs, {"out": y})
        made = {name: make() for name, make in options.items()}
        builder.add_meta_graph_and_variables(
            session, tags, {key: signature}, **made
        )
        builder.save()
    return path


def trained_with_inputs():
    y = trained()
    return {"in": y.graph.get_tensor_by_name("x:0")}, y


def repeated_product():
    w, n = variable("w", [3, 3]), placeholder([], "n", tf.int32)
    return tf.while_loop(
        lambda i, x: i < n,
        lambda i, x: (i + 1, x @ w),
        (0, placeholder([2, 3])),
    )[1]


SHARD = ".data-00000-of-00001"


def save_tensors(prefix="./ckpt", **tensors):
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    return prefix


def relu_layer():
    return tf.nn.relu(placeholder([None, 256]) @ variable("w", [256, 256]))


def keras_is_at_least(*version):
    return tuple(map(int, keras.__version__.split(".")[:2])) >= version
