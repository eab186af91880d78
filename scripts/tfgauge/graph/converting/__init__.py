"""A job as a model of its own: a SavedModel, or a TFLite file."""
