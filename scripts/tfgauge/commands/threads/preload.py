"""What thread_bench's fork server does once, for all its workers.

Importing this file does it. Nothing here may start a thread or a session,
since a fork would not inherit them.
"""

import gc
import importlib

from tfgauge.base import tf_logs, tf_private

tf_logs.import_tensorflow()
importlib.import_module("numpy.random")
tf_private.kernels_of("NoOp")  # builds the kernel registry
gc.freeze()  # or each worker's collector would copy all of TensorFlow's pages
