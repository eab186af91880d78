"""What to call a Keras model with: what it declares, or else what -i says."""

import dataclasses
import inspect
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import (
    Message,
    UserError,
    assignments,
    first_line,
    worded,
)
from tfgauge.base.tensor_types import FREE
from tfgauge.core.feed_plans import parse_shape
from tfgauge.core.request import Example
from tfgauge.from_keras import keras_private
from tfgauge.from_keras.layers.blocks import Block, scope_name
from tfgauge.from_keras.layers.keras_blocks import KerasBlock, NetworkBlock
from tfgauge.readers.keras import configs, network
from tfgauge.readers.keras.network import (
    Call,
    KerasShape,
    LayerSpec,
    Settings,
    TensorType,
    refs_in,
)
from tfgauge.readers.protos.nodes import node_of


@dataclasses.dataclass
class Given:
    """What the user says of the inputs."""

    types: dict[str, TensorType]  # by name
    by_place: bool = False  # the names are ours, and only their order counts
    by_key: bool = False  # they are the keys of a dictionary


ON_SIZES_AND_DTYPES = Message(
    "-i NAME=SHAPE sets sizes, and -i NAME=@FILE.npy a dtype too.",
    "In inputs, a tf.TensorSpec or an array sets a dtype too.",
)
_MOST_GUESSED_DTYPES = 3  # of so many inputs, every mixture is tried
# numpy makes 64 bits by default, which models seldom take.
_NARROWER = {"float64": "float32", "int64": "int32", "uint64": "uint32"}


def parse_keras_shape(text: str) -> KerasShape:
    return tuple(None if size == FREE else size for size in parse_shape(text))


def _type_of_file(path: str) -> TensorType:
    import numpy as np

    data = files.read(files.tidy(path))
    if not data.startswith(b"\x93NUMPY"):
        return TensorType((), "string")
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except ValueError as error:
        raise UserError(f"{path}: {first_line(error)}.") from None
    if array.dtype.kind in "SU":
        return TensorType(array.shape, "string")
    dtype = array.dtype.name
    return TensorType(array.shape, _NARROWER.get(dtype, dtype))


def _type_of_example(example: Example) -> TensorType:
    shape = tuple(
        None if size == FREE else size for size in example.shape or ()
    )
    return TensorType(shape, example.dtype)


def read_given(feeds: Mapping[str, str], examples: Sequence[Example]) -> Given:
    if examples:
        types = {
            node_of(each.name): _type_of_example(each) for each in examples
        }
        is_named = examples[0].is_named
        return Given(types, by_place=not is_named, by_key=is_named)
    given = {}
    for name, text in feeds.items():
        if text.startswith("@"):
            given[node_of(name)] = _type_of_file(text.removeprefix("@"))
        else:
            given[node_of(name)] = TensorType(parse_keras_shape(text))
    return Given(given)


def _with_free_batch(shape: KerasShape) -> KerasShape:
    return (None, *shape[1:]) if shape else shape


# Models that declare their inputs.


def _spec_of_input_layer(spec: LayerSpec) -> Any:
    import tensorflow as tf

    shape = configs.declared_input_shape(spec.settings)
    dtype = spec.settings.get("input_dtype") or spec.settings.get("dtype")
    if not isinstance(dtype, str) or not hasattr(tf.dtypes, dtype):
        dtype = "float32"  # it is a layer's policy
    if spec.settings.get("sparse"):
        return tf.SparseTensorSpec(shape, dtype)
    return tf.TensorSpec(shape, dtype, scope_name(spec.name))


def _spec_of_keras_input(keras_input: Any) -> Any:
    import tensorflow as tf

    shape = tuple(keras_input.shape)
    if getattr(keras_input, "sparse", False):
        return tf.SparseTensorSpec(shape, keras_input.dtype)
    return tf.TensorSpec(shape, keras_input.dtype, node_of(keras_input.name))


def _nested_inputs(keras_model: Any) -> Any:
    """A functional model's inputs, nested as its call takes them."""
    nested = keras_private.nested_inputs(keras_model)
    is_list_of_one = isinstance(nested, list) and len(nested) == 1
    if nested is not None and not is_list_of_one:
        return nested
    inputs = keras_model.inputs
    return inputs if len(inputs) > 1 else inputs[0]


def _declared(root: Block) -> Any:
    """The specs of the model's first argument; None if it declares none."""
    import tensorflow as tf

    if root.declared_inputs is not None:
        return root.declared_inputs
    if isinstance(root, NetworkBlock):
        refs = refs_in(root.network.inputs)
        layers = {spec.name: spec for spec in root.network.layers}
        return [_spec_of_input_layer(layers[ref.layer]) for ref in refs]
    if isinstance(root, KerasBlock) and getattr(root.layer, "inputs", None):
        nested = _nested_inputs(root.layer)
        return tf.nest.map_structure(_spec_of_keras_input, nested)
    return None


def _with_given(
    declared: Any, given: dict[str, TensorType], batch_is_free: bool
) -> Any:
    import tensorflow as tf

    def settled(spec: Any) -> Any:
        if getattr(spec, "name", None) not in given:
            return spec
        shape = given[spec.name].shape
        if batch_is_free:
            shape = _with_free_batch(shape)
        if not spec.shape.is_compatible_with(shape):
            return spec  # the job says what is wrong
        shape = spec.shape.merge_with(shape)
        return tf.TensorSpec(shape, spec.dtype, spec.name)

    return tf.nest.map_structure(settled, declared)


