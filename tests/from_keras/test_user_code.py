"""--import, and a PATH that names a model in the user's code."""

import gc
import importlib
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from support import networks
from support.builders import flat_device
from support.tools import computed, error, result, run, totals
from tfgauge.from_keras import user_code

CODE = """
import keras
import tensorflow as tf

print("a line of the user's own")


def twice(x):
    return 2 * x


class Mixer(keras.layers.Layer):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units = units
        self.parts = [keras.layers.Dense(units), keras.layers.Dense(units)]

    def build(self, shape):
        self.mix = self.add_weight(name="mix", shape=(shape[-1], shape[-1]))
        self.table = tf.matmul(tf.eye(3), tf.eye(3))[0]  # no work of a run

    def call(self, x):
        x = tf.matmul(x, self.mix)
        return self.parts[0](x) - self.parts[1](x) * self.table

    def get_config(self):
        return {**super().get_config(), "units": self.units}


@keras.saving.register_keras_serializable("lab", "Other")
class Negate(keras.layers.Layer):
    def call(self, x):
        return -x


def build():
    return keras.Sequential([
        keras.Input((4,)),
        Mixer(3, name="mixer"),
        Negate(),
        keras.layers.Dense(2, activation=twice),
    ])


class Tagger(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.embed = keras.layers.Embedding(10, 4, name="embed")
        self.step = keras.layers.Dense(4, name="step")

    def call(self, ids, extra):
        x = self.step(self.step(self.embed(ids & 7)))
        return x * extra


class Head(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.out = keras.layers.Dense(2, name="out")

    def call(self, x):
        return self.out(x)


class TracedHead(Head):
    @tf.function
    def call(self, x):
        return self.out(x)


class Tied(keras.layers.Layer):
    def __init__(self, dense, **kwargs):
        super().__init__(**kwargs)
        self.dense = dense

    def call(self, x):
        return tf.matmul(x, self.dense.kernel, transpose_b=True)

    def compute_output_shape(self, shape):
        return (shape[0], self.dense.kernel.shape[0])

    def get_config(self):
        dense = keras.saving.serialize_keras_object(self.dense)
        return {**super().get_config(), "dense": dense}

    @classmethod
    def from_config(cls, config):
        dense = keras.saving.deserialize_keras_object(config.pop("dense"))
        return cls(dense, **config)


def autoencoder():
    x = keras.Input((8,))
    encoder = keras.layers.Dense(3)
    return keras.Model(x, Tied(encoder)(encoder(x)))


class Looper(keras.Model):
    def __init__(self):
        super().__init__()
        self.first = keras.Sequential([keras.layers.Dense(4, name="fc")])
        self.step = keras.layers.Dense(4, name="step")

    def call(self, pair):
        x = self.step(self.first(pair[0]) + pair[1])
        return tf.while_loop(
            lambda i, x: i < 3, lambda i, x: (i + 1, self.step(x)), (0, x)
        )[1]


class Normed(keras.layers.Layer):
    def build(self, shape):
        self.v = self.add_weight(name="v", shape=(shape[-1], 200))
        self.g = self.add_weight(name="g", shape=(200,))
        self.g.assign(tf.norm(tf.convert_to_tensor(self.v), axis=0))

    def call(self, x):
        return tf.matmul(x, self.v) * self.g


ready = build()
"""
MACS = 16 + 2 * 12 + 6


@pytest.fixture
def own():
    """The user's file, whose classes are forgotten again afterwards."""
    import keras

    Path("own.py").write_text(CODE)
    registered = keras.utils.get_custom_objects()
    before = dict(registered)
    yield runpy.run_path("own.py")
    registered.clear()
    registered.update(before)


@pytest.mark.parametrize("path", ["model.keras", "model.h5"])
def test_import_gives_the_whole_model_on_its_real_weights(own, path):
    model = own["build"]()
    model.save(path)
    assert result("model_prof", path, "--layer_output", "mixer=1,3")[
        "uncounted"
    ]
    found = totals(path, "--import", "own.py")
    assert (found.macs, found.params) == (MACS, model.count_params())
    (y,), job = computed(path, imports=["own"])
    np.testing.assert_allclose(y, model(np.ones((1, 4))), rtol=1e-5)
    assert job.warnings == []


@pytest.mark.parametrize("path", ["own.py:build", "own.py:ready", "own:build"])
def test_a_model_or_a_function_in_the_user_s_code(own, path):
    Path("more.py").write_text("")
    assert totals("--import", "own", "more.py", path).macs == MACS


def test_weights_for_a_model_in_code(own):
    model = own["build"]()
    model.save_weights("best.weights.h5")
    (y,), job = computed("own.py:build", weights="best.weights.h5")
    np.testing.assert_allclose(y, model(np.ones((1, 4))), rtol=1e-5)
    assert job.weights_note == "best.weights.h5"


