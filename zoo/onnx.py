"""ONNX for users: `export` writes a graph as a file."""

from zoo.formats.onnx.exporter import export

__all__ = ["export"]
