"""TFLite files as plain data: their ops, tensors and weights.

It may import base.
"""
