"""cost_analysis's memory: the peak of live tensors, and the largest batch.

It may import base, results, graphdef, lite_files, graph, formulas, count and
lite.
"""
