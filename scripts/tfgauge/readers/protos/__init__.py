"""TensorFlow's graph protos: nodes, walks and control flow."""
