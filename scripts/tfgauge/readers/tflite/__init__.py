"""TFLite files: their ops, their tensors and the real values of those."""
