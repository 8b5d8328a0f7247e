"""ONNX in and out. Importing this package needs the `onnx` extra."""

from importlib.util import find_spec

from zoo.errors import Error

if not find_spec("onnx"):
    raise Error("ONNX files need the onnx package. Install it with: pip install 'cnn-zoo[onnx]'")

from zoo.onnx.exporter import export

__all__ = ["export"]
