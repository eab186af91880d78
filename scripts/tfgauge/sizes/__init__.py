"""checkpoint_sizes's listing, statistics, diff and report.

It may import base, results, checkpoints and keras_files.
"""
