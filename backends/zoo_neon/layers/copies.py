"""Strided views, and the elementwise kernel's calls over them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from zoo.backend import Group
from zoo.graph import DType, Shape, Tensor, encode, ops
from zoo_neon.kernels.contracts import Elementwise, ElementwiseArguments, Pointer, Spacing, Strided
from zoo_neon.kernels.cpu import LANES
from zoo_neon.layers.base import Context, Places, split
from zoo_neon.layers.ending import Ending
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
        axes = zip(self.shape, shape[len(shape) - len(self.shape) :], self.strides, strict=True)
        strides = [stride if size == wanted else 0 for size, wanted, stride in axes]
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
    (*outer, columns, length), strides = _simplest(out.shape, np.array([view.strides for view in views]).T)
    spacings = tuple(map(_spacing, operands, strides[-1]))
    lanes = 4 if length <= 4 or "strided" in spacings else LANES
    kernel = Elementwise(tuple(x.dtype for x in operands), ending.finish(length, lanes), function, spacings, lanes)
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


def _spacing(view: View, stride: int) -> Spacing:
    return "adjacent" if stride == view.dtype.storage.itemsize else "strided" if stride else "repeated"


def _simplest(shape: Shape, strides: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Three axes or more, with those joined that every view walks as one. `strides` is (axes, views)."""
    sizes, kept = [shape[-1]], [strides[-1]]
    if shape[-1] == 1:  # any stride would do, so take those that let the next axis join, if the results are adjacent
        inner = next((stride for size, stride in zip(shape[::-1], strides[::-1], strict=True) if size > 1), kept[0])
        kept = [inner if (inner[2:] == kept[0][2:]).all() else kept[0]]
    for size, stride in zip(shape[-2::-1], strides[-2::-1], strict=True):
        too_long = len(sizes) == 1 and sizes[0] >= max(64, LONGEST_RUN // size)
        if (stride == kept[0] * sizes[0]).all() and not too_long:
            sizes[0] *= size
        elif size > 1:
            sizes, kept = [size, *sizes], [stride, *kept]
    missing = max(0, 3 - len(sizes))
    return [1] * missing + sizes, np.array([strides[0] * 0] * missing + kept)


def side_by_side(stages: Iterable[Stage]) -> Stage:
    """One stage, in which each thread's share covers about the same rows of every part."""
    tasks = [((index + 0.5) / len(stage), task) for stage in stages for index, task in enumerate(stage)]
    return [task for _, task in sorted(tasks, key=lambda pair: pair[0])]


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
        stages = []
        for block in product(*axes):
            source, target = x, out
            for axis, (start, count, first, step) in enumerate(block):
                source, target = source.take(axis, first, count, step), target.take(axis, start, count)
            is_border = any(step != 1 for *_, step in block)
            stages.append(self.copy(fill if is_border and op.mode == "constant" else source, target))
        return side_by_side(stages)
