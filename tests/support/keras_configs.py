"""Write Keras files as old versions wrote them, with no Keras."""

import json

import h5py
import numpy as np


def layer(class_name, name, takes=None, **config):
    """A layer's entry. `takes` names the layers that it is called on."""
    entry = {"class_name": class_name, "config": {"name": name, **config}}
    if takes is not None:
        node = [[source, 0, 0] for source in takes]
        entry |= {"name": name, "inbound_nodes": [node] if node else []}
    return entry


def input_layer(name, *shape):
    return layer("InputLayer", name, [], batch_input_shape=[None, *shape])


def sequential(shape, *entries):
    entries[0]["config"]["batch_input_shape"] = [None, *shape]
    return {"class_name": "Sequential", "config": list(entries)}


def functional(*entries):
    """Its output is that of the last layer."""
    inputs = [e["name"] for e in entries if e["class_name"] == "InputLayer"]
    config = {
        "name": "model",
        "layers": list(entries),
        "input_layers": [[name, 0, 0] for name in inputs],
        "output_layers": [[entries[-1]["name"], 0, 0]],
    }
    return {"class_name": "Model", "config": config}


def write_weights(group, weights):
    """`weights` has each layer's arrays, in a list or by name."""
    group.attrs["layer_names"] = [name.encode() for name in weights]
    for name, arrays in weights.items():
        if not isinstance(arrays, dict):
            arrays = {f"{name}_{i}": array for i, array in enumerate(arrays)}
        inner = group.create_group(name)
        inner.attrs["weight_names"] = [key.encode() for key in arrays]
        for key, array in arrays.items():
            inner[key] = np.asarray(array, "float32")


def h5_file(config, weights, version="2.2.4", path="model.h5", **attrs):
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = json.dumps(config)
        file.attrs["keras_version"] = version
        group = file.create_group("model_weights")
        group.attrs.update(attrs)
        write_weights(group, weights)
    return path


def random_arrays(*shapes):
    rng = np.random.default_rng(len(shapes))
    return [rng.uniform(-1, 1, shape).astype("float32") for shape in shapes]
