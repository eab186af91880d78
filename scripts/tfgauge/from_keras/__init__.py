"""A Keras model, or any Python callable, is traced into a graph."""
