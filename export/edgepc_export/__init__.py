"""Turns a model into an ONNX graph, and writes the bundle."""
