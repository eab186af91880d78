"""model_prof's own result, its summary, and --list_io.

It may import base, results, graphdef, formats, graph and count.
"""
