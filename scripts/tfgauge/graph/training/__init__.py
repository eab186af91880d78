"""A training step: its loss, gradients, optimizer and phases."""
