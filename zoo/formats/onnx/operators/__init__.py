"""How each ONNX operator becomes ours, when one of its inputs is computed."""

from zoo.formats.onnx.operators import elementwise, reducing, resizing, shaping, windows  # noqa: F401 - they fill the table
from zoo.formats.onnx.operators.table import CONVERTERS, convert

__all__ = ["CONVERTERS", "convert"]
