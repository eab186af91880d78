"""What a training step is made of, and what keeps one from being built."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as kl

from support.builders import (
    KERAS_3,
    checkpoint,
    dense,
    export,
    graph_file,
    placeholder,
    v1,
    variable,
)
from support.networks import stack
from support.tools import error, result, run, with_ones
from tfgauge import common, profile_model
from tfgauge.errors import UserError
from tfgauge.model import Request
from tfgauge.runner import Runner


def classifier():
    model = stack(
        (4,),
        kl.Dense(6),
        kl.BatchNormalization(name="norm"),
        kl.Dropout(0.5, name="drop"),
        kl.Dense(3, activation="softmax"),
    )
    model.compile(
        keras.optimizers.SGD(momentum=0.9), "sparse_categorical_crossentropy"
    )
    return model


def saved(model, path):
    model.save(path)
    return path


def flops_of(step, layer):
    (row,) = (row for row in step.layers if layer in row["name"])
    return row["phases"]["forward"]["flops"]


OWN_PATHS = ["model.keras", "model.h5"]
if not KERAS_3:
    OWN_PATHS.append("saved")


@pytest.mark.parametrize("path", [None, *OWN_PATHS])
def test_the_models_own_loss_and_optimizer_in_training_mode(path):
    model = saved(classifier(), path) if path else classifier()
    step = profile_model(model, train=True, batch_size=8)
    assert step.to_dict()["training"] == {
        "loss": "sparse_categorical_crossentropy (the model's own)",
        "optimizer": "SGD with momentum (the model's own)",
        "training_mode": True,
    }
    assert flops_of(step, "drop") >= 8 * 6
    types = {op["type"] for op in step.to_dict()["ops"]}
    assert "SparseSoftmaxCrossEntropyWithLogits" in types


def test_an_export_says_that_it_is_not_in_training_mode():
    module = tf.Module()
    module.model = classifier()
    module.serve = tf.function(
        lambda x: module.model(x), input_signature=[tf.TensorSpec([None, 4])]
    )
    tf.saved_model.save(module, "saved", module.serve)
    assert not result("model_prof", "saved", "--train")["training"][
        "training_mode"
    ]
    assert "usually for inference" in run("model_prof", "saved", "--train").out


def test_a_step_trains():
    """With labels in [0, 1), the loss of y = 100 w comes down from 10,000."""
    layer = kl.Dense(1, use_bias=False, kernel_initializer="ones")
    path = saved(stack((100,), layer), "model.keras")
    request = Request(path, train=True, optimizer="adam")
    job = with_ones(request)
    with Runner(job, common.session_config(request)) as runner:
        losses = [runner.run()[0] for _ in range(101)]
    # Adam moves each weight by its learning rate of 0.001, so y falls by 0.1.
    assert np.sqrt(losses[0]) == pytest.approx(99.5, abs=0.51)
    assert np.sqrt(losses[100]) == pytest.approx(89.5, abs=0.8)


def optimizers():
    found = vars(keras.optimizers).items()
    wrappers = "Optimizer", "LossScaleOptimizer", "MultiOptimizer"
    yield from (
        name
        for name, each in found
        if isinstance(each, type)
        and issubclass(each, keras.optimizers.Optimizer)
        and name not in wrappers
    )
    yield lambda: keras.optimizers.Adam(use_ema=True, global_clipnorm=1)
    if not KERAS_3:
        yield keras.optimizers.legacy.Adam


@pytest.mark.parametrize("optimizer", list(optimizers()))
@pytest.mark.slow
def test_every_optimizer_of_keras_runs(optimizer):
    model = stack((3,), kl.Embedding(9, 4), kl.Dense(2))
    optimizer = optimizer if isinstance(optimizer, str) else optimizer()
    step = profile_model(model, train=True, optimizer=optimizer, steps=1)
    assert step.phases["update"]["flops"] >= 2 * (3 * 4 + 10)
    assert step.latency_ms > 0 and not step.partial


def test_penalties_are_part_of_the_loss():
    plain, penalized = (
        profile_model(stack((10,), kl.Dense(20, **options)), train=True)
        for options in ({}, {"kernel_regularizer": "l2"})
    )
    for phase in "forward", "backward":
        more = penalized.phases[phase]["flops"] - plain.phases[phase]["flops"]
        assert 200 <= more <= 4 * 200 + 5


def test_a_file_s_orthogonal_regularizer_is_part_of_the_loss():
    regularizer = keras.regularizers.OrthogonalRegularizer()
    model = stack((30,), kl.Dense(20, kernel_regularizer=regularizer))
    step = profile_model(saved(model, "model.keras"), train=True)
    # The penalty multiplies the kernel by its transpose.
    assert step.phases["forward"]["macs"] == 30 * 20 + 30 * 20 * 30


GRAM_PENALTY = """
import keras
import tensorflow as tf

