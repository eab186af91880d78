"""compare_runs's metrics, budgets, causes and report.

It may import base, results, checkpoints and run.
"""
