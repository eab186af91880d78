"""Files of models, and models that are Python objects, each read as a Model.

It may import base, graphdef, lite_files and checkpoints.
"""
