"""Activations, arithmetic and changes of number type.

On a quantized input, the output has the input's scale and offset unless `quantization` gives others. Sigmoid, tanh and
softmax, whose ranges are known, have their own.
"""

import math

from zoo.errors import Error
from zoo.graph import ops
from zoo.graph.tensor import Operand, Tensor, apply, binary
from zoo.graph.types import DType, Quantization

Name = str | None
Steps = Quantization | None


def relu(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return clip(x, 0, math.inf, name, quantization=quantization)


def relu6(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return clip(x, 0, 6, name, quantization=quantization)


def clip(x: Tensor, low: float, high: float, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("clip", float(low), float(high)), x, name=name, quantization=quantization)


def leaky_relu(x: Tensor, slope: float = 0.01, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("leaky_relu", float(slope)), x, name=name, quantization=quantization)


def elu(x: Tensor, alpha: float = 1.0, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("elu", float(alpha)), x, name=name, quantization=quantization)


def swish(x: Tensor, beta: float = 1.0, name: Name = None, *, quantization: Steps = None) -> Tensor:
    """x * sigmoid(beta * x)."""
    return apply(ops.Unary("swish", float(beta)), x, name=name, quantization=quantization)


def hard_swish(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("hard_swish"), x, name=name, quantization=quantization)


def gelu(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("gelu"), x, name=name, quantization=quantization)


def softplus(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("softplus"), x, name=name, quantization=quantization)


def sigmoid(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("sigmoid"), x, name=name, quantization=quantization or _known_range(x, 1 / 256, 0))


def tanh(x: Tensor, name: Name = None, *, a: float = 1.0, b: float = 1.0, quantization: Steps = None) -> Tensor:
    """a * tanh(b * x)."""
    if x.type.quantization and (a, b) != (1, 1):
        return quantize(tanh(dequantize(x), a=a, b=b), quantization or Quantization(abs(a) / 128, 128), name)
    inner = x if b == 1 else linear(x, b)
    y = apply(ops.Unary("tanh"), inner, name=name, quantization=quantization or _known_range(x, 1 / 128, 128))
    return y if a == 1 else linear(y, a, name=name)


def softmax(x: Tensor, name: Name = None, *, beta: float = 1.0) -> Tensor:
    """Of beta * x, along the last axis."""
    return apply(ops.Softmax(float(beta)), x, name=name, quantization=_known_range(x, 1 / 256, 0))


def linear(x: Tensor, a: float = 1.0, b: float = 0.0, name: Name = None, *, quantization: Steps = None) -> Tensor:
    """a * x + b."""
    return apply(ops.Unary("linear", float(a), float(b)), x, name=name, quantization=quantization)


def identity(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    """`x` itself, at no cost, unless it is to change its scale or offset."""
    return x if quantization in (None, x.type.quantization) else linear(x, name=name, quantization=quantization)


def absolute(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("abs"), x, name=name, quantization=quantization)


def square(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("square"), x, name=name, quantization=quantization)


def sqrt(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("sqrt"), x, name=name, quantization=quantization)


def exp(x: Tensor, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return apply(ops.Unary("exp"), x, name=name, quantization=quantization)


def add(x: Operand, y: Operand, name: Name = None, *, quantization: Steps = None) -> Tensor:
    """`x + y`, with a name. It broadcasts as NumPy does, and so do `subtract` and `multiply`."""
    return binary("add", x, y, name, quantization)


def subtract(x: Operand, y: Operand, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return binary("sub", x, y, name, quantization)


def multiply(x: Operand, y: Operand, name: Name = None, *, quantization: Steps = None) -> Tensor:
    return binary("mul", x, y, name, quantization)


def quantize(x: Tensor, to: Quantization | DType | str, name: Name = None) -> Tensor:
    """f32 as uint8 (QASYMM8) with this scale and offset, or as "bf16" or "f16"."""
    if isinstance(to, Quantization):
        return apply(ops.Quantize(), x, name=name, dtype=DType.U8, quantization=to)
    if to not in (DType.BF16, DType.F16):
        raise Error(f"Cannot quantize to {to!r}. Give 'bf16', 'f16' or, for 8 bits, Quantization(scale, offset).")
    return apply(ops.Quantize(), x, name=name, dtype=DType(to))


def dequantize(x: Tensor, name: Name = None) -> Tensor:
    """`x` as f32."""
    return x if x.dtype == DType.F32 else apply(ops.Dequantize(), x, name=name)


def _known_range(x: Tensor, scale: float, offset: int) -> Steps:
    return Quantization(scale, offset) if x.type.quantization else None
