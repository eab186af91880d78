"""model_prof's four tfprof views, their options, and recorded runs.

It may import base, graphdef, formats, graph, run and count.
"""
