"""The inside of an XlaCallModule, which is what JAX exports: its HLO.

It may import base and graphdef.
"""
