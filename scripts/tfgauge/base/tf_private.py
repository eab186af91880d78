"""Every private name of TensorFlow's that tfgauge uses, as tf_private.NAME.

Each is imported when it is first used. One that a new release lacks is an
error, and a test looks them all up.
"""

import importlib
from typing import Any

from tfgauge.base.errors import UserError

# Where each is, under tensorflow.python.
PLACES = {
    "FuncGraph": "framework.func_graph:FuncGraph",
    "Function": "eager.def_function:Function",
    "Item": "grappler.item:Item",
    "OptimizeGraph": "grappler.tf_optimizer:OptimizeGraph",
    "Provision": "grappler.cluster:Provision",
    "ResourceVariable": "ops.resource_variable_ops:ResourceVariable",
    "Timeline": "client.timeline:Timeline",
    "UninitializedVariable": "ops.resource_variable_ops:UninitializedVariable",
    "autograph_status": "autograph.core.ag_ctx:control_status_ctx",
    "autographed": "autograph.impl.api:tf_convert",
    "decode_structure": "saved_model.nested_structure_coder:decode_proto",
    "flatten_module": "module.module:Module._flatten",
    "is_onednn_on": "util._pywrap_util_port:IsMklEnabled",
    "is_ref_dtype": "framework.dtypes:DType._is_ref_dtype.fget",
    "kernels_of": "framework.kernels:get_registered_kernels_for_op",
    "load_functions": (
        "saved_model.function_deserialization:load_function_def_library"
    ),
    "make_callable": "client.session:Session._make_callable_from_options",
    "op_def": "framework.op_def_registry:get",
    "try_evaluate_constant": "framework.tensor_util:try_evaluate_constant",
}


def __getattr__(name: str) -> Any:
    if name not in PLACES:
        raise AttributeError(name)
    module, _, path = PLACES[name].partition(":")
    try:
        found = importlib.import_module(f"tensorflow.python.{module}")
        for part in path.split("."):
            found = getattr(found, part)
    except (ImportError, AttributeError):
        raise UserError(
            f"This TensorFlow lacks {module}.{path}, which tfgauge needs.",
            "Upgrade tfgauge, or use an earlier TensorFlow.",
        ) from None
    globals()[name] = found  # so it is looked up only once
    return found
