"""Reductions, and what is built on them: normalization, softmax and matrix products."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.formats.onnx.operators.table import converts
from zoo.formats.onnx.value import Operand, Value, binary
from zoo.graph import ops
from zoo.graph.ops import require

REDUCTIONS: dict[str, Callable[[Value, Collection[int]], Value]] = {
    "ReduceL1": lambda x, axes: x.unary("abs").reduce("sum", axes),
    "ReduceL2": lambda x, axes: x.unary("square").reduce("sum", axes).unary("sqrt"),
    "ReduceMax": lambda x, axes: x.reduce("max", axes),
    "ReduceMean": lambda x, axes: x.reduce("mean", axes),
    "ReduceMin": lambda x, axes: x.reduce("min", axes),
    "ReduceSum": lambda x, axes: x.reduce("sum", axes),
    "ReduceSumSquare": lambda x, axes: x.unary("square").reduce("sum", axes),
}


@converts(*REDUCTIONS)
def reduction(
    x: Value, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0, operator: str, open_batch: bool
) -> Value:
    axes = {x.axis(axis) for axis in (() if axes is None else axes)}
    axes = axes if axes or noop_with_empty_axes else set(range(x.ndim))
    _require_items_apart(axes, open_batch)
    y = REDUCTIONS[operator](x, axes)
    return y if keepdims else y.reshape([size for axis, size in enumerate(y.shape) if axis not in axes])


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(x: Value, *, operator: str) -> Value:
    return x.reduce("max" if operator == "GlobalMaxPool" else "mean", range(2, x.ndim))


@converts("Softmax", "LogSoftmax")
def softmax(x: Value, *, axis: int | None = None, operator: str, opset: int, open_batch: bool) -> Value:
    axis = x.axis(axis if axis is not None else 1 if opset < 13 else -1)
    _require_items_apart([axis], open_batch)
    rows = x
    if opset < 13 and math.prod(x.shape[axis + 1 :]) > 1:  # these opsets take the later axes in too
        rows = x.reshape((*x.shape[:axis], -1))
    if operator == "Softmax":
        return rows.along_last(axis, ops.Softmax()).reshape(x.shape)
    return _log_softmax(rows, axis).reshape(x.shape)


def _log_softmax(x: Value, axis: int) -> Value:
    """Sums what comes on top of the largest term's 1 apart, so that a log probability near zero keeps its digits."""
    shifted = x - x.reduce("max", [axis])
    below = shifted.unary("linear", -1e30).unary("clip", 0, 1)  # 0 at the largest value, and 1 elsewhere
    ties = below.unary("linear", -1, 1).reduce("sum", [axis]) - 1.0
    rest = (shifted.unary("exp") * below).reduce("sum", [axis]) + ties
    return shifted - rest.unary("log").unary("softplus")  # log(1 + rest)


@converts("BatchNormalization")
def batch_norm(
    x: Value,
    scale: np.ndarray,
    bias: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    require(not training_mode, "it is in training mode")
    factor = scale / np.sqrt(variance + epsilon)
    return _by_channel(x, factor, bias - mean * factor)


@converts("InstanceNormalization")
def instance_norm(x: Value, scale: np.ndarray, bias: np.ndarray, *, epsilon: float = 1e-5) -> Value:
    maps = x.reshaped_from
    if maps and x.ndim == 3 and maps.ndim == 4 and maps.shape[0] == x.shape[0] and maps.shape[1] % x.shape[1] == 0:
        # PyTorch's spelling of group norm, which would otherwise take the maps out of NHWC and back.
        return group_norm(replace(maps, name=x.name), scale, bias, num_groups=x.shape[1], epsilon=epsilon).reshape(
            x.shape
        )
    return _by_channel(_standardize(x, range(2, x.ndim), epsilon), scale, bias)


@converts("GroupNormalization")
def group_norm(
    x: Value, scale: np.ndarray, bias: np.ndarray, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    groups = x.reshape((x.shape[0], num_groups, -1, *x.shape[2:]))
    y = _standardize(groups, range(2, groups.ndim), epsilon).reshape(x.shape)
    return _by_channel(y, *(values.repeat(x.shape[1] // values.size) for values in (scale, bias)))  # by group before 21


@converts("LayerNormalization")
def layer_norm(
    x: Value, scale: Operand, bias: Operand | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    y = _standardize(x, range(x.axis(axis), x.ndim), epsilon) * scale
    return y if bias is None else y + bias


@converts("LRN")
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    last = x.transpose((0, *range(2, x.ndim), 1))
    across_channels = ops.Pool("average", (1, size), (1, 1), ((0, 0), ((size - 1) // 2, size // 2)))
    squares = last.unary("square").reshape((x.shape[0], 1, -1, x.shape[1]))
    mean = squares.on_maps(across_channels).reshape(last.shape).transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))
    return x * mean.unary("linear", alpha, bias).unary("power", -beta)


@converts("MatMul")
def matmul(x: Value | np.ndarray, y: Value | np.ndarray) -> Value:
    if isinstance(x, Value) and isinstance(y, np.ndarray) and y.ndim == 2:
        return x.along_last(x.axis(-1), ops.MatMul(), y.T, np.zeros(y.shape[1]))
    # No operator multiplies two computed matrices, as attention does: make every product, and then sum.
    if y.ndim > 1:
        x, y = x.reshape((*x.shape, 1)), y if x.ndim == 1 else y.reshape((*y.shape[:-2], 1, *y.shape[-2:]))
    products = binary("mul", x, y)
    inner = products.axis(-2 if y.ndim > 1 else -1)
    return products.reduce("sum", [inner]).reshape(products.shape[:inner] + products.shape[inner + 1 :])


@converts("Gemm")
def gemm(
    x: Value,
    weights: np.ndarray,
    bias: Value | np.ndarray | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:

    if transA and x.ndim > 1:
        x = x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
    y = matmul(x, weights.T if transB else weights)
    y = y if alpha == 1 else y * alpha
    return y if bias is None or not beta else y + (bias if beta == 1 else bias * beta)


def _standardize(x: Value, axes: Collection[int], epsilon: float) -> Value:
    centred = x - x.reduce("mean", axes)
    return centred / (centred.unary("square").reduce("mean", axes) + epsilon).unary("sqrt")


def _by_channel(x: Value, factor: np.ndarray, shift: np.ndarray) -> Value:
    shape = factor.shape + (1,) * (x.ndim - 1 - factor.ndim)
    return x * factor.reshape(shape) + shift.reshape(shape)


def _require_items_apart(axes: Collection[int], open_batch: bool) -> None:
    require(not (open_batch and 0 in axes), "it mixes the items of a batch whose size is open; fix that with shapes=")
