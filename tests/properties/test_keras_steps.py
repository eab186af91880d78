"""A random model's step is the same from each of its forms, and is Keras's."""

import random

import keras
import pytest
import tensorflow as tf
from keras import layers as kl

from support.builders import KERAS_3
from tfgauge import profile_model

BATCH = 8
WIDTH = 24
SEEDS = [
    seed if seed < 2 else pytest.param(seed, marks=pytest.mark.slow)
    for seed in range(60)
]
_WRAPPERS = "Optimizer", "LossScaleOptimizer", "MultiOptimizer"
OPTIMIZERS = [
    found
    for name, found in sorted(vars(keras.optimizers).items())
    if isinstance(found, type)
    and issubclass(found, keras.optimizers.Optimizer)
    and name not in _WRAPPERS
]


def random_layer(rng, depth):
    kinds = [
        lambda: kl.Dense(WIDTH, rng.choice([None, "relu", "tanh"])),
        lambda: kl.Dense(WIDTH, kernel_regularizer="l2"),
        lambda: kl.Dense(WIDTH, kernel_constraint="max_norm"),
        lambda: kl.Dropout(0.2),
        kl.BatchNormalization,
        kl.LayerNormalization,
    ]
    # Keras 3 cannot add such a loss to one of another dtype.
    if keras.mixed_precision.global_policy().name == "float32":
        kinds.append(lambda: kl.Dense(WIDTH, activity_regularizer="l1"))
    if depth < 2:
        kinds += [lambda: random_network(rng, depth + 1)] * 2
    return rng.choice(kinds)()


def random_network(rng, depth):
    """With branches, shared layers, pinned modes and frozen parts."""
    x = y = keras.Input((WIDTH,))
    layers = []
    tensors = [x]
    for _ in range(rng.randint(1, 4)):
        shares = layers and rng.random() < 0.2
        layer = rng.choice(layers) if shares else random_layer(rng, depth)
        layers.append(layer)
        has_modes = isinstance(
            layer, keras.Model | kl.Dropout | kl.BatchNormalization
        )
        taken = rng.choice(tensors) if rng.random() < 0.3 else y
        if has_modes and rng.random() < 0.4:
            made = layer(taken, training=rng.random() < 0.5)
        else:
            made = layer(taken)
        y = made if taken is y else kl.Add()([made, y])
        tensors.append(y)
    model = keras.Model(x, y if depth else kl.Dense(5, "softmax")(y))
    if depth and rng.random() < 0.5:
        model.trainable = False
    for layer in layers:
        if rng.random() < 0.3:
            layer.trainable = not layer.trainable
    return model


def random_optimizer(rng):
    settings = [
        {},
        {"clipnorm": 1.0},
        {"global_clipnorm": 1.0},
        {"weight_decay": 0.01},
        {"use_ema": True},
        {"learning_rate": keras.optimizers.schedules.CosineDecay(0.1, 100)},
    ]
    if KERAS_3:
        settings.append({"gradient_accumulation_steps": 3})
    optimizer_class = rng.choice(OPTIMIZERS)
    try:
        return optimizer_class(**rng.choice(settings))
    except ValueError:  # not every class takes every setting
        return optimizer_class()


def step_of_keras(model, labels):
    """Counted as any function is. A run then follows its branches, so the
    optimizer is first brought to a step that updates."""
    x = tf.random.uniform([BATCH, WIDTH], seed=1)
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    if optimizer is not model.optimizer:  # a large scale would skip the update
        model.optimizer = keras.mixed_precision.LossScaleOptimizer(
            type(optimizer).from_config(optimizer.get_config()),
            initial_scale=1.0,
        )
    every = getattr(optimizer, "gradient_accumulation_steps", None) or 1
    for _ in range(2 * every - 1):
        model.train_step((x, labels))
    return profile_model(lambda x, y: model.train_step((x, y)), [x, labels])


@pytest.fixture
def policy():
    yield keras.mixed_precision.set_global_policy
    keras.mixed_precision.set_global_policy("float32")


@pytest.mark.parametrize("seed", SEEDS)
def test_every_form_has_the_step_of_keras(seed, policy):
    rng = random.Random(seed)
    keras.utils.set_random_seed(seed)
    name = rng.choice(["float32", "mixed_float16", "mixed_bfloat16"])
    policy(name)
    model = random_network(rng, depth=0)
    loss, labels = rng.choice(
        [
            ("sparse_categorical_crossentropy", tf.zeros([BATCH], tf.int32)),
            ("categorical_crossentropy", tf.fill([BATCH, 5], 0.2)),
            ("mean_squared_error", tf.zeros([BATCH, 5])),
        ]
    )
    metrics = rng.choice([None, ["accuracy"]])
    model.compile(random_optimizer(rng), loss, metrics=metrics)
    model.save("model.keras")
    reloaded = keras.models.load_model("model.keras", compile=False)
    reloaded.compile_from_config(model.get_compile_config())
    model.save("model.h5")  # which may drop the optimizer from that config
    expected = step_of_keras(reloaded, labels)
    trained = sum(int(tf.size(w)) for w in reloaded.trainable_weights)

    policy("float32")
    for form in model, "model.keras", "model.h5":
        step = profile_model(form, train=True, batch_size=BATCH, static=True)
        assert not step.partial, form
        assert (step.trainable_params, step.macs) == (trained, expected.macs), (
            form
        )
        assert step.flops == pytest.approx(expected.flops, rel=0.01), form
