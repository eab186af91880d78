"""From a Job to the table of per-op records: shapes, trip counts, formulas.

It may import base, results, graphdef, checkpoints, formats, graph, xla and run,
but never the session in run/.
"""
