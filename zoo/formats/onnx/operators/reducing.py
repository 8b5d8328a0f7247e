"""Reductions and softmax."""

import math
from collections.abc import Callable, Collection
from typing import Any

from zoo.formats.onnx.operators.table import converts
from zoo.formats.onnx.value import Value
from zoo.graph import ops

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
def reduction(x: Value, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0, operator: str) -> Value:
    axes = set() if axes is None else {x.axis(axis) for axis in axes}
    if not axes and not noop_with_empty_axes:
        axes = set(range(x.ndim))
    y = REDUCTIONS[operator](x, axes)
    return y if keepdims else y.reshape([size for axis, size in enumerate(y.shape) if axis not in axes])


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(x: Value, *, operator: str) -> Value:
    return x.reduce("max" if operator == "GlobalMaxPool" else "mean", range(2, x.ndim))


@converts("Softmax", "LogSoftmax")
def softmax(x: Value, *, axis: int | None = None, operator: str, opset: int) -> Value:
    default_axis = 1 if opset < 13 else -1
    axis = x.axis(default_axis if axis is None else axis)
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
