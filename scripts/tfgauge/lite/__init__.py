"""The backend for TFLite. backend.py is the way in."""
