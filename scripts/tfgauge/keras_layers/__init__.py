"""The layers of a Keras file, made callable without running the file's code.

It may import base and keras_files.
"""
