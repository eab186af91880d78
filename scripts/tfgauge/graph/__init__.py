"""The backend for TensorFlow's graphs. backend.py is the way in."""
