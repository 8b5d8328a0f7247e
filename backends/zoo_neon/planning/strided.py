"""The elementwise kernel's calls over strided views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from zoo.backend import View, ceil_div, round_up, row_major_strides, same_numbers
from zoo.graph import DType, Shape, Tensor, ops
from zoo_neon.contracts.elementwise import FEW_LANES, Elementwise, ElementwiseArguments, Operand, Spacing
from zoo_neon.contracts.transpose import Matrices, Transpose, TransposeArguments
from zoo_neon.cpu import LANES
from zoo_neon.planning.addresses import Address, Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.tasks import Call, Stage, side_by_side, split

LONGEST_RUN = 4096  # axes are joined up to this length, which leaves others for threads to share
SHORTEST_RUN = 64  # and always up to this
STRIDED_BLOCK = 64  # of a transpose's run, whose cache lines the next column reads again
MOST_PADDING = 1.2  # of a run, as a multiple of what single vectors would cover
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


_ONCE = _Loop(1, (0, 0, 0, 0))


def elementwise(
    out: TypedView,
    operands: Sequence[TypedView],
    epilogue: EpiloguePlan,
    context: Context,
    function: str | None = None,
    residual: TypedView | None = None,
    shared: bool = True,
) -> Stage:
    """One task, unless it is `shared` among threads."""
    given = operands[0], operands[-1], residual or out, out
    views = [view if view.shape == out.shape else view.broadcast(out.shape) for view in given]
    *outer, columns, run = _loops(views, joins_run=not epilogue.needs_channels)
    spacings = tuple(map(_spacing, operands, run.strides))
    lanes = FEW_LANES if "strided" in spacings else lanes_for(run.size)
    dtypes = tuple(view.dtype for view in operands)
    if context.any_size:
        kernel = any_size_kernels(dtypes, epilogue, function, context)[lanes if lanes == FEW_LANES else LANES]
    else:
        vectors = vectors_for(run.size) if lanes == LANES and "strided" not in spacings else 1
        spec = epilogue.spec(run.size, vectors * lanes)
        kernel = context.space.kernel(Elementwise(dtypes, spec, function, spacings, lanes, vectors))

    x, y, added, result = map(Operand, [view.start for view in views], columns.strides, run.strides)
    offsets = context.space.constant(_offsets(outer))
    block = STRIDED_BLOCK if "strided" in spacings else run.size
    arguments = ElementwiseArguments(x, y, added, result, offsets, run.size, block, epilogue.arguments())
    rows = math.prod(loop.size for loop in outer)
    cycles = rows * columns.size * (CYCLES_PER_RUN + CYCLES_PER_VECTOR * run.size / lanes)
    return _shared_out(kernel, arguments, rows, columns.size, context.tasks_for(cycles) if shared else 1)


def _shared_out(kernel: Address, arguments: tuple[Any, ...], rows: int, columns: int, tasks: int) -> Stage:
    row_parts = split(range(rows), tasks)
    column_parts = split(range(columns), tasks // len(row_parts))
    return [[Call(kernel, arguments, some, part)] for some in row_parts for part in column_parts]


def _transposition(x: TypedView, out: TypedView, context: Context) -> Stage | None:
    """The copy as transposes of matrices, if `x` has its neighbours along another axis than `out` has."""
    itemsize = x.dtype.storage.itemsize
    *loops, down = _loops((x, x, out, out))
    across = next((loop for loop in loops if loop.strides[0] == itemsize), None)
    if across is None or down.strides[0] in (0, itemsize):
        return None
    loops.remove(across)
    *outer, columns = loops or [_ONCE]
    kernel, offsets = context.space.kernel(Transpose(itemsize)), context.space.constant(_offsets(outer))
    rows, tasks = math.prod(loop.size for loop in outer), context.tasks_for(math.prod(out.shape) / FEW_LANES)
    # If there are too few matrices to go round, each is cut along its longer side.
    cuts, tall = ceil_div(tasks, rows * columns.size), down.size > across.size
    cut = down if tall else across
    stage = []
    for part in split(range(cut.size), cuts, LANES):
        arguments = TransposeArguments(
            Matrices(x.start + part.start * cut.strides[0], columns.strides[0], down.strides[0]),
            Matrices(out.start + part.start * cut.strides[3], columns.strides[3], across.strides[3]),
            offsets,
            *((len(part), across.size) if tall else (down.size, len(part))),
        )
        stage += _shared_out(kernel, arguments, rows, columns.size, ceil_div(tasks, cuts))
    return stage


def any_size_kernels(
    dtypes: tuple[DType, ...], epilogue: EpiloguePlan, function: str | None, context: Context
) -> dict[int, Address]:
    """By their lanes. Between them they suit any views, so both are loaded whichever these views need."""
    if function is None:  # a copy may be a transpose at another size
        context.space.kernel(Transpose(dtypes[0].storage.itemsize))
    spacings: tuple[Spacing, ...] = tuple("any" for _ in dtypes)
    spec = epilogue.spec(None, LANES)
    return {n: context.space.kernel(Elementwise(dtypes, spec, function, spacings, n)) for n in (FEW_LANES, LANES)}


def lanes_for(length: int) -> int:
    """The narrowest vector that holds a run, or else the widest."""
    return next((lanes for lanes in (FEW_LANES, 2 * FEW_LANES) if length <= lanes <= LANES), LANES)


def vectors_for(length: int) -> int:
    """How many to take at a time along a run: the most that waste little at its end."""
    most = round_up(length, LANES) * MOST_PADDING
    return next(vectors for vectors in (4, 3, 2, 1) if round_up(length, vectors * LANES) <= most)


def _spacing(view: TypedView, stride: int) -> Spacing:
    if stride == view.dtype.storage.itemsize:
        return "adjacent"
    return "strided" if stride else "repeated"


def _loops(views: Sequence[TypedView], joins_run: bool = True) -> list[_Loop]:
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
        too_long = len(loops) == 1 and (not joins_run or size >= max(SHORTEST_RUN, LONGEST_RUN // axis.size))
        if not too_long and axis.strides == tuple(stride * size for stride in strides):
            loops[-1] = _Loop(size * axis.size, strides)
        else:
            loops.append(axis)
    if len(loops) == 1:
        loops.append(_ONCE)
    return loops[::-1]


def _offsets(loops: Sequence[_Loop]) -> bytes:
    """The table of each view's offset at each turn of these loops."""
    if not loops:
        return bytes(4 * 8)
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
        self.keeps_bits = same_numbers(source, target)

    def copy(self, x: TypedView, out: TypedView) -> Stage:
        """No tasks, if placement has put `x` there already."""
        if x.start == out.start and x.shape == out.shape:
            axes = zip(x.shape, x.strides, out.strides, strict=True)
            if all(size == 1 or mine == theirs for size, mine, theirs in axes):
                return []
        transposes = _transposition(x, out, self.context) if self.keeps_bits and x.shape == out.shape else None
        return transposes or elementwise(out, [x], self.epilogue, self.context)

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
