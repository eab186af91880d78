"""A TFLite model as a job: its inputs, shapes, costs and interpreter.

It may import base, graphdef, lite_files, formats, graph, run, shapes, formulas
and count.
"""
