"""checkpoint_sizes's listing, statistics, diff and report.

It may import base, results, graphdef, checkpoints and keras_files.
"""
