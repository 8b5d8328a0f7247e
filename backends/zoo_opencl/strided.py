"""The operators that elementwise.cl does: each is a walk over its output, with strides into its inputs."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from zoo.backend import View, ceil_div, row_major_strides, strided_copies
from zoo.graph import Shape, Tensor, ops
from zoo_opencl.fused_layer import FusedLayer, Operand
from zoo_opencl.launch import Launcher, Values, flat


@dataclass(frozen=True)
class OperandView(View):
    """Counted in elements. Its shape is that of one image, and its first stride leads to the next."""

    operand: Operand


class Axis(NamedTuple):
    """As elementwise.cl reads it: a size, and each view's stride."""

    size: int
    x: int
    other: int
    y: int


def binary(fused: FusedLayer, op: ops.Binary) -> list[Launcher]:
    x, other = (_input(fused, source).broadcast(fused.node.shape) for source in fused.node.inputs)
    return [_walk(fused, x, _output(fused), op.function, other)]


def move(fused: FusedLayer, op: ops.Slice | ops.Transpose | ops.Concat) -> list[Launcher]:
    inputs = [_input(fused, source) for source in fused.node.inputs]
    copies = zip(strided_copies(op, inputs, _output(fused)), _inputs_in_place(fused), strict=True)
    return [_walk(fused, source, target) for (source, target), in_place in copies if not in_place]


def is_in_place(fused: FusedLayer) -> bool:
    """Whether it is a slice or a concat that has nothing to copy."""
    return isinstance(fused.node.op, ops.Slice | ops.Concat) and all(_inputs_in_place(fused))


def _inputs_in_place(fused: FusedLayer) -> list[bool]:
    node, y = fused.node, fused.y
    if not isinstance(node.op, ops.Slice | ops.Concat) or node.op.axis != len(node.shape) - 1:
        return [False] * len(node.inputs)
    if isinstance(node.op, ops.Slice):
        is_plain = node is fused.group.output and node.op.indices.step == 1
        return [is_plain and y == fused.x.part(node.type, node.op.indices.start)]
    firsts = accumulate((x.shape[-1] for x in node.inputs), initial=0)
    return [fused.operands.get(x) == y.part(x.type, first) for x, first in zip(node.inputs, firsts, strict=False)]


def copy(fused: FusedLayer) -> list[Launcher]:
    """In memory order. The epilogue does whatever converts or activates."""
    y = _output(fused)
    return [_walk(fused, replace(y, operand=fused.x), y)]


def _input(fused: FusedLayer, source: Tensor) -> OperandView:
    strides = row_major_strides(source.shape)
    if not source.batched and len(source.shape) == len(fused.node.shape):
        strides = (0, *strides[1:])  # every image reads the same constant
    return OperandView(0, source.shape, strides, fused.operand(source))


def _output(fused: FusedLayer) -> OperandView:
    return OperandView(0, fused.node.shape, row_major_strides(fused.node.shape), fused.y)


def _walk(
    fused: FusedLayer, x: OperandView, y: OperandView, function: str = "none", other: OperandView | None = None
) -> Launcher:
    other = other or x
    inner, *outer = _merged_axes(y.shape, x, other, y)
    # The kernel takes the innermost axis four at a time, which needs neighbours or one value repeated.
    if not outer or inner.y != 1 or not {inner.x, inner.other} <= {0, 1}:
        inner, outer = Axis(1, 1, 1, 1), [inner, *outer]

    def describe(name: str, view: OperandView) -> Values:
        return view.operand.describe(name, is_aligned(name, view))

    def is_aligned(name: str, view: OperandView) -> bool:
        counts = [inner.size, view.start, *(getattr(axis, name) for axis in outer)]
        return getattr(inner, name) == 1 and all(count % 4 == 0 for count in counts)

    table = fused.device.upload(np.array(outer, np.int32))
    places = {"x": x.operand.place, "other": other.operand.place, "axes": table, **fused.results}
    walk = {"rank": len(outer), "length": inner.size, "x_first": x.start, "y_first": y.start}
    repeats = {"x_repeats": inner.x == 0, "other_repeats": inner.other == 0}
    values = describe("x", x) | describe("other", other) | fused.epilogue(is_aligned("y", y))
    values |= Values(traits={"function": function, **walk, **repeats})
    device, items = fused.device, math.prod(axis.size for axis in outer) * ceil_div(inner.size, 4)
    return lambda batch: flat(device, "elementwise", places, values, batch * items)


def _merged_axes(shape: Shape, *views: View) -> list[Axis]:
    """Innermost first. Axes that all views walk as one are merged, but for the batch."""
    batch, *rest = (Axis(size, *(view.strides[index] for view in views)) for index, size in enumerate(shape))
    merged: list[Axis] = []
    for axis in reversed(rest):
        if merged and _continues(axis, merged[-1]):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * axis.size)
        elif axis.size > 1:
            merged.append(axis)
    return [*merged, batch]


def _continues(outer: Axis, inner: Axis) -> bool:
    """Whether a step along `outer` is, in every view, the step after the last along `inner`."""
    return (outer.x, outer.other, outer.y) == (inner.size * inner.x, inner.size * inner.other, inner.size * inner.y)
