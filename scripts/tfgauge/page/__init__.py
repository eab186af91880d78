"""html_report's page: what it shows of each result, its styles and scripts.

It may import base and results.
"""
