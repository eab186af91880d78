"""Results as JSON: the keys of each tool's, and writing and reading them.

It may import base.
"""
