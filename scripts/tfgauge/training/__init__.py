"""A model's training step: its loss, its gradients and its optimizer.

It may import base, graphdef, formats, graph, keras_files, formulas and count.
"""
