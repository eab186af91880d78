"""Files of tensors: finding them, reading them, and each tensor's role.

It may import base, graphdef and lite_files.
"""
