"""Layers that have parameters, and ReLU. Each is a function from tensors to a tensor, lowered to `ops`."""

import math

import numpy as np

from zoo.graph import ops
from zoo.graph.tensor import Tensor, apply, binary, constant, parameter

Sides = int | ops.Pair
Border = int | ops.Pair | ops.Padding


def pair(sides: Sides) -> ops.Pair:
    return (sides, sides) if isinstance(sides, int) else (sides[0], sides[1])


def border(padding: Border) -> ops.Padding:
    """One number for all sides, (before, after) for both axes, or ((top, bottom), (left, right))."""
    if isinstance(padding, int):
        return pair(padding), pair(padding)
    first, second = padding
    if isinstance(first, int) and isinstance(second, int):
        return (first, second), (first, second)
    return pair(first), pair(second)


def conv(
    x: Tensor,
    name: str,
    outputs: int,
    size: Sides,
    *,
    stride: Sides = 1,
    padding: Border = 0,
    dilation: Sides = 1,
    groups: int = 1,
    bias: bool = True,
) -> Tensor:
    """Parameters: NAME_weights and NAME_biases."""
    weights = parameter(f"{name}/weights", (outputs, x.shape[-1] // groups, *pair(size)), "weights")
    biases = parameter(f"{name}/biases", (outputs,), "bias") if bias else constant(np.zeros(outputs))
    return apply(ops.Conv(pair(stride), border(padding), pair(dilation), groups), x, weights, biases, name=name)


def batch_norm(x: Tensor, name: str, *, epsilon: float = 1e-5) -> Tensor:
    """Parameters: NAME_moving_mean, NAME_moving_variance, NAME_gamma and NAME_beta."""
    mean = parameter(f"{name}/moving_mean", x.shape[-1:], "mean")
    variance = parameter(f"{name}/moving_variance", x.shape[-1:], "variance")
    gamma = parameter(f"{name}/gamma", x.shape[-1:], "scale")
    beta = parameter(f"{name}/beta", x.shape[-1:], "shift")
    factor = gamma / apply(ops.Unary("sqrt"), variance + epsilon)
    return binary("add", binary("mul", x, factor, name), beta - mean * factor, name)


def relu(x: Tensor, name: str | None = None) -> Tensor:
    return apply(ops.Unary("clip", 0.0, math.inf), x, name=name)
