"""Activations and arithmetic."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from zoo.formats.onnx.constants import Constant, widened
from zoo.formats.onnx.hosting import HostValue, Quantized, type_of
from zoo.formats.onnx.operators.table import converts, support
from zoo.formats.onnx.tensors import DTYPES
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
    support(all(0 not in x.shape for x in operands), "an input is empty")
    require(all(x.dtype == np.float32 for x in operands), "its inputs differ in their number types")
    if len(operands) > 2:  # these commute, and the first pair must hold one that is computed
        operands = tuple(sorted(operands, key=lambda x: not isinstance(x, Value)))
    return reduce(partial(binary, BINARY[operator]), operands)


@converts("Mean")
def mean(*operands: Operand) -> Value:
    return arithmetic(*operands, operator="Sum") / len(operands)


@converts("Clip")
def clip(x: Value, min: Any = None, max: Any = None) -> Value:
    low = -math.inf if min is None else np.array(min).item()
    high = math.inf if max is None else np.array(max).item()
    return x.unary("clip", np.minimum(low, high), high)  # bounds that cross give the upper one


@converts("Pow")
def power(x: Value, exponent: np.ndarray) -> Value:
    support(exponent.size == 1 and exponent.ndim <= x.ndim, "its exponent must be one number")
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
    require(approximate in ("none", "tanh"), f"its approximation is {approximate!r}")
    return x.unary("gelu" if approximate == "none" else "gelu_tanh")


@converts("Identity", folds=True)
def identity(x: Value | Quantized | HostValue | Constant) -> Any:
    return x


@converts("Dropout")
def dropout(x: Value, ratio: Any = None, training_mode: Any = None, *, seed: int = 0) -> Value:
    require(not training_mode, "it is in training mode")
    return x


@converts("Cast", folds=True)
def cast(x: Value | Quantized | Constant, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    support(to in DTYPES, "NumPy lacks the type")
    return _cast(x, DTYPES[to])


@converts("CastLike", folds=True)
def cast_like(
    x: Value | Quantized | Constant,
    like: Value | Quantized | HostValue | Constant,
    *,
    saturate: int = 1,
    round_mode: str = "up",
) -> Any:
    dtype = type_of(like).dtype
    support(dtype is not None and dtype in DTYPES.values(), "NumPy lacks the type")
    return _cast(x, np.dtype(dtype))


def _cast(x: Value | Quantized | Constant, dtype: np.dtype) -> Any:
    if x.dtype == widened(dtype):
        return x
    if isinstance(x, Constant):
        return x.derive(np.asarray, widened(dtype).name, shape=x.shape, dtype=widened(dtype))
    is_pixels = isinstance(x, Quantized) and (x.scale, x.zero_point) == (1, 0)
    support(is_pixels and widened(dtype) == np.float32, "only floats are computed")
    assert isinstance(x, Quantized)
    return x.real
