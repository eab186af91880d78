"""Find and read files as plain data, without TensorFlow where possible."""
