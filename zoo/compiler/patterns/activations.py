"""Swish, hard swish and both forms of GELU. Each is x * gate(x), with numbers spread over the steps in some way."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from zoo.compiler.patterns.scalars import Line, as_line
from zoo.graph import Tensor, ops

_LONGEST_SCALING = 3  # operations with a number, in a row
_DEEPEST_ARGUMENT = 7  # nodes between x and its gate
_TYPED_DIGITS = 3e-6  # people write a sixth as 0.166667
_GATES = ("sigmoid", "clip", "erf", "tanh")
_TANH_ARGUMENT = math.sqrt(2 / math.pi) * np.array([0, 1, 0, 0.044715])  # in GELU, by rising powers of x


def activation(node: Tensor) -> Tensor | None:
    if getattr(node.op, "function", None) not in ("mul", "div", "linear"):
        return None
    for gated, outer, shift in _lines(node):
        if shift or gated.op != ops.Binary("mul") or not all(x.batched for x in gated.inputs):
            continue
        for left, right in (gated.inputs, gated.inputs[::-1]):
            gates = [
                line for line in _lines(right) if isinstance(line.x.op, ops.Unary) and line.x.op.function in _GATES
            ]
            for gate, (x, inner, offset) in product(gates, _lines(left) if gates else ()):
                if offset or x.shape != node.shape:
                    continue
                argument = _polynomial(gate.x.inputs[0], x, _DEEPEST_ARGUMENT)
                slope, offset = outer * inner * gate.slope, outer * inner * gate.offset
                if argument is not None and (op := _named(gate.x.op, slope, offset, argument)):
                    return replace(node, op=op, inputs=(x,))
    return None


def _named(gate: ops.Op, slope: float, offset: float, argument: np.ndarray) -> ops.Unary | None:
    """The activation that is x * (slope * gate(argument) + offset), where `argument` is a polynomial in x."""
    found = [slope, offset, *argument]
    match gate, len(argument):
        case ops.Unary("sigmoid"), 2 if _close(found, [1, 0, 0, argument[1]]):
            return ops.Unary("swish", float(argument[1]))
        case ops.Unary("clip", low, high), 2:
            ends = [slope * low + offset, slope * high + offset]
            if _close([slope * argument[0] + offset, slope * argument[1], *ends], [1 / 2, 1 / 6, 0, 1]):
                return ops.Unary("hard_swish")
        case ops.Unary("erf"), 2 if _close(found, [1 / 2, 1 / 2, 0, math.sqrt(1 / 2)]):
            return ops.Unary("gelu")
        case ops.Unary("tanh"), 4 if _close(found, [1 / 2, 1 / 2, *_TANH_ARGUMENT]):
            return ops.Unary("gelu_tanh")
        case ops.Unary("sigmoid"), 4 if _close(found, [1, 0, *2 * _TANH_ARGUMENT]):  # (1 + tanh u) / 2 is sigmoid 2u
            return ops.Unary("gelu_tanh")
    return None


def _close(found: Sequence[float], wanted: Sequence[float]) -> bool:
    return all(abs(first - second) <= _TYPED_DIGITS for first, second in zip(found, wanted, strict=True))


def _lines(y: Tensor) -> Iterator[Line]:
    """Each way to write `y` as a line in itself or in an earlier tensor, the nearest first."""
    line = Line(y)
    yield line
    for _ in range(_LONGEST_SCALING):
        if not (step := as_line(line.x)):
            return
        line = Line(step.x, line.slope * step.slope, line.slope * step.offset + line.offset)
        yield line


def _polynomial(y: Tensor, x: Tensor, depth: int) -> np.ndarray | None:
    """The coefficients of `y` by rising powers of `x`, if it is a polynomial in that alone."""
    if y is x:
        return np.array([0.0, 1.0])
    if not depth:
        return None
    if line := as_line(y):
        inner = _polynomial(line.x, x, depth - 1)
        return None if inner is None else _add(line.slope * inner, np.array([line.offset]))
    match y.op:
        case ops.Unary("square") | ops.Unary("power", 2) | ops.Unary("power", 3):
            operands = y.inputs * (3 if y.op == ops.Unary("power", 3) else 2)
        case ops.Binary("add" | "mul"):
            operands = y.inputs
        case _:
            return None
    result = None
    for operand in operands:
        if (part := _polynomial(operand, x, depth - 1)) is None:
            return None
        combine = _add if y.op == ops.Binary("add") else np.convolve
        result = part if result is None else combine(result, part)
    return result


def _add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    total = np.zeros(max(len(first), len(second)))
    total[: len(first)] += first
    total[: len(second)] += second
    return total
