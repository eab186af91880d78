"""Running a Job: the session, the safety check, timing and traces.

It may import base, results, graphdef and graph.
"""
