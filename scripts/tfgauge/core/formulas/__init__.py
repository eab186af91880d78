"""The MACs and FLOPs of each type of op, as functions of its shapes."""
