"""TensorFlow's graph protos: parsing them, walking them, and inlining calls.

It may import base.
"""
