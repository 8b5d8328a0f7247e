"""The operators that elementwise.cl does: each is a walk over its output, with strides into its inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.graph import Shape, Tensor, ops
from zoo_opencl.launch import Stage, Values, ceil_div, flat
from zoo_opencl.task import Operand, Task


class View(NamedTuple):
    operand: Operand
    strides: Sequence[int]  # in elements, with the batch's first
    first: int = 0


def strided(task: Task) -> list[Stage]:
    node, op = task.node, task.node.op
    y = View(task.y, _strides(node.shape))
    match op:
        case ops.Binary():
            x, other = (View(task.operand(source), _broadcast(source, len(node.shape))) for source in node.inputs)
            return [_walk(task, node.shape, x, y, op.function, other)]
        case ops.Concat():
            return _concat(task, op.axis, y)
        case ops.Slice():
            strides = list(_strides(node.inputs[0].shape))
            first = op.indices.start * strides[op.axis]
            strides[op.axis] *= op.indices.step
            return [_walk(task, node.shape, View(task.x, strides, first), y)]
        case ops.Transpose():
            strides = _strides(node.inputs[0].shape)
            return [_walk(task, node.shape, View(task.x, [strides[axis] for axis in op.order]), y)]
    return [_walk(task, node.shape, View(task.x, y.strides), y)]


def _concat(task: Task, axis: int, y: View) -> list[Stage]:
    stages = []
    for source in task.node.inputs:
        stages.append(_walk(task, source.shape, View(task.operand(source), _broadcast(source, len(source.shape))), y))
        y = y._replace(first=y.first + source.shape[axis] * y.strides[axis])
    return stages


def _walk(task: Task, shape: Shape, x: View, y: View, function: str = "none", other: View | None = None) -> Stage:
    other = other or x
    axes = _merge_axes(shape, (x, other, y))
    # The kernel takes the innermost axis four at a time, which needs neighbours or one value repeated.
    if len(axes) == 1 or axes[0][3] != 1 or not set(axes[0][1:]) <= {0, 1}:
        axes.insert(0, [1, 1, 1, 1])
    (length, *steps), *outer = axes
    aligned = [
        step == 1 and all(count % 4 == 0 for count in (length, view.first, *(axis[column] for axis in outer)))
        for column, (view, step) in enumerate(zip((x, other, y), steps, strict=True), 1)
    ]
    table = task.device.upload(np.array(outer, np.int32))
    places = {"x": x.operand.place, "other": other.operand.place, "axes": table, **task.results}
    walk = {"rank": len(outer), "length": length, "x_first": x.first, "y_first": y.first}
    repeats = {"x_repeats": not steps[0], "other_repeats": not steps[1]}
    values = x.operand.describe("x", aligned[0]) | other.operand.describe("other", aligned[1])
    values |= task.epilogue(aligned[2]) | Values(traits={"function": function, **walk, **repeats})
    device, items = task.device, math.prod(shape) // length * ceil_div(length, 4)
    return lambda batch: flat(device, "elementwise", places, values, batch * items)


def _merge_axes(shape: Shape, views: Sequence[View]) -> list[list[int]]:
    """Each axis's size and strides, innermost first. Axes that all views walk as one are merged, but for the batch."""
    batch, *rest = ([size, *(view.strides[axis] for view in views)] for axis, size in enumerate(shape))
    merged: list[list[int]] = []
    for size, *strides in reversed(rest):
        if merged and strides == [merged[-1][0] * stride for stride in merged[-1][1:]]:
            merged[-1][0] *= size
        elif size > 1:
            merged.append([size, *strides])
    return [*merged, batch]


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _broadcast(source: Tensor, rank: int) -> list[int]:
    shape = (1,) * (rank - len(source.shape)) + source.shape
    strides = [stride if size > 1 else 0 for size, stride in zip(shape, _strides(shape), strict=True)]
    return [source.type.size if source.batched else 0, *strides[1:]]
