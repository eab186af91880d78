"""What `common`'s functions take and return.

A Request says what to compute. `common.load_model` reads its file into a
Model, and `common.prepare` makes a Job of the two.
"""

from tfgauge.core.backend import Backend as Model
from tfgauge.core.backend import Job, Signature
from tfgauge.core.feed_plans import Feed
from tfgauge.core.request import Request

__all__ = ["Feed", "Job", "Model", "Request", "Signature"]
