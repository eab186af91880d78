"""Each op's shapes, and how often it runs, worked out without running it.

It may import base, graphdef, graph, run and xla, but never the session in run/.
"""
