"""The ways in which layers spell sizes, padding and axes."""

from collections.abc import Sequence
from numbers import Integral
from typing import Literal

import numpy as np

from zoo.errors import Error
from zoo.graph import ops
from zoo.graph.tensor import Tensor, require_tensors

Sides = int | ops.Pair
Border = int | ops.Pair | ops.Padding | Literal["same"]


def pair(sides: Sides) -> ops.Pair:
    """One number for both axes, or (rows, columns)."""
    match sides:
        case int() | np.integer():
            return int(sides), int(sides)
        case (Integral() as rows, Integral() as columns):
            return int(rows), int(columns)
    raise Error(f"{sides!r} must be one whole number or two.")


def border(padding: Border) -> ops.Padding:
    """One number for all sides, (before, after) for both axes, or ((top, bottom), (left, right))."""
    match padding:
        case int() | np.integer() | (Integral(), Integral()):
            return pair(padding), pair(padding)
        case (rows, columns):
            return pair(rows), pair(columns)
    raise Error(f"Padding {padding!r} must be a number, (before, after) or ((top, bottom), (left, right)).")


def place(x: Tensor, window: Sequence[int], stride: ops.Pair, padding: Border) -> ops.Padding:
    """`border`, where "same" pads so that each output side is ceil(side / stride), with any odd pixel last."""
    if padding != "same":
        return border(padding)
    axes = zip(x.shape[1:3], window, stride, strict=True)
    rows, columns = (max(size - 1 - (side - 1) % max(step, 1), 0) for side, size, step in axes)
    return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)


def overhang(x: Tensor, window: Sequence[int], stride: ops.Pair, padding: ops.Padding) -> ops.Pair:
    """How far past the padding the last window runs when sizes round up. As in PyTorch, it must start on the map."""

    def along(side: int, size: int, step: int, pads: ops.Pair) -> int:
        extra = (size - side - sum(pads)) % max(step, 1)
        return extra if pads[1] + extra < size else 0

    rows, columns = map(along, x.shape[1:3], window, stride, padding)
    return rows, columns


def require_map(x: Tensor, layer: str) -> None:
    require_tensors(x)
    if len(x.shape) != 4:
        raise Error(f"Layer {layer!r} needs a feature map (batch, height, width, channels), not {x.shape}.")


def positive_axis(x: Tensor, axis: int) -> int:
    """Axes count the batch as 0, and from the end if negative."""
    require_tensors(x)
    if not 0 < abs(axis) < len(x.shape):
        raise Error(f"{x} has no axis {axis} after the batch. Choose from 1 to {len(x.shape) - 1}.")
    return axis % len(x.shape)
