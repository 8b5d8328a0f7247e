"""The elementwise kernel's calls over strided views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from zoo.backend import View, row_major_strides
from zoo.graph import DType, Shape, Tensor, ops
from zoo_neon.contracts.elementwise import Elementwise, ElementwiseArguments, Operand, Spacing
from zoo_neon.cpu import LANES
from zoo_neon.planning.addresses import Address, Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.tasks import Call, Stage, side_by_side, split

LONGEST_RUN = 4096  # axes are joined up to this length, which leaves others for threads to share
SHORTEST_RUN = 64  # and always up to this
FEW_LANES = 4  # for short runs, and for values that are loaded one by one
STRIDED_BLOCK = 64  # of a transpose's run, whose cache lines the next column reads again
CYCLES_PER_RUN = CYCLES_PER_VECTOR = 3


@dataclass(frozen=True)
class TypedView(View):
    """In bytes."""

    dtype: DType

    @classmethod
    def of(cls, place: Place, shape: Shape, dtype: DType) -> "TypedView":
        return cls(place.start, shape, row_major_strides(shape, dtype.storage.itemsize, place.pitch), dtype)


class _Loop(NamedTuple):
    size: int
    strides: tuple[int, ...]  # of x, y, the residual and the output


def elementwise(
    out: TypedView,
    operands: Sequence[TypedView],
    epilogue: EpiloguePlan,
    context: Context,
    function: str | None = None,
    residual: TypedView | None = None,
) -> Stage:
    views = operands[0], operands[-1], residual or out, out
    *outer, columns, run = _loops([view if view.shape == out.shape else view.broadcast(out.shape) for view in views])
    spacings = tuple(map(_spacing, operands, run.strides))
    lanes = FEW_LANES if run.size <= FEW_LANES or "strided" in spacings else LANES
    dtypes = tuple(view.dtype for view in operands)
    if context.any_size:
        kernel = any_size_kernels(dtypes, epilogue, function, context)[lanes]
    else:
        kernel = context.space.kernel(Elementwise(dtypes, epilogue.spec(run.size, lanes), function, spacings, lanes))

    x, y, added, result = map(Operand, [view.start for view in views], columns.strides, run.strides)
    offsets = context.space.constant(_offsets(outer))
    block = STRIDED_BLOCK if "strided" in spacings else run.size
    arguments = ElementwiseArguments(x, y, added, result, offsets, run.size, block, epilogue.arguments())
    rows = math.prod(loop.size for loop in outer)
    tasks = context.tasks_for(rows * columns.size * (CYCLES_PER_RUN + CYCLES_PER_VECTOR * run.size / lanes))
    row_parts = split(range(rows), tasks)
    column_parts = split(range(columns.size), tasks // len(row_parts))
    return [[Call(kernel, arguments, some, part)] for some in row_parts for part in column_parts]


def any_size_kernels(
    dtypes: tuple[DType, ...], epilogue: EpiloguePlan, function: str | None, context: Context
) -> dict[int, Address]:
    """By their lanes. Between them they suit any views, so both are loaded whichever these views need."""
    spacings: tuple[Spacing, ...] = tuple("any" for _ in dtypes)
    spec = epilogue.spec(None, LANES)
    return {n: context.space.kernel(Elementwise(dtypes, spec, function, spacings, n)) for n in (FEW_LANES, LANES)}


def lanes_for(length: int) -> int:
    """The narrowest vector that holds a run, or else the widest."""
    return next((lanes for lanes in (FEW_LANES, 2 * FEW_LANES) if length <= lanes <= LANES), LANES)


def _spacing(view: TypedView, stride: int) -> Spacing:
    if stride == view.dtype.storage.itemsize:
        return "adjacent"
    return "strided" if stride else "repeated"


def _loops(views: Sequence[TypedView]) -> list[_Loop]:
    """Two or more, outermost first, with axes joined that every view walks as one. The output's last is adjacent."""
    *axes, run = map(_Loop, views[-1].shape, zip(*[view.strides for view in views], strict=True))
    axes = [axis for axis in axes if axis.size > 1]
    if run.size == 1:
        run = _Loop(1, tuple(view.dtype.storage.itemsize for view in views))
        if axes and axes[-1].strides[2:] == run.strides[2:]:
            run = axes.pop()
    loops = [run]
    for axis in reversed(axes):
        size, strides = loops[-1]
        too_long = len(loops) == 1 and size >= max(SHORTEST_RUN, LONGEST_RUN // axis.size)
        if not too_long and axis.strides == tuple(stride * size for stride in strides):
            loops[-1] = _Loop(size * axis.size, strides)
        else:
            loops.append(axis)
    if len(loops) == 1:
        loops.append(_Loop(1, (0, 0, 0, 0)))
    return loops[::-1]


def _offsets(loops: Sequence[_Loop]) -> bytes:
    """The table of each view's offset at each turn of these loops."""
    offsets = np.zeros((1, 4), np.int64)
    for size, strides in loops:
        offsets = (offsets[:, None] + np.outer(np.arange(size), strides)).reshape(-1, 4)
    return offsets.tobytes()


class _Part(NamedTuple):
    """Of one axis of a padded tensor."""

    start: int
    length: int
    source: int  # where in the input it starts
    step: int  # through the input: 1 except in the borders


class Copier:
    """Moves elements of one tensor's type into another's."""

    def __init__(self, source: Tensor, target: Tensor, context: Context) -> None:
        self.context, self.source = context, source
        self.epilogue = EpiloguePlan.of_copy(source, target, context)

    def copy(self, x: TypedView, out: TypedView) -> Stage:
        return elementwise(out, [x], self.epilogue, self.context)

    def pad(self, x: TypedView, out: TypedView, op: ops.Pad) -> Stage:
        """Along each axis the result has up to three parts, and each block that they make is one copy."""
        fill = TypedView(self.context.filled(self.source, op.value, x.dtype.storage.itemsize), (), (), x.dtype)
        axes = []
        for size, (before, after) in zip(x.shape, op.widths, strict=True):
            step, first, last = (-1, before, size - 2) if op.mode == "reflect" else (0, 0, size - 1)
            parts = _Part(0, before, first, step), _Part(before, size, 0, 1), _Part(before + size, after, last, step)
            axes.append([part for part in parts if part.length])
        stages = []
        for block in product(*axes):
            source, target = x, out
            for axis, part in enumerate(block):
                source = source.take(axis, part.source, part.length, part.step)
                target = target.take(axis, part.start, part.length)
            is_border = any(part.step != 1 for part in block)
            stages.append(self.copy(fill if is_border and op.mode == "constant" else source, target))
        return side_by_side(stages)
