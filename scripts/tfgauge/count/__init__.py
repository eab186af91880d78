"""From a Job to the table of per-op records, with its params and layers.

It may import base, results, graphdef, checkpoints, formats, graph, run, xla,
shapes and formulas, but never the session in run/.
"""
