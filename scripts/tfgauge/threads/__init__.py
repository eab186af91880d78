"""thread_bench's worker processes, sweeps, tuning and report.

It may import base, results, graph, run and lite.
"""
