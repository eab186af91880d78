"""A folder for each tool: its steps, its findings and its report."""
