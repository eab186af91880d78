"""What `common`'s functions take and return.

A Request says what to compute. `common.load_model` reads its file into a
Model, and `common.prepare` makes a Job of the two.
"""

from tfgauge.formats.model import Model, Signature
from tfgauge.graph.job import Feed, Job, Request

__all__ = ["Feed", "Job", "Model", "Request", "Signature"]