def _calls_as_declared(declared: Any, said: Given) -> Iterator[Call]:
    """Free sizes stay free unless a layer cannot do without them."""
    import tensorflow as tf

    given = said.types
    if said.by_place:
        names = [
            getattr(spec, "name", "") for spec in tf.nest.flatten(declared)
        ]
        given = dict(zip(names, given.values(), strict=False))
    unknown = [s for s in tf.nest.flatten(declared) if s.shape.rank is None]
    if len(unknown) == len(given) == 1:  # then it may go by any name
        (name,) = given
        declared = [tf.TensorSpec(None, unknown[0].dtype, name)]
    elif any(spec.name not in given for spec in unknown):
        raise UserError(
            worded(
                "This Keras model does not know the shape of its input. Pass "
                "it, as in {example}.",
                example=assignments("-i", {unknown[0].name: "1,224,224,3"}),
            )
        )
    if not unknown:
        yield Call([declared])
    if given:
        yield Call([_with_given(declared, given, batch_is_free=True)])
        yield Call([_with_given(declared, given, batch_is_free=False)])


# Subclassed models, which do not.


def _shapes_by_name(build_config: Settings) -> dict[str, Any]:
    if shapes := build_config.get("shapes_dict"):  # of several arguments
        return {name.removesuffix("_shape"): shapes[name] for name in shapes}
    shapes = build_config.get("input_shape")
    if isinstance(shapes, dict):
        return shapes
    if shapes and network.as_shape(shapes) is None:
        return {f"inputs_{i}": shape for i, shape in enumerate(shapes)}
    return {"inputs": shapes}


def _built_for(root: Block) -> Given:
    config = root.spec.build_config
    if not config and isinstance(root, KerasBlock):
        config = root.layer.get_build_config() or {}
    given = {}
    for name, stored in _shapes_by_name(config).items():
        if not (shape := network.as_shape(stored)):
            raise UserError(
                worded(
                    "This Keras model does not know its inputs. Pass each with "
                    "{-i}, as in {-i x=1,224,224,3}."
                )
            )
        given[name] = TensorType(shape)
    return Given(given)


def _arrangements(
    parameters: list[str], specs: dict[str, Any], given: Given
) -> list[Call]:
    """The ways in which a call with these parameters may take the inputs."""
    in_order = list(specs.values())
    by_keywords = []
    if parameters and parameters[0] in specs and specs.keys() <= {*parameters}:
        kwargs = dict(specs)
        by_keywords = [Call([kwargs.pop(parameters[0])], kwargs)]
    if given.by_key:
        return [*by_keywords, Call([specs]), Call([], specs), Call(in_order)]
    if len(specs) == 1:
        return [Call(in_order), Call([in_order if given.by_place else specs])]
    if given.by_place and len(parameters) >= len(specs):
        is_data = {"training", "mask"}.isdisjoint(parameters[: len(specs)])
        if is_data:
            return [Call(in_order), Call([in_order])]
    if given.by_place:
        return [Call([in_order]), Call(in_order)]
    return by_keywords or [Call([in_order]), Call([specs]), Call(in_order)]


def _dtypes_to_try(name: str, known: TensorType, is_alone: bool) -> list[str]:
    if known.dtype:
        return [known.dtype]
    if is_alone:
        return ["float32", "int32", "string"]
    if "mask" in name:
        return ["float32", "int32", "bool"]
    return ["float32", "int32"]


def _dtype_choices(given: dict[str, TensorType]) -> list[tuple[str, ...]]:
    choices = [
        _dtypes_to_try(name, known, len(given) == 1)
        for name, known in given.items()
    ]
    if len(given) > _MOST_GUESSED_DTYPES:
        first_choices = tuple(dtypes[0] for dtypes in choices)
        last_choices = tuple(dtypes[-1] for dtypes in choices)
        return [first_choices, last_choices]
    return list(itertools.product(*choices))


def calls_from_shapes(
    parameters: list[str], given: Given, batch_is_free: bool
) -> Iterator[Call]:
    """For a function or a model that declares no inputs."""
    import tensorflow as tf

    types = given.types
    for dtypes in _dtype_choices(types):
        specs = {}
        for (name, known), dtype in zip(types.items(), dtypes, strict=True):
            shape = known.shape
            if batch_is_free:
                shape = _with_free_batch(shape)
            specs[name] = tf.TensorSpec(shape, dtype, name)
        yield from _arrangements(parameters, specs, given)


def _at_other_sizes(declared: Any, given: Given) -> list[Call]:
    """A Sequential declares the shape of its first call, and takes others."""
    import tensorflow as tf

    if not isinstance(declared, tf.TensorSpec) or len(given.types) != 1:
        return []
    ((name, known),) = given.types.items()
    shape = _with_free_batch(known.shape)
    if declared.shape.is_compatible_with(shape):
        return []
    name = declared.name if given.by_place else name
    return [Call([tf.TensorSpec(shape, declared.dtype, name)])]


def calls_to_try(root: Block, given: Given) -> list[Call]:
    """Calls with specs for tensors, the likeliest first."""
    declared = _declared(root)
    if declared is not None:
        calls = list(_calls_as_declared(declared, given))
        if isinstance(root, KerasBlock):
            return _at_other_sizes(declared, given) + calls
        return calls
    parameters = []
    if isinstance(root, KerasBlock):
        parameters = list(inspect.signature(root.layer.call).parameters)
    if not given.types:
        given = _built_for(root)
    # Keras leaves the batch size free in fit() and predict().
    return [
        *calls_from_shapes(parameters, given, batch_is_free=True),
        *calls_from_shapes(parameters, given, batch_is_free=False),
    ]
