"""Tell a stored result from a model, without importing TensorFlow."""

from tfgauge.base import files
from tfgauge.base.errors import UserError
from tfgauge.checkpoints.file_kinds import FileKind, kind_of


def is_result(path: str) -> bool:
    """Any JSON is taken for one, unless it describes a Keras model."""
    if not files.is_file(path):
        return path.endswith(".json")
    try:
        return kind_of(path) is FileKind.PROTO and path.endswith(".json")
    except UserError:
        start = files.decode(files.read(path, 256)).lstrip()
        return path.endswith(".json") or start.startswith(("{", "["))
