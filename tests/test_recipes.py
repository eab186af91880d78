"""Every command in docs/recipes.md runs, on files like those that it names."""

import os
import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest

from support import lite_models
from support.builders import flat_device
from support.tools import ROOT, run

RECIPES = (ROOT / "docs" / "recipes.md").read_text().split("\n## ")[1:]
# The words that each one's output must have.
ANSWERS = {
    "A table for a paper": [r"\begin{tabular}", "64"],
    "The budget for a training run": ["backward", "Largest batch"],
    "The time of an epoch": ["Epoch:", "20 steps", "bounds the run"],
    "Fitting a microcontroller": ["of flash", "of RAM", "size on disk"],
    "Shrinking a checkpoint": ["2 checkpoints: clean", "Wrote small.keras"],
    "A gate in CI": ["Within budget", "rounds of fresh sessions"],
    "The fastest way to serve": [
        "as fast as predict",
        "Wrote",
        "Within budget",
    ],
    "A language model": ["MACs:", "tokens a second", "optimizer state"],
}


def network(width):
    return keras.Sequential(
        [
            keras.Input((None, None, 3), name="image"),
            keras.layers.Conv2D(width, 3, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(2),
        ]
    )


def make_files(commands):
    model = network(10)
    model.compile("adam", "mse")
    model.train_on_batch(np.ones((1, 8, 8, 3)), np.ones((1, 2)))
    os.mkdir("run")
    for path in "model.keras", "run/epoch-1.keras", "run/epoch-2.keras":
        model.save(path)
    network(11).save("new.keras")
    if any(".tflite" in command for command in commands):
        lite_models.from_keras(model, "model.tflite")
    np.save("images.npy", np.random.default_rng(0).random((4, 32, 32, 3)))


def save_listings(recipe):
    """The files that it tells its reader to save."""
    for code in re.findall(r"```python\n(.*?)```", recipe, re.DOTALL):
        Path("data.py").write_text(code)
    for config in re.findall(r"```json\n(.*?)```", recipe, re.DOTALL):
        pytest.importorskip("keras_hub")
        os.mkdir("llama3_8b")
        shallow = config.replace('"num_layers": 32', '"num_layers": 2')
        Path("llama3_8b/config.json").write_text(shallow)


@pytest.mark.parametrize("recipe", RECIPES, ids=ANSWERS)
def test_recipe(recipe):
    commands = re.findall(r"^python scripts/(.*)", recipe, re.MULTILINE)
    save_listings(recipe)
    make_files(commands)
    output = ""
    for command in commands:
        script, *arguments = shlex.split(command)
        if "--memory_limit" in command:  # in place of calibrating and running
            arguments += ["--device", flat_device(), "--static"]
        if script == "thread_bench.py":
            arguments += ["--steps", 1, "--warmup", 0]
        done = run(script.removesuffix(".py"), *arguments)
        assert done.status == 0, done.err
        output += done.out
    for words in ANSWERS[recipe.partition("\n")[0]]:
        assert words.lower() in output.lower()
