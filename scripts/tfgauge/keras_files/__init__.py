"""Keras's files of every version, read as plain data without TensorFlow.

It may import base and checkpoints.
"""
