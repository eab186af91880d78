"""Write a job as a model of its own: a SavedModel, and from that a TFLite file.

The job is planned for Purpose.CONVERTING. Its graph is imported into a function
of new variables, so every format that we load is converted in the same way.
"""

import keyword
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tfgauge.base.errors import UserError, first_line, name_a_few
from tfgauge.base.tensor_types import FREE, Array
from tfgauge.core.feed_plans import Feed
from tfgauge.graph import importing
from tfgauge.graph.converting import rewrites
from tfgauge.graph.job import GraphJob


class Keys(NamedTuple):
    """What a written model's signature calls each of the job's names."""

    inputs: dict[str, str]
    outputs: dict[str, str]


def _as_keywords(names: Iterable[str]) -> dict[str, str]:
    """A signature is called with keywords, so 'tower/x:0' becomes tower_x."""
    keys: dict[str, str] = {}
    for name in names:
        key = re.sub(r"\W", "_", name.removesuffix(":0"), flags=re.ASCII)
        if not key[:1].isalpha():
            key = f"x{key}"
        while keyword.iskeyword(key) or key in keys.values():
            key += "_"
        keys[name] = key
    return keys


def keys_of(job: GraphJob) -> Keys:
    """A feed that is a setting becomes a constant."""
    inputs = [feed.name for feed in job.feeds if not feed.is_a_setting]
    return Keys(_as_keywords(inputs), _as_keywords(job.output_places))


def why_not_written(job: GraphJob) -> str:
    if job.setup_ops and any("Table" in node.op for node in job.nodes.values()):
        return "tfgauge cannot write a model that fills lookup tables"
    return "" if job.output_places else "no output has a value"


def write_saved_model(
    job: GraphJob, folder: str, free_batch: bool, compiled: bool = False
) -> None:
    """Its inputs have the job's shapes, but for a `free_batch`."""
    import tensorflow as tf

    if why := why_not_written(job):
        raise UserError(why)
    keys = keys_of(job)
    graph_def = rewrites.convertible(job, free_batch, compiled)
    variables = {
        name: tf.Variable(read(), trainable=False)
        for name, read in job.weights.items()
        if name in job.nodes
    }

    def compute(*tensors: Any) -> dict[str, Any]:
        inputs = dict(zip(specs, tensors, strict=True))
        graph = tf.compat.v1.get_default_graph()
        # A scope of its own keeps these clear of the imported names.
        with tf.name_scope("given"):
            replaced = {}
            for name, variable in variables.items():
                if job.nodes[name].op == "VarHandleOp":
                    replaced[name] = graph.capture(variable.handle)
                else:
                    replaced[name] = variable.read_value()
            for feed in job.feeds:
                if feed.name in keys.inputs:
                    replaced[feed.node] = inputs[keys.inputs[feed.name]]
        find = importing.import_into(graph, graph_def, replaced)
        return {
            keys.outputs[name]: find(job.fetches[place])
            for name, place in job.output_places.items()
        }

    def spec(feed: Feed) -> Any:
        shape = list(feed.shape or ())
        if free_batch and feed.batched:
            shape[0] = FREE
        sizes = [None if size == FREE else size for size in shape]
        dtype = tf.as_dtype(feed.dtype)
        return tf.TensorSpec(sizes, dtype, keys.inputs[feed.name])

    specs = {
        keys.inputs[feed.name]: spec(feed)
        for feed in job.feeds
        if feed.name in keys.inputs
    }
    # A tf.function would order the ops by their side effects, and so tie those
    # in a TensorFlow 1 loop to those outside it.
    as_it_is = tf.compat.v1.wrap_function(compute, list(specs.values()))
    module = tf.Module()
    module.weights = list(variables.values())
    module.serve = tf.function(
        lambda *tensors: as_it_is(*tensors),
        autograph=False,
        jit_compile=compiled,
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    signature = module.serve.get_concrete_function(*specs.values())
    tf.saved_model.save(module, folder, signature, options)


def _converters_reason(error: Exception) -> str:
    """Its message is a long log, with the graph's code in it."""
    text = str(error)
    if lacking := re.search(r"(?:TF Select|Custom) ops: (.*)", text):
        dtype = re.search(r"Details:\n.*x(b?f16|f64)>", text)
        where = f" in {dtype[1].replace('f', 'float')}" if dtype else ""
        return (
            f"TFLite has no op for {name_a_few(lacking[1].split(', '))}{where}"
        )
    if found := re.search(r"error: (?:loc\(.*\): )?(.+)", text):
        return first_line(ValueError(found[1]))
    return first_line(error)


def to_tflite(
    saved_model: str,
    quantizes_weights: bool = False,
    calibration: Sequence[dict[str, Array]] = (),
) -> bytes:
    """With batches for `calibration`, the activations are int8 too. The inputs
    and outputs keep their dtypes."""
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_saved_model(saved_model)
    if quantizes_weights:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if calibration:
        converter.representative_dataset = lambda: iter(calibration)
    try:
        converted: bytes = converter.convert()
    except Exception as error:  # it raises every kind
        raise UserError(_converters_reason(error)) from None
    return converted
