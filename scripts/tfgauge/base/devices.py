"""Which device runs a graph, and what to call it."""

import os

from tfgauge.base import processes, tf_logs

CPU = "CPU"


def hide_gpus() -> None:
    """Keep TensorFlow from claiming a GPU. That cannot be undone, so a program
    that calls us keeps its own."""
    if processes.is_ours():
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def chosen_device(cpu_only: bool) -> str:
    """'CPU', or the GPU that a session puts its ops on, as 'GPU (its name)'."""
    if cpu_only:
        return CPU
    tf_logs.import_tensorflow()
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        return CPU
    try:
        details = tf.config.experimental.get_device_details(gpus[0])
    except (ValueError, RuntimeError):  # a plug-in may tell none
        details = {}
    return f"GPU ({details.get('device_name', 'unnamed')})"


def is_gpu(device: str) -> bool:
    return device.startswith("GPU")


def full_device_name(device: str) -> str:
    """The device as a graph names it."""
    kind = "GPU" if is_gpu(device) else "CPU"
    return f"/job:localhost/replica:0/task:0/device:{kind}:0"
