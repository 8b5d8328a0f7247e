"""Arithmetic with plain numbers, in all of its spellings."""

import math
from typing import NamedTuple

from zoo.graph import DType, Tensor, ops


class Line(NamedTuple):
    """slope * x + offset."""

    x: Tensor
    slope: float = 1.0
    offset: float = 0.0


def scalar(x: Tensor) -> float | None:
    """The value of a constant that holds one finite number."""
    if not isinstance(x.op, ops.Constant) or x.type.size > 1 or x.dtype != DType.F32:
        return None
    value = x.read().item()
    return value if math.isfinite(value) else None


def as_line(node: Tensor) -> Line | None:
    """`node` in terms of its input, if it only scales or shifts that by a number."""
    match node.op:
        case ops.Unary("linear", slope, offset):
            return Line(node.inputs[0], slope, offset)
        case ops.Binary("add" | "sub" | "mul" | "div" as function):
            number_first = not node.inputs[0].batched
            x, other = node.inputs[::-1] if number_first else node.inputs
            if (number := scalar(other)) is None:
                return None
            if function == "add":
                return Line(x, 1, number)
            if function == "sub":
                return Line(x, -1, number) if number_first else Line(x, 1, -number)
            if function == "mul":
                return Line(x, number)
            if number and not number_first:
                return Line(x, 1 / number)
    return None
