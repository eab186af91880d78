"""model_prof's own result and summary, its table of models, and --list_io.

It may import base, results, graphdef, lite_files, formats, graph, run, count
and calls.
"""
