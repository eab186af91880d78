"""From a model to a job: its outputs, inputs, tables and weights."""
