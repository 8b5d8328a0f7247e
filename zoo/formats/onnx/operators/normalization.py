"""Normalization over the batch's statistics, over a layer, a group or an instance, and across channels."""

import math

import numpy as np

from zoo.formats.onnx.axes import Order
from zoo.formats.onnx.constants import Constant, filled
from zoo.formats.onnx.operators.table import converts, support
from zoo.formats.onnx.value import Operand, Value, binary
from zoo.graph import ops
from zoo.graph.ops import require


@converts("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Constant,
    bias: Constant,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    require(not training_mode, "it is in training mode")
    fits = scale.shape == bias.shape == mean.shape == variance.shape == x.shape[1 : 1 + scale.ndim]
    require(fits, f"its statistics do not suit the input {x.shape}")
    by_channel = (1, *scale.shape) + (1,) * (x.ndim - 1 - scale.ndim)
    if isinstance(mean, Constant) and isinstance(variance, Constant):
        factor = scale.derive(_factor, variance, epsilon, shape=scale.shape, dtype=np.float32)
        shift = bias.derive(_shift, mean, factor, shape=bias.shape, dtype=np.float32)
        return x * factor.reshape(by_channel) + shift.reshape(by_channel)
    # tf2onnx's spelling of layer norm, in which each pixel is a channel, and the scale and bias do nothing.
    support(isinstance(variance, Value), "its mean is computed, and its variance is not")
    deviation = binary("add", variance.reshape(by_channel), epsilon).unary("sqrt")
    y = (x - mean.reshape(by_channel)) / deviation
    y = y if (scale.values == 1).all() else y * scale.reshape(by_channel)
    return y + bias.reshape(by_channel) if bias.values.any() else y


def _factor(scale: np.ndarray, variance: np.ndarray, epsilon: float) -> np.ndarray:
    return scale / np.sqrt(variance + epsilon)


def _shift(bias: np.ndarray, mean: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return bias - mean * factor


@converts("InstanceNormalization")
def instance_norm(x: Value, scale: Constant, bias: Constant, *, epsilon: float = 1e-5) -> Value:
    groups, maps = x.shape[1], x.reshaped_from
    if maps and x.ndim == 3 and maps.ndim == 4 and maps.shape[0] == x.shape[0] and maps.shape[1] % groups == 0:
        # PyTorch's spelling of group norm, which would otherwise take the maps out of NHWC and back.
        return group_norm(maps.named(x.name), scale, bias, num_groups=groups, epsilon=epsilon).reshape(x.shape)
    return group_norm(x, scale, bias, num_groups=groups, epsilon=epsilon)


@converts("GroupNormalization")
def group_norm(
    x: Value, scale: Constant, bias: Constant, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    channels = x.shape[1]
    require(scale.shape == bias.shape and scale.size in (channels, num_groups), "its scale does not suit the channels")
    # Before opset 21, each group has one scale and one bias.
    scale, bias = (
        part.derive(np.repeat, channels // part.size, shape=(channels,), dtype=np.float32) for part in (scale, bias)
    )
    order = (0, *(axis for axis in x.order if axis > 1), 1)
    return _normalize(x, order, x.ndim - 1, num_groups, epsilon, scale, bias)


@converts("LayerNormalization")
def layer_norm(
    x: Value, scale: Operand, bias: Operand | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    axis = x.axis(axis)
    normalized = x.shape[axis:]
    rows, length = x.reshape((*x.shape[:axis], -1)), math.prod(normalized)

    def normalize(factor: Constant, shift: Constant) -> Value:
        flat = factor.reshape((length,)), shift.reshape((length,))
        return _normalize(rows, rows.with_last(axis), 1, 1, epsilon, *flat).reshape(x.shape)

    shift = bias or filled(normalized, 0)
    if isinstance(scale, Constant) and isinstance(shift, Constant) and scale.shape == shift.shape == normalized:
        return normalize(scale, shift)
    y = normalize(filled(normalized, 1), filled(normalized, 0)) * scale
    return y + bias if bias else y


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(x: Value, scale: Operand, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    mean_square = x.unary("square").reduce("mean", range(x.axis(axis), x.ndim))
    return x / (mean_square + epsilon).unary("sqrt") * scale


@converts("LRN")
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    """The sum across channels is a pool along a map of one channel, which has a row for each pixel."""
    last = x.transpose((0, *range(2, x.ndim), 1))
    across_channels = ops.Pool("average", (1, size), (1, 1), ((0, 0), ((size - 1) // 2, size // 2)))
    squares = last.unary("square").reshape((x.shape[0], 1, -1, x.shape[1]))
    mean = squares.on_maps(across_channels).reshape(last.shape).transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))
    return x * mean.unary("linear", alpha, bias).unary("power", -beta)


def _normalize(
    x: Value, order: Order, count: int, groups: int, epsilon: float, scale: Constant, shift: Constant
) -> Value:
    """Over the last `count` axes of `order`."""
    axes = order[-count:]
    x.touch(axes)
    view = x.view(order, axes)
    return x.result(ops.Normalize(len(view.shape) - count, groups, epsilon), [view, scale.tensor, shift.tensor], order)
