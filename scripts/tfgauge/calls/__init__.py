"""What a call from Python needs: its arguments read, and errors in their terms.

It may import base and graph.
"""
