"""thread_bench."""
