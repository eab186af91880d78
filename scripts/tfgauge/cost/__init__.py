"""cost_analysis's rewrite, calibration, prediction, memory and report.

It may import base, results, graphdef, graph, run and count.
"""
