"""The error that tfgauge raises for bad usage or bad input."""

from tfgauge.base.errors import UserError

__all__ = ["UserError"]
