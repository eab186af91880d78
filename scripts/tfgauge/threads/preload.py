"""What thread_bench's fork server does once, for all its workers.

Nothing here may start a thread or a session: a fork would not inherit them.
"""

import gc
import importlib

from tfgauge import common  # noqa: F401
from tfgauge.base import tf_logs
from tfgauge.threads import sweeps  # noqa: F401

tf_logs.import_tensorflow()
importlib.import_module("numpy.random")
kernels = importlib.import_module("tensorflow.python.framework.kernels")
kernels.get_registered_kernels_for_op("NoOp")  # builds the kernel registry
gc.freeze()  # or each worker's collector would copy all of TensorFlow's pages
