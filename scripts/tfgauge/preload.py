"""What thread_bench's fork server does once, for all its workers.

Nothing here may start a thread or a session: a fork would not inherit them.
"""

import gc

import numpy.random  # noqa: F401
from tensorflow.python.framework import kernels

from tfgauge import common, results, sweeps  # noqa: F401

kernels.get_registered_kernels_for_op("NoOp")  # builds the kernel registry
gc.freeze()  # or each worker's collector would copy all of TensorFlow's pages
