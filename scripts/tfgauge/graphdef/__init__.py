"""TensorFlow's graph protos: parsing them, their nodes, and walking them.

It may import base.
"""
