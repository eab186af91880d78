"""cost_analysis and largest_batch()."""
