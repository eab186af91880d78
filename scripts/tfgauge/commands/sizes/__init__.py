"""checkpoint_sizes."""
