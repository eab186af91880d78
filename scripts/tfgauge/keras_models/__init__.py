"""Keras models, from a file or from Python, traced into a Model.

It may import base, graphdef, checkpoints, formats, graph, keras_files and
keras_layers.
"""
