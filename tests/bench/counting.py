"""model_prof: counting ResNet-50 against the usual freeze-and-tfprof recipe."""

import sys

import harness

from support import networks

RECIPE = """
import sys
import tensorflow as tf
from tensorflow.python.framework import convert_to_constants
loaded = tf.saved_model.load(sys.argv[1])
function = loaded.signatures["serving_default"]
frozen = convert_to_constants.convert_variables_to_constants_v2(function)
profiler = tf.compat.v1.profiler
options = profiler.ProfileOptionBuilder.float_operation()
profiler.profile(frozen.graph, options=options)
"""

path = harness.saved_model("ResNet50", networks.FAMILIES["ResNet50"])
ours, usual = harness.side_by_side(
    harness.script("model_prof", path), [sys.executable, "-c", RECIPE, path]
)
print(
    "model_prof {:.1f} s, {:.0f} MB; the recipe {:.1f} s, {:.0f} MB".format(
        *ours, *usual
    )
)
harness.target("time over the recipe's", ours[0] / usual[0], at_most=0.5)
harness.target("memory over the recipe's", ours[1] / usual[1], at_most=0.5)
