"""Layers that rescale each value, by trained statistics or by its neighbours."""

from typing import Literal

import numpy as np

from zoo.graph import ops
from zoo.graph.layers.elementwise import add, dequantize, linear, multiply, quantize, sqrt, square
from zoo.graph.layers.pooling import average_pool
from zoo.graph.layers.shaping import transpose
from zoo.graph.layers.windows import require_map
from zoo.graph.ops import require
from zoo.graph.tensor import Tensor, apply, constant, parameter
from zoo.graph.types import DType, Quantization


def batch_norm(
    x: Tensor,
    name: str,
    *,
    epsilon: float = 1e-5,
    gamma: bool = True,
    beta: bool = True,
    quantization: Quantization | None = None,
) -> Tensor:
    """Parameters: NAME_moving_mean, NAME_moving_variance and, unless turned off, NAME_gamma and NAME_beta."""
    mean = parameter(f"{name}/moving_mean", x.shape[-1:], "mean")
    variance = parameter(f"{name}/moving_variance", x.shape[-1:], "variance")
    factor = (parameter(f"{name}/gamma", x.shape[-1:], "scale") if gamma else 1) / sqrt(variance + epsilon)
    shift = (parameter(f"{name}/beta", x.shape[-1:], "shift") if beta else 0) - mean * factor
    return _affine(x, factor, shift, name, quantization)


def layer_norm(x: Tensor, name: str, *, epsilon: float = 1e-5, gamma: bool = True, beta: bool = True) -> Tensor:
    """Over the last axis. Parameters: NAME_gamma and NAME_beta, unless turned off."""
    return _normalize(x, name, ops.Normalize(len(x.shape) - 1, 1, epsilon), gamma, beta)


def group_norm(
    x: Tensor, name: str, groups: int, *, epsilon: float = 1e-5, gamma: bool = True, beta: bool = True
) -> Tensor:
    """Over the whole map, for each of `groups` runs of channels. Parameters: as for `layer_norm`."""
    return _normalize(x, name, ops.Normalize(1, groups, epsilon), gamma, beta)


def instance_norm(x: Tensor, name: str, *, epsilon: float = 1e-5, gamma: bool = True, beta: bool = True) -> Tensor:
    """Over the whole map, for each channel. Parameters: as for `layer_norm`."""
    return group_norm(x, name, x.shape[-1], epsilon=epsilon, gamma=gamma, beta=beta)


def scale(x: Tensor, name: str, *, quantization: Quantization | None = None) -> Tensor:
    """x * NAME_mul + NAME_add, for each channel."""
    factor = parameter(f"{name}/mul", x.shape[-1:], "scale")
    return _affine(x, factor, parameter(f"{name}/add", x.shape[-1:], "shift"), name, quantization)


def local_response_norm(
    x: Tensor,
    size: int = 5,
    name: str | None = None,
    *,
    across: Literal["channels", "width", "map"] = "channels",
    alpha: float = 1e-4,
    beta: float = 0.75,
    kappa: float = 1.0,
    scaled: bool = True,
) -> Tensor:
    """x / (kappa + alpha * mean of squares) ** beta over a centred window. Unless `scaled`, the mean is a sum."""
    name = name or f"{x.name}/norm"
    require_map(x, name)
    require(size > 0 and size % 2, f"Layer {name!r} needs a positive, odd size, not {size}.")
    require(across in ("channels", "width", "map"), f"Layer {name!r}: {across!r} is none of channels, width, map.")
    rows = size if across == "map" else 1
    # Only rows and columns can be pooled, so channels change places with columns.
    order = (0, 1, 3, 2) if across == "channels" else (0, 1, 2, 3)
    real = dequantize(x)
    squares = transpose(square(real, f"{name}/square"), order)
    means = transpose(average_pool(squares, (rows, size), stride=1, padding="same"), order)
    energy = linear(means, alpha if scaled else alpha * rows * size, kappa)
    return _like(x, multiply(real, apply(ops.Unary("power", -float(beta)), energy), name), None)


def _normalize(x: Tensor, name: str, op: ops.Normalize, gamma: bool, beta: bool) -> Tensor:
    channels = x.shape[-1:]
    factor = parameter(f"{name}/gamma", channels, "scale") if gamma else constant(np.ones(channels))
    shift = parameter(f"{name}/beta", channels, "shift") if beta else constant(np.zeros(channels))
    return apply(op, x, factor, shift, name=name)


def _affine(x: Tensor, factor: Tensor, shift: Tensor, name: str, quantization: Quantization | None) -> Tensor:
    return _like(x, add(multiply(dequantize(x), factor, name), shift, name), quantization)


def _like(x: Tensor, y: Tensor, quantization: Quantization | None) -> Tensor:
    """The f32 result `y` in the number type of `x`, so that a layer of several nodes rounds only once."""
    require(x.type.quantization or not quantization, f"Layer {y.name!r} has {x.dtype} input. Quantize it first.")
    return y if x.dtype == DType.F32 else quantize(y, quantization or x.type.quantization or x.dtype, y.name)
