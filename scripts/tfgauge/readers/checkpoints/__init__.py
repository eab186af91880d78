"""Files of tensors, each opened as a Store."""
