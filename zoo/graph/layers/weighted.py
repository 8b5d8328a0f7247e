"""Convolutions and the fully connected layer. Their parameters are NAME_weights and NAME_biases.

On a quantized input, `weight_quantization` and `quantization` describe the weights and the output, and each is the
input's unless given. Weights with one scale are uint8, weights with a scale for each output are int8, and biases are
int32 in steps of the input's scale times the weights'.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.graph import ops
from zoo.graph.layers.shaping import reshape
from zoo.graph.layers.windows import Border, Sides, border, overhang, pair, place, require_map
from zoo.graph.ops import require
from zoo.graph.tensor import Tensor, apply, constant, parameter
from zoo.graph.types import DType, Quantization, Shape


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
    ceil: bool = False,
    bias: bool = True,
    weight_quantization: Quantization | None = None,
    quantization: Quantization | None = None,
) -> Tensor:
    """The weights are (outputs, inputs / groups, height, width). `ceil` rounds the output's size up."""
    shape = _kernel_shape(x, name, outputs, size, groups)
    op = ops.Conv(pair(stride), dilation=pair(dilation), groups=groups)
    (top, bottom), (left, right) = pads = place(x, op.window(shape), op.stride, padding)
    rows, columns = overhang(x, op.window(shape), op.stride, pads) if ceil else (0, 0)
    op = replace(op, padding=((top, bottom + rows), (left, right + columns)))
    return apply(op, x, *_parameters(x, name, shape, bias, weight_quantization), name=name, quantization=quantization)


def depthwise_conv(x: Tensor, name: str, size: Sides, *, multiplier: int = 1, **options: Any) -> Tensor:
    """`multiplier` filters for each channel, side by side in the output. The options are those of `conv`."""
    return conv(x, name, x.shape[-1] * multiplier, size, groups=x.shape[-1], **options)


def deconv(
    x: Tensor,
    name: str,
    outputs: int,
    size: Sides,
    *,
    stride: Sides = 1,
    padding: Border = 0,
    dilation: Sides = 1,
    groups: int = 1,
    inner_border: Sides = 0,
    bias: bool = True,
    weight_quantization: Quantization | None = None,
    quantization: Quantization | None = None,
) -> Tensor:
    """Transposed convolution, with weights shaped as `conv`'s. `inner_border` adds rows below and columns right."""
    shape = _kernel_shape(x, name, outputs, size, groups)
    op = ops.Deconv(pair(stride), border(padding), pair(dilation), groups, pair(inner_border))
    return apply(op, x, *_parameters(x, name, shape, bias, weight_quantization), name=name, quantization=quantization)


def fully_connected(
    x: Tensor,
    name: str,
    outputs: int,
    *,
    bias: bool = True,
    weight_quantization: Quantization | None = None,
    quantization: Quantization | None = None,
) -> Tensor:
    """The weights are (outputs, inputs), and read `x` in the order of `flatten`."""
    inputs = math.prod(x.shape[1:])
    weights, biases = _parameters(x, name, (outputs, inputs), bias, weight_quantization)
    if len(x.shape) == 4 and 1 < x.shape[3] < inputs:
        # Reordering the weights is done once, where reordering the map would be done on each run.
        planes = apply(ops.Reshape((x.shape[3], inputs // x.shape[3])), weights)
        weights = apply(ops.Reshape((inputs,)), apply(ops.Transpose((0, 2, 1)), planes))
    flat = reshape(x, (inputs,), f"{name}/flatten")
    return apply(ops.MatMul(), flat, weights, biases, name=name, quantization=quantization)


def dense(
    x: Tensor,
    name: str,
    outputs: int,
    *,
    bias: bool = True,
    weight_quantization: Quantization | None = None,
    quantization: Quantization | None = None,
) -> Tensor:
    """Over the last axis alone, as PyTorch's Linear. The weights are (outputs, inputs)."""
    weights, biases = _parameters(x, name, (outputs, x.shape[-1]), bias, weight_quantization)
    return apply(ops.MatMul(), x, weights, biases, name=name, quantization=quantization)


def _kernel_shape(x: Tensor, name: str, outputs: int, size: Sides, groups: int) -> Shape:
    require_map(x, name)
    inputs = x.shape[3]
    require(groups > 0 and inputs % groups == 0, f"Layer {name!r}: {groups} groups do not divide {inputs} inputs.")
    return (outputs, inputs // groups, *pair(size))


def _parameters(x: Tensor, name: str, shape: Shape, bias: bool, steps: Quantization | None) -> tuple[Tensor, Tensor]:
    """The weights and biases, in the number types that go with `x`."""
    require(name, "A layer with weights needs a name, which its parameters take.")
    if x.type.quantization:
        steps = steps or x.type.quantization
        weights = parameter(f"{name}/weights", shape, "weights", _weight_type(name, shape, steps), steps)
        sum_type, sum_steps = DType.I32, x.type.quantization.times(steps)
    else:
        require(not steps, f"Layer {name!r} has quantized weights and {x.dtype} input. Quantize the input first.")
        weights = parameter(f"{name}/weights", shape, "weights")
        weights = weights if x.dtype == DType.F32 else apply(ops.Quantize(), weights, dtype=x.dtype)
        sum_type, sum_steps = DType.F32, None
    if bias:
        return weights, parameter(f"{name}/biases", shape[:1], "bias", sum_type, sum_steps)
    return weights, constant(np.zeros(shape[0]), f"{name}/biases", sum_type, sum_steps)


def _weight_type(name: str, shape: Shape, steps: Quantization) -> DType:
    if not isinstance(steps.scale, tuple):
        return DType.U8
    symmetric = len(steps.scale) == shape[0] and not steps.offset
    require(symmetric, f"Layer {name!r} needs one weight scale, or {shape[0]} with an offset of 0.")
    return DType.I8
