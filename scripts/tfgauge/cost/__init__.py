"""cost_analysis's rewrite, prediction, advice and report.

It may import base, results, graphdef, graph, run, count, lite, kernels and
memory.
"""
