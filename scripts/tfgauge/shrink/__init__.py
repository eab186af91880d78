"""checkpoint_sizes --save_inference: what to drop, and writing the rest.

It may import base, results and checkpoints.
"""
