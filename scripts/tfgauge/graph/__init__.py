"""From a Model to a Job: inlining, outputs, inputs and their values, weights.

It may import base, results, graphdef, checkpoints and formats.
"""
