"""cost_analysis's calibration: the times of this machine's kernels.

It may import base, results, graphdef, run, formulas and count.
"""
