"""Keras's configs and weights, of every version."""
