"""Run the tools in this process, and make small models for them."""

import contextlib
import importlib
import io
import json
import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import pytest
import tensorflow as tf

from tfgauge.cost import kernel_families

ROOT = Path(__file__).resolve().parents[1]
MODELS = ROOT.parent / "shared" / "models"
KERAS_3 = int(keras.__version__.split(".")[0]) >= 3
needs_keras_3 = pytest.mark.skipif(not KERAS_3, reason="needs Keras 3")
v1 = tf.compat.v1


def run(tool, *args):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = importlib.import_module(tool).main([str(a) for a in args])
    return SimpleNamespace(
        status=status, out=out.getvalue(), err=err.getvalue()
    )


def result(tool, *args):
    done = run(tool, "--json", "-", *args)
    assert done.status == 0, done.err
    return json.loads(done.out)


def error(tool, *args):
    """The message of a command that must fail as bad input."""
    done = run(tool, *args)
    assert done.status == 2, done.out
    assert len(done.err.splitlines()) <= 4
    return done.err


def totals(*args):
    """model_prof's totals, which must be complete."""
    found = result("model_prof", *args)
    assert found["uncounted"] == []
    return SimpleNamespace(**found["totals"], method=found["counted_from"])


def command(tool, *args):
    return [
        sys.executable,
        str(ROOT / "scripts" / f"{tool}.py"),
        *map(str, args),
    ]


def process(tool, *args, **options):
    return subprocess.run(
        command(tool, *args), capture_output=True, text=True, **options
    )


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
