"""Activations, arithmetic and changes of number type."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from zoo.graph import Tensor, binary, identity, ops, square
from zoo_tflite.layer import Layer, NeedsHost, real_constant
from zoo_tflite.values import Value, with_batch


def unary(layer: Layer, function: ops.UnaryFunction, a: float = 0.0, b: float = 0.0) -> Value:
    x = layer.value()
    return replace(x, tensor=layer.apply(ops.Unary(function, a, b), x.tensor))


def power(layer: Layer) -> Value:
    exponent = layer.constant(1).values()
    if exponent.size > 1:
        raise NeedsHost("it has several exponents")
    y = unary(layer, "power", exponent.item())
    return y.reshaped(np.broadcast_shapes(y.shape, exponent.shape))


def arithmetic(layer: Layer, function: ops.BinaryFunction) -> Value:
    (x, y), shape = _aligned(layer, layer.value)
    return Value(layer.activate(layer.apply(ops.Binary(function), x, y)), shape, layer.name)


def squared_difference(layer: Layer) -> Value:
    (x, y), shape = _aligned(layer, layer.floats)
    return Value(square(binary("sub", x, y, f"{layer.name}/difference"), layer.name), shape, layer.name)


def add_all(layer: Layer) -> Value:
    terms, shape = _aligned(layer, layer.floats)
    return Value(reduce(partial(binary, "add", name=layer.name), terms), shape, layer.name)


def change_type(layer: Layer) -> Value:
    """Every result is put into its own number type afterwards. That leaves only a change of steps to do here."""
    x, steps = layer.value(), layer.output.quantization
    return replace(x, tensor=identity(x.tensor, layer.name, quantization=steps)) if x.tensor.type.quantization else x


def cast(layer: Layer) -> Value:
    if layer.slot(0).type not in ("float16", "float32") or layer.output.type != "float32":
        raise NeedsHost("it rounds, or reads integers")
    return layer.value()


def _aligned(layer: Layer, get: Callable[[int], Value]) -> tuple[list[Tensor], tuple[int, ...]]:
    """The inputs, ready to broadcast behind our batch axis, and the result's shape."""
    values = [get(index) for index in layer.input_numbers]
    shape = np.broadcast_shapes(*(x.shape for x in values))
    rank = len(with_batch(shape))
    tensors = []
    for index, x in enumerate(values):
        if layer.is_constant(index):
            tensors.append(real_constant(layer.constant(index), x.shape))
        else:
            tensors.append(x.viewed((1,) * (rank - len(x.shape)) + x.shape))
    return tensors, shape


CONVERTERS: dict[str, Callable[[Layer], Value]] = {
    "ABS": partial(unary, function="abs"),
    "ADD": partial(arithmetic, function="add"),
    "ADD_N": add_all,
    "CAST": cast,
    "DEQUANTIZE": change_type,
    "DIV": partial(arithmetic, function="div"),
    "ELU": partial(unary, function="elu", a=1.0),
    "EXP": partial(unary, function="exp"),
    "GELU": lambda layer: unary(layer, "gelu_tanh" if layer.options["Approximate"] else "gelu"),
    "HARD_SWISH": partial(unary, function="hard_swish"),
    "LEAKY_RELU": lambda layer: unary(layer, "leaky_relu", layer.options["Alpha"]),
    "LOG": partial(unary, function="log"),
    "LOGISTIC": partial(unary, function="sigmoid"),
    "MAXIMUM": partial(arithmetic, function="max"),
    "MINIMUM": partial(arithmetic, function="min"),
    "MUL": partial(arithmetic, function="mul"),
    "NEG": partial(unary, function="linear", a=-1.0),
    "POW": power,
    "PRELU": partial(arithmetic, function="prelu"),
    "QUANTIZE": change_type,
    "RELU": partial(unary, function="clip", b=math.inf),
    "RELU6": partial(unary, function="clip", b=6.0),
    "RELU_0_TO_1": partial(unary, function="clip", b=1.0),
    "RELU_N1_TO_1": partial(unary, function="clip", a=-1.0, b=1.0),
    "RSQRT": partial(unary, function="power", a=-0.5),
    "SQRT": partial(unary, function="sqrt"),
    "SQUARE": partial(unary, function="square"),
    "SQUARED_DIFFERENCE": squared_difference,
    "SUB": partial(arithmetic, function="sub"),
    "TANH": partial(unary, function="tanh"),
}
