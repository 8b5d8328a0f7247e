"""How each ONNX operator becomes ours."""

from zoo.formats.onnx.operators import (  # noqa: F401 - they fill the table
    elementwise,
    fused,
    normalization,
    products,
    quantized,
    reducing,
    resizing,
    shaping,
    windows,
)
from zoo.formats.onnx.operators.table import CONVERTERS, Unsupported

__all__ = ["CONVERTERS", "Unsupported"]