class Gram(keras.regularizers.Regularizer):
    def __call__(self, kernel):
        return tf.reduce_sum(tf.matmul(kernel, kernel, transpose_a=True))

    def get_config(self):
        return {}
"""


@pytest.mark.parametrize("path", ["model.keras", "model.h5"])
def test_a_regularizer_of_the_user_s_is_imported_or_else_listed(path):
    Path("penalty.py").write_text(GRAM_PENALTY)
    gram = runpy.run_path("penalty.py")["Gram"]()
    stack((3,), kl.Dense(2, kernel_regularizer=gram)).save(path)
    found = result("model_prof", path, "--train")
    assert found["phases"]["forward"]["macs"] == 3 * 2
    assert "Gram" in found["uncounted"][0]["reason"]
    found = result("model_prof", path, "--train", "--import", "penalty.py")
    assert found["phases"]["forward"]["macs"] == 3 * 2 + 2 * 3 * 2
    assert not found["uncounted"]


def test_an_output_without_a_loss_trains_nothing():
    x = keras.Input((4,))
    outputs = [kl.Dense(2, name="a")(x), kl.Dense(3, name="b")(x)]
    model = keras.Model(x, outputs)
    model.compile("sgd", ["mse", None])
    step = profile_model(model, train=True)
    assert step.phases["backward"]["macs"] == 8
    assert "No gradient reaches b/" in step.warnings[0]


def test_the_loss_of_one_output_is_not_taken_for_another():
    x = keras.Input((4,))
    outputs = [kl.Dense(2, name="a")(x), kl.Dense(3, name="b")(x)]
    model = keras.Model(x, outputs)
    model.compile("sgd", {"a": "mae"})
    losses = {
        name: profile_model(model, train=True, outputs=[name]).to_dict()[
            "training"
        ]["loss"]
        for name in "ab"
    }
    assert "the model's own" in losses["a"]
    assert "a stand-in" in losses["b"]


@pytest.mark.skipif(KERAS_3, reason="only Keras 2 saves a loss as a layer")
def test_a_file_s_added_loss_is_part_of_the_step():
    x = keras.Input((4,))
    y = kl.Dense(2)(x)
    model = keras.Model(x, y)
    model.add_loss(tf.reduce_sum(kl.Dense(3)(y)))
    step = profile_model(saved(model, "model.h5"), train=True)
    assert step.macs == 2 * 4 * 2 + 3 * 2 * 3


@pytest.mark.parametrize(
    ("obstacle", "op_type"),
    [
        (lambda y: tf.cast(tf.argmax(y, -1), tf.float32), "ArgMax"),
        (tf.stop_gradient, "StopGradient"),
        (tf.round, "Round"),
        (lambda y: tf.raw_ops.Igammac(a=y, x=y) * tf.linalg.lu(y)[0], "Lu"),
    ],
)
def test_the_op_in_the_way_is_named(obstacle, op_type):
    w = tf.Variable(tf.ones([3, 2]))
    with pytest.raises(UserError, match=rf"No gradient .*\({op_type}\)"):
        profile_model(lambda x: obstacle(x @ w), (2, 3), train=True)


def test_bad_usage():
    path = export(classifier())
    assert "Did you mean adam" in error(
        "model_prof", path, "--train", "--optimizer", "adan"
    )
    assert "only for --train" in error("model_prof", path, "--optimizer", "sgd")
    frozen = graph_file(lambda: placeholder([2, 3]) @ tf.ones([3, 4]))
    assert "nothing to train" in error("model_prof", frozen, "--train")


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [kl.Conv2D(4, 3, groups=2), kl.Conv2D(2, 1, groups=2)],
        lambda: [
            kl.Conv2D(4, 3, data_format="channels_first"),
            kl.MaxPooling2D(data_format="channels_first"),
            kl.AveragePooling2D(1, data_format="channels_first"),
            kl.DepthwiseConv2D(1, data_format="channels_first"),
            kl.Conv2D(2, 1, data_format="channels_first"),
        ],
    ],
)
def test_convolutions_that_a_cpu_has_no_kernel_for_are_timed(layers):
    step = profile_model(stack((4, 6, 6), *layers()), train=True, steps=1)
    assert step.latency_ms > 0 and step.phases["backward"]["time_us"] > 0


def test_a_grouped_3d_convolution_is_timed_and_counted_as_one():
    model = stack((4, 4, 4, 6), kl.Conv3D(4, 3, groups=2, use_bias=False))
    step = profile_model(model, train=True, steps=1)
    macs = 2**3 * 4 * 3**3 * 3
    assert step.phases["forward"]["macs"] == macs
    assert step.phases["backward"]["macs"] == macs  # the input has no gradient
    assert step.phases["backward"]["time_us"] > 0
    assert any("one group at a time" in warning for warning in step.warnings)


@pytest.mark.slow
def test_thread_bench_times_a_step():
    path = saved(classifier(), "model.keras")
    found = result("thread_bench", path, "--train", "--steps", 2)
    assert found["training"]["optimizer"].startswith("SGD with momentum")
    assert found["best"]["median_ms"] > 0


# TensorFlow 1.


def two_layers(optimizer, **options):
    hidden = placeholder([None, 3]) @ variable("a/w", [3, 5], **options)
    with tf.name_scope("b"):
        y = hidden @ variable("b/w", [5, 2], **options)
    with tf.name_scope("loss"):
        loss = tf.reduce_mean(tf.square(y - placeholder([None, 2], "labels")))
    optimizer.minimize(loss, v1.train.get_or_create_global_step(), name="train")


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize(
    ("optimizer", "each"),
    [(v1.train.GradientDescentOptimizer, 2), (v1.train.AdamOptimizer, 12)],
)
def test_a_graphs_own_train_op(optimizer, each, use_resource):
    path = checkpoint(
        lambda: two_layers(optimizer(0.1), use_resource=use_resource)
    )
    found = result("model_prof", path, "--train", "--batch_size", 4)
    phases = found["phases"]
    assert phases["forward"]["macs"] == 60 + 40
    # The update waits for both gradients of each product, the input's included.
    assert phases["backward"]["macs"] == 2 * (60 + 40)
    assert 0 <= phases["update"]["flops"] - each * 25 <= 2  # Adam's two powers
    assert found["totals"]["params"] == 25
    (b,) = (row for row in found["layers"] if row["name"] == "b")
    assert b["macs"] == 3 * 40
    assert "own train op" in error(
        "model_prof", path, "--train", "--optimizer", "sgd"
    )


def test_a_tied_output_layer_is_in_the_forward_pass():
    def build():
        w = variable("w", [3, 5])
        y = tf.matmul(placeholder([4, 3]) @ w, w, transpose_b=True)
        v1.train.AdamOptimizer().minimize(tf.reduce_mean(y**2))

    phases = result("model_prof", checkpoint(build), "--train")["phases"]
    assert phases["forward"]["macs"] == 2 * 60
    assert phases["backward"]["macs"] == 4 * 60


def test_a_graph_with_no_train_op():
    def build():
        with v1.variable_scope("net", use_resource=False):
            return dense()

    assert "has no train op" in error(
        "model_prof", checkpoint(build), "--train"
    )


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize(
    "optimizer", [v1.train.AdamOptimizer, v1.train.AdagradOptimizer]
)
def test_the_slots_of_an_embedding_are_no_params(optimizer, use_resource):
    def build():
        table = variable("table", [100, 8], use_resource=use_resource)
        rows = tf.gather(table, v1.placeholder(tf.int32, [2], "ids"))
        y = rows @ variable("w", [8, 4], use_resource=use_resource)
        optimizer(0.1).minimize(tf.reduce_mean(y**2))

    path = checkpoint(build)
    assert result("model_prof", path, "--train")["totals"]["params"] == 832
    args = "--train", "--memory_report", "--static", "--estimator", "grappler"
    peak = result("cost_analysis", path, *args)["peak_by_kind"]
    assert peak["weights"] == pytest.approx(4 * 832, abs=300)


@pytest.mark.parametrize("optimizer", ["adagrad", "adam", "rmsprop"])
def test_nor_are_they_in_a_step_that_is_passed_as_a_function(optimizer):
    model = stack((3,), kl.Embedding(100, 8), kl.Dense(4))
    model.compile(optimizer, "mse")
    batch = [tf.zeros([2, 3]), tf.zeros([2, 3, 4])]
    model.train_step(tuple(batch))
    step = profile_model(lambda x, y: model.train_step((x, y)), batch)
    assert step.params == 800 + 36


def test_updates_by_hand_need_no_gradient_that_nothing_uses():
    def build():
        w = variable("w", [3, 5])
        top = v1.Variable(0.0, trainable=False)
        y = placeholder([1, 3]) @ w
        loss = tf.reduce_mean(
            y / tf.stop_gradient(top.assign(tf.reduce_max(y)))
        )
        with tf.control_dependencies([top.assign_add(tf.reduce_sum(y))]):
            (gradient,) = tf.gradients(loss, w)
        w.assign_sub(0.1 * gradient)

    phases = result("model_prof", checkpoint(build), "--train")["phases"]
    assert [phases[each]["macs"] for each in ("forward", "backward")] == [
        15,
        15,
    ]
