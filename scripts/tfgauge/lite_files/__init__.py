"""TFLite files as plain data: their ops, tensors and weights.

It may import base.
"""

IDENTIFIER = b"TFL3"  # which every such file has at byte 4
