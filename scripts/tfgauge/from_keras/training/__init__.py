"""Trace the training step of a Keras model, as fit() would run it."""
