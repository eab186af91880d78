"""Run a Job in a session of its own. common.py has an example."""

from tfgauge.graph.running.session import Runner

__all__ = ["Runner"]
