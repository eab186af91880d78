"""What one execution of an op costs: a formula over shapes for each op type.

It may import base, graphdef, xla and shapes.
"""
