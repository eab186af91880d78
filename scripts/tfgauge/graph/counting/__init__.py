"""From a job to its table: each op's shapes, runs and cost, and the params."""
