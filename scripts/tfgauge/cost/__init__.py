"""cost_analysis's rewrite, calibration, prediction, memory and report.

It may import base, results, graphdef, lite_files, graph, run, count and lite.
"""