def test_a_subclassed_model_takes_its_inputs_from_the_flag(own):
    assert "-i" in error("model_prof", "own.py:Tagger")
    found = result(
        "model_prof", "own.py:Tagger", "-i", "ids=1,5", "extra=1,5,4"
    )
    rows = [(r["name"], r["calls"], r["macs"]) for r in found["layers"]]
    assert rows[:2] == [("embed", 1, 0), ("step", 2, 2 * 5 * 16)]
    own_work = found["layers"][2]
    assert (own_work["type"], own_work["flops"]) == ("Tagger", 20)


def test_a_subclassed_model_s_file(own):
    model = own["Head"]()
    expected = model(np.ones((1, 3), "float32"))
    model.save("head.keras")
    (y,), _ = computed("head.keras", imports=["own.py"], feeds=["x=1,3"])
    np.testing.assert_allclose(y, expected, rtol=1e-5)
    assert totals("head.keras", "--import", "own.py").macs == 6
    found = result("model_prof", "head.keras")
    assert (found["totals"]["params"], len(found["uncounted"])) == (8, 1)


def test_a_layer_that_the_user_s_holds_too_counts_once(own):
    model = own["autoencoder"]()
    model.save("tied.keras")
    assert totals("tied.keras", "--import", "own.py").params == 8 * 3 + 3
    (y,), _ = computed("tied.keras", imports=["own.py"])
    np.testing.assert_allclose(y, model(np.ones((1, 8))), atol=1e-5)


def test_a_list_of_inputs_and_a_layer_in_a_loop(own):
    found = result("model_prof", "own.py:Looper", "-i", "a=1,5", "b=1,4")
    assert [row["macs"] for row in found["layers"]] == [20, 4 * 16, 0]


def test_a_layer_that_reads_a_large_weight_as_it_is_built(own):
    model = networks.stack((100,), own["Normed"]())
    model.save("model.keras")
    found = totals("model.keras", "--import", "own.py")
    assert (found.params, found.flops) == (20_200, 2 * 20_000 + 200)


def test_a_call_that_is_a_tf_function(own):
    found = result("model_prof", "own.py:TracedHead", "-i", "x=1,3")
    assert [row["flops"] for row in found["layers"]] == [2 * 6 + 2]


@pytest.mark.slow
def test_workers_have_the_user_s_code_too(own):
    own["build"]().save("model.keras")
    flags = ["model.keras", "--import", "own.py", "--steps", 1, "--warmup", 0]
    assert "stand_ins" not in result("thread_bench", *flags)
    found = result(
        "cost_analysis",
        *["own.py:build", "--steps", 1, "--memory_limit", "1MB"],
        *["--device", flat_device()],
    )
    assert found["batch_search"]["confirmation"]


@pytest.mark.parametrize(
    ("code", "path", "words"),
    [
        ("x = (", "bad.py:x", "SyntaxError"),
        ("import sys\nsys.exit(1)", "bad.py:x", "bad.py, line 2"),
        ("def build(): pass", "bad.py:built", "Did you mean build?"),
        ("def build(): pass", "bad.py:build", "gives None"),
        ("def build(size): pass", "bad.py:build", "size"),
        ("x = 3", "bad.py:x", "Cannot analyse a"),
        ("x = 3", "bad.py", "bad.py:build_model"),
        ("x = 3", "worse.py:x", "no such file"),
    ],
)
def test_code_that_gives_no_model(code, path, words):
    Path("bad.py").write_text(code)
    assert words in error("model_prof", path)


def test_a_file_does_not_replace_a_built_in_module_of_its_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "gc", gc)  # put back, if this test fails
    Path("gc.py").write_text("")
    user_code.load_module("gc.py")
    assert sys.modules["gc"] is gc


def test_the_user_s_file_is_never_an_output(own):
    done = run("model_prof", "own.py:build", "--json", "own.py")
    assert done.status == 2
    assert Path("own.py").read_text() == CODE


def test_the_hint_names_an_installed_package(monkeypatch):
    """Only following the hint runs the package's code."""
    Path("site/lab_kit").mkdir(parents=True)
    Path("site/lab_kit/__init__.py").write_text("open('ran', 'w').close()")
    Path("site/lab_kit/parts.py").write_text(CODE)
    monkeypatch.syspath_prepend("site")
    mixer = importlib.import_module("lab_kit.parts").Mixer(3)
    networks.stack((4,), mixer).save("m.keras")
    del sys.modules["lab_kit"], sys.modules["lab_kit.parts"]
    Path("ran").unlink()

    assert "pass --import lab_kit.parts." in run("model_prof", "m.keras").err
    assert not Path("ran").exists()
    found = totals("m.keras", "--import", "lab_kit.parts")
    assert found.macs == 4 * 4 + 2 * 4 * 3
    del sys.modules["lab_kit"], sys.modules["lab_kit.parts"]
    sys.path.remove("site")
    assert "--import FILE.py" in run("model_prof", "m.keras").err
