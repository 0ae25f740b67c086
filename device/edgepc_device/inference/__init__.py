"""Evaluating a model: the engine and its kernels, the queries, and the ONNX backend."""
