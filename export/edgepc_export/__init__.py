"""Turns a model into an ONNX graph, and writes the bundle. Users reach it through `export`."""

from edgepc_export.bundle import check_destination, write_bundle

__all__ = ["check_destination", "write_bundle"]
