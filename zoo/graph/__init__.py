"""Immutable, typed graphs, and the layer functions that build them."""

from zoo.graph import ops
from zoo.graph.graph import Graph
from zoo.graph.hints import Hints, hints
from zoo.graph.layers import batch_norm, conv, relu
from zoo.graph.numbers import decode, encode, fixed_point, requantize
from zoo.graph.sampling import resize_taps
from zoo.graph.tensor import Tensor, apply, binary, constant, input, lazy_constant, parameter
from zoo.graph.types import DType, Quantization, Shape, TensorType

__all__ = [
    "DType",
    "Graph",
    "Hints",
    "Quantization",
    "Shape",
    "Tensor",
    "TensorType",
    "apply",
    "batch_norm",
    "binary",
    "constant",
    "conv",
    "decode",
    "encode",
    "fixed_point",
    "hints",
    "input",
    "lazy_constant",
    "ops",
    "parameter",
    "relu",
    "requantize",
    "resize_taps",
]
