"""Activations and arithmetic."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from zoo.formats.onnx.operators.table import converts
from zoo.formats.onnx.value import Operand, Value, binary
from zoo.graph import ops
from zoo.graph.ops import require

UNARY: dict[str, tuple[Any, ...]] = {
    "Abs": ("abs",),
    "Erf": ("erf",),
    "Exp": ("exp",),
    "HardSwish": ("hard_swish",),
    "Log": ("log",),
    "Neg": ("linear", -1),
    "Relu": ("clip", 0, math.inf),
    "Sigmoid": ("sigmoid",),
    "Softplus": ("softplus",),
    "Sqrt": ("sqrt",),
    "Tanh": ("tanh",),
}
BINARY: dict[str, ops.BinaryFunction] = {
    "Add": "add",
    "Div": "div",
    "Max": "max",
    "Min": "min",
    "Mul": "mul",
    "PRelu": "prelu",
    "Sub": "sub",
    "Sum": "add",
}


@converts(*UNARY)
def unary(x: Value, *, operator: str) -> Value:
    return x.unary(*UNARY[operator])


@converts(*BINARY)
def arithmetic(*operands: Operand, operator: str) -> Any:
    if len(operands) > 2:  # these commute, and the first pair must hold one that is computed
        operands = tuple(sorted(operands, key=lambda x: not isinstance(x, Value)))
    return reduce(partial(binary, BINARY[operator]), operands)


@converts("Mean")
def mean(*operands: Operand) -> Value:
    return arithmetic(*operands, operator="Sum") / len(operands)


@converts("Clip")
def clip(x: Value, min: Any = None, max: Any = None) -> Value:
    low, high = (
        np.array(bound).item() for bound in (-math.inf if min is None else min, math.inf if max is None else max)
    )
    return x.unary("clip", np.minimum(low, high), high)


@converts("Pow")
def power(x: Value, exponent: np.ndarray) -> Value:
    require(exponent.size == 1 and exponent.ndim <= x.ndim, "its exponent must be one number")
    return x.unary("square") if exponent.item() == 2 else x.unary("power", exponent.item())


@converts("Reciprocal")
def reciprocal(x: Value) -> Value:
    return binary("div", 1.0, x)


@converts("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return x.unary("leaky_relu", alpha)


@converts("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return x.unary("elu", alpha)


@converts("Selu")
def selu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return x.unary("elu", alpha) * gamma


@converts("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return x.unary("swish", alpha)


@converts("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return (x * alpha + beta).unary("clip", 0, 1)  # the convolution in front absorbs a multiply and an add


@converts("Mish")
def mish(x: Value) -> Value:
    return x * x.unary("softplus").unary("tanh")


@converts("Softsign")
def softsign(x: Value) -> Value:
    return x / (x.unary("abs") + 1.0)


@converts("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    if approximate == "none":
        return x.unary("gelu")
    gate = x * x.unary("square").unary("linear", 0.044715, 1)
    return x * (gate * (2 * math.sqrt(2 / math.pi))).unary("sigmoid")  # (1 + tanh(u)) / 2 is sigmoid(2 u)


@converts("Identity")
def identity(x: Value) -> Value:
    return x


@converts("Dropout")
def dropout(x: Value, ratio: Any = None, training_mode: Any = None, *, seed: int = 0) -> Value:
    require(not training_mode, "it is in training mode")
    return x


@converts("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    require(to == TensorProto.FLOAT, f"it casts to {TensorProto.DataType.Name(to)}, and only FLOAT is computed")
    return x
