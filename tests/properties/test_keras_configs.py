"""A Keras config with one wrong value gives a result or a foreseen error."""

import json
import random
from pathlib import Path

from support import keras_zoo
from support.random_models import seeds
from support.tools import run

WRONG_VALUES = [None, -1, 7, "x", [], {}, [[1]], True]


def places_in(value):
    """Each list or dict, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            if "initializer" not in str(key):
                yield value, key
                yield from places_in(value[key])


@seeds(1, 20)
def test_one_wrong_value(seed):
    rng = random.Random(seed)
    text = keras_zoo.nested_and_shared().to_json()
    statuses = set()
    for _ in range(20):
        config = json.loads(text)
        holder, key = rng.choice(list(places_in(config)))
        holder[key] = rng.choice(WRONG_VALUES)
        Path("net.json").write_text(json.dumps(config))
        done = run("model_prof", "net.json")
        assert "Unexpected" not in done.err, (key, holder[key])
        statuses.add(done.status)
    assert statuses == {0, 2}
