"""TFLite files: from the converter, or written op by op with TensorFlow's own
copy of the schema."""

import contextlib
import io
from pathlib import Path

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema

from support.builders import export


def written(converter, path, kind):
    if kind in ("hybrid", "float16", "int8"):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind == "sparse":
        converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    if kind == "flex":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.TFLITE_BUILTINS,
            tf.lite.OpsSet.SELECT_TF_OPS,
        ]
        converter._experimental_lower_tensor_list_ops = False
    with contextlib.redirect_stdout(io.StringIO()):
        Path(path).write_bytes(converter.convert())
    return path


def from_keras(model, path="model.tflite", kind="float"):
    """`kind` is float, float16, hybrid, int8, sparse or flex."""
    with contextlib.redirect_stdout(io.StringIO()):
        folder = export(model, f"{path}_export")
    converter = tf.lite.TFLiteConverter.from_saved_model(
        folder, signature_keys=["serving_default"]
    )
    if kind == "int8":
        shape = [size or 1 for size in model.input_shape]
        sample = np.random.default_rng(0).random(shape, "float32")
        converter.representative_dataset = lambda: [[sample]]
    return written(converter, path, kind)


def from_function(function, *specs, path="model.tflite", kind="float"):
    concrete = tf.function(function).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [concrete], tf.Module()
    )
    return written(converter, path, kind)


def from_module(module, signatures, path="model.tflite"):
    tf.saved_model.save(module, "module", signatures)
    converter = tf.lite.TFLiteConverter.from_saved_model("module")
    return written(converter, path, "float")


def filled(kind, **fields):
    """One of the schema's tables, with these fields set."""
    table = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


class Draft:
    """A file that is written op by op. All goes into the newest subgraph."""

    def __init__(self):
        self.model = filled(
            "Model",
            version=3,
            operatorCodes=[],
            subgraphs=[],
            buffers=[filled("Buffer")],
        )
        self.subgraph()

    def subgraph(self):
        self.graph = filled(
            "SubGraph", tensors=[], operators=[], inputs=[], outputs=[]
        )
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype="float32", name=None, **fields):
        number = len(self.graph.tensors)
        self.graph.tensors.append(
            filled(
                "Tensor",
                name=name or f"t{number}",
                shape=list(shape),
                type=getattr(schema.TensorType, dtype.upper()),
                hasRank=True,
                **fields,
            )
        )
        return number

    def input(self, shape, dtype="float32", name="x", **fields):
        self.graph.inputs.append(self.tensor(shape, dtype, name, **fields))
        return self.graph.inputs[-1]

    def buffer(self, data):
        raw = np.frombuffer(bytes(data), np.uint8)
        self.model.buffers.append(filled("Buffer", data=raw))
        return len(self.model.buffers) - 1

    def constant(self, values, dtype="float32", **fields):
        array = np.asarray(values, dtype)
        buffer = self.buffer(array.tobytes())
        return self.tensor(array.shape, dtype, buffer=buffer, **fields)

    def weights(self, *shape):
        rng = np.random.default_rng(len(self.model.buffers))
        return self.constant(rng.random(shape))

    def op(self, op_type, inputs, outputs, options=None, custom=None):
        """Its outputs are the subgraph's, until another op follows."""
        number = getattr(schema.BuiltinOperator, op_type, None)
        code = filled("OperatorCode", customCode=op_type)
        if isinstance(options, int):  # a code that this schema lacks
            number, options = options, None
        code.builtinCode = 32 if number is None else number
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator = filled(
            "Operator",
            opcodeIndex=len(self.model.operatorCodes),
            inputs=inputs,
            outputs=outputs,
            customOptions=None if custom is None else list(custom),
        )
        if options:
            kind = type(options).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, kind):
                operator.builtinOptionsType = getattr(
                    schema.BuiltinOptions, kind
                )
                operator.builtinOptions = options
            else:
                operator.builtinOptions2Type = getattr(
                    schema.BuiltinOptions2, kind
                )
                operator.builtinOptions2 = options
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = list(outputs)
        return outputs[0] if outputs else None

    def dense(self, x, rows, inputs, units, name=None):
        kernel = self.weights(units, inputs)
        y = self.tensor([rows, units], name=name)
        return self.op("FULLY_CONNECTED", [x, kernel, -1], [y])

    def packed(self):
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, path="model.tflite"):
        Path(path).write_bytes(self.packed())
        return path


def two_layers(path="model.tflite"):
    """[?, 3] to 5 to 2 units: 25 MACs a sample, and 25 params."""
    draft = Draft()
    x = draft.input([1, 3], shapeSignature=[-1, 3])
    hidden = draft.dense(x, 1, 3, 5, "net/hidden/MatMul")
    draft.dense(hidden, 1, 5, 2, "net/head/MatMul")
    for index in hidden, draft.graph.outputs[0]:
        tensor = draft.graph.tensors[index]
        tensor.shapeSignature = [-1, tensor.shape[1]]
    return draft.save(path)


def scaled(scales, zero_points, axis=0):
    return filled(
        "QuantizationParameters",
        scale=scales,
        zeroPoint=zero_points,
        quantizedDimension=axis,
    )
