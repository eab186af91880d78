"""A callable for each layer of a stored config."""
