"""Every kind of Keras model trains, and its step holds its forward pass."""

import pytest

from support import keras_zoo
from support.tools import result, run

SLOW = [
    keras_zoo.sequences,
    keras_zoo.masks_and_states,
    keras_zoo.frames,
    keras_zoo.images,
    keras_zoo.attention,
]
# One is left out: its spectral normalization adds products in training.
MODELS = [
    pytest.param(build, marks=pytest.mark.slow) if build in SLOW else build
    for build in keras_zoo.MODELS
    if build is not keras_zoo.shared_with_a_nested_model
]


@pytest.mark.parametrize("build", MODELS)
def test_a_step_is_the_forward_pass_and_at_most_twice_as_much(build):
    build().save("model.keras")
    args = "model_prof", "model.keras", "--batch_size", 2
    serving = result(*args)["totals"]
    if not serving["trainable_params"]:
        assert "nothing to train" in run(*args, "--train").err
        return
    step = result(*args, "--train", "--steps", 1)
    assert step["uncounted"] == [] and step["latency_ms"]["median"] > 0
    assert step["totals"]["params"] == serving["params"]
    assert step["phases"]["forward"]["macs"] == serving["macs"]
    assert step["phases"]["backward"]["macs"] <= 2 * serving["macs"]
    for key in "macs", "flops":
        assert step["totals"][key] == sum(row[key] for row in step["layers"])
