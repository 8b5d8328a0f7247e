"""Strided views, and the elementwise kernel's calls over them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from zoo.backend import Group
from zoo.graph import DType, Shape, Tensor, encode, ops
from zoo_neon.kernels.contracts import Elementwise, ElementwiseArguments, Pointer, Strided
from zoo_neon.kernels.cpu import LANES
from zoo_neon.layers.base import Context, Ending, Places, split
from zoo_neon.memory import Place
from zoo_neon.schedule import Call, Stage

LONGEST_RUN = 4096  # axes are joined up to this length, which leaves others for threads to share


@dataclass(frozen=True)
class View:
    start: Pointer
    shape: Shape
    strides: Shape
    dtype: DType

    @classmethod
    def of(cls, place: Place, shape: Shape, dtype: DType) -> "View":
        strides = [place.pitch * math.prod(shape[axis + 1 : -1]) for axis in range(len(shape) - 1)]
        return cls(place.start, shape, (*strides, dtype.storage.itemsize)[: len(shape)], dtype)

    @classmethod
    def of_tensor(cls, x: Tensor, places: Places, batch: int) -> "View":
        return cls.of(places[x], (batch, *x.shape[1:]) if x.batched else x.shape, x.dtype)

    def broadcast(self, shape: Shape) -> "View":
        strides = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(strides)) + tuple(strides))

    def take(self, axis: int, first: int, count: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return View(self.start + first * self.strides[axis], tuple(shape), tuple(strides), self.dtype)

    def transpose(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


def elementwise(
    out: View,
    operands: Sequence[View],
    ending: Ending,
    context: Context,
    function: str | None = None,
    residual: View | None = None,
) -> Stage:
    views = [view.broadcast(out.shape) for view in (operands[0], operands[-1], residual or out, out)]
    sizes, strides = _simplest(out.shape, np.array([view.strides for view in views]).T)
    adjacent = strides[-1] == [view.dtype.storage.itemsize for view in views]
    repeats = (strides[-1] == 0) & [True, True, False, False]
    lanes = LANES if sizes[-1] > 3 and (adjacent | repeats).all() else 1
    if lanes == 1 and sizes[-1] < min(sizes[-2], 16):
        sizes[-2:], strides[-2:] = sizes[:-3:-1], strides[:-3:-1].copy()
    *outer, columns, length = sizes

    flags = tuple(bool(flag) and lanes > 1 for flag in repeats[: len(operands)])
    kernel = Elementwise(tuple(x.dtype for x in operands), ending.finish(length, lanes), function, flags, lanes)
    offsets = context.heap.keep(np.indices(outer).reshape(len(outer), -1).T @ strides[:-2], np.int64)
    x, y, added, result = (
        Strided(view.start, *steps) for view, steps in zip(views, strides[-2:].T.tolist(), strict=True)
    )
    arguments = ElementwiseArguments(x, y, added, result, offsets, length, ending.arguments(None))
    tasks = context.tasks_for(math.prod(outer) * columns * (3 + 3 * length / lanes))
    blocks = split(range(math.prod(outer)), tasks)
    return [
        [Call(kernel, arguments, rows, part)] for rows in blocks for part in split(range(columns), tasks // len(blocks))
    ]


def _simplest(shape: Shape, strides: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Three axes or more, with those joined that every view walks as one. `strides` is (axes, views)."""
    sizes: list[int] = []
    kept: list[np.ndarray] = []
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if (
            sizes
            and (stride == kept[0] * sizes[0]).all()
            and (len(sizes) > 1 or sizes[0] < LONGEST_RUN // size or sizes[0] < 64)
        ):
            sizes[0] *= size
        elif size > 1:
            sizes, kept = [size, *sizes], [stride, *kept]
    missing = max(0, 3 - len(sizes))
    return [1] * missing + sizes, np.array([strides[0] * 0] * missing + kept)


class Copier:
    """Moves elements of one tensor's type into another's."""

    def __init__(self, source: Tensor, target: Tensor, context: Context) -> None:
        self.context, self.source = context, source
        self.ending = Ending(Group(replace(target, op=ops.Op(), inputs=(source,))), context.heap)

    def copy(self, x: View, out: View) -> Stage:
        return elementwise(out, [x], self.ending, self.context)

    def pad(self, x: View, out: View, op: ops.Pad) -> Stage:
        """Along each axis the result has up to three parts, and each block that they make is one copy."""
        fill = View(self.context.heap.keep(encode(np.array([op.value]), self.source.type)), (), (), x.dtype)
        axes = []
        for size, (before, after) in zip(x.shape, op.widths, strict=True):
            step, first, last = (-1, before, size - 2) if op.mode == "reflect" else (0, 0, size - 1)
            parts = (0, before, first, step), (before, size, 0, 1), (before + size, after, last, step)
            axes.append([part for part in parts if part[1]])
        stage = []
        for block in product(*axes):
            source, target = x, out
            for axis, (start, count, first, step) in enumerate(block):
                source, target = source.take(axis, first, count, step), target.take(axis, start, count)
            is_border = any(step != 1 for *_, step in block)
            stage += self.copy(fill if is_border and op.mode == "constant" else source, target)
        return stage
