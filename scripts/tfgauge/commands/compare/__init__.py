"""compare_runs."""
