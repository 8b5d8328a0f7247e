"""Sees through reshapes, transposes and slices, by treating their result as a strided view of an earlier tensor."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from zoo.compiler.patterns.scalars import as_line
from zoo.graph import Shape, Tensor, TensorType, ops

_LONGEST_CHAIN = 10


class Run(NamedTuple):
    """`size` elements that lie `stride` apart."""

    size: int
    stride: int


@dataclass(frozen=True)
class View:
    """`factor` times some elements of `base`. Nested loops over `runs` visit them in the order of `shape`."""

    base: Tensor
    shape: Shape
    runs: tuple[Run, ...]
    offset: int = 0
    factor: float = 1.0

    @staticmethod
    def whole(x: Tensor) -> "View":
        return View(x, x.shape, _merged([Run(x.type.size, 1)]))

    @property
    def is_whole(self) -> bool:
        """Whether it is `base`, but for its shape."""
        return self.runs == View.whole(self.base).runs

    def runs_by_axis(self) -> list[list[Run]] | None:
        """None if an axis ends in the middle of a run."""
        left, axes = list(self.runs), []
        for size in self.shape:
            own = []
            while size > 1:
                run = left.pop(0)
                if size % run.size == 0:
                    own.append(run)
                elif run.size % size == 0:
                    own.append(Run(size, run.stride * (run.size // size)))
                    left.insert(0, Run(run.size // size, run.stride))
                else:
                    return None
                size //= own[-1].size
            axes.append(own)
        return axes

    def then(self, op: ops.Op) -> "View | None":
        """The view after a reshape, a transpose or a slice, if it still is one."""
        shape = op.shape(self.shape)
        if isinstance(op, ops.Reshape):
            return replace(self, shape=shape)
        if (axes := self.runs_by_axis()) is None:
            return None
        offset = self.offset
        if isinstance(op, ops.Transpose):
            axes = [axes[axis] for axis in op.order]
        elif isinstance(op, ops.Slice) and len(axes[op.axis]) == 1 and op.indices.step > 0:
            stride = axes[op.axis][0].stride
            axes[op.axis] = [Run(len(op.indices), stride * op.indices.step)]
            offset += stride * op.indices.start
        else:
            return None
        return replace(self, shape=shape, runs=_merged(run for own in axes for run in own), offset=offset)

    def tensor(self, like: Tensor) -> Tensor | None:
        """The view without its factor, in as few nodes as it takes. They have the name and hints of `like`."""
        runs = sorted(self.runs, key=lambda run: -run.stride)
        if not runs or runs[-1].stride > 1:
            runs.append(Run(1, 1))
        # Give `base` an axis for each run, and slice those that the run does not fill.
        spans = [self.base.type.size, *(run.stride for run in runs[:-1])]
        sizes = [span // run.stride for span, run in zip(spans, runs, strict=True)]
        if math.prod(sizes) != self.base.type.size:
            return None
        x = reshaped(self.base, (1, *sizes), like)
        for axis, (run, size) in enumerate(zip(runs, sizes, strict=True), 1):
            start = self.offset // run.stride % size
            if start + run.size > size:
                return None
            if run.size < size:
                x = node_like(like, ops.Slice(axis, range(start, start + run.size)), x)
        order = [runs.index(run) + 1 for run in self.runs]
        if order != sorted(order):
            x = node_like(like, ops.Transpose((0, *order, *range(len(order) + 1, len(x.shape)))), x)
        return reshaped(x, self.shape, like)


def view_of(x: Tensor, *, scaled: bool = False) -> View:
    """`x` as a view of the earliest tensor that it is one of. If `scaled`, it looks through factors too."""
    chain: list[tuple[Tensor, float | None]] = []
    while len(chain) < _LONGEST_CHAIN:
        if isinstance(x.op, ops.Reshape | ops.Transpose | ops.Slice):
            chain.append((x, None))
            x = x.inputs[0]
        elif scaled and (line := as_line(x)) and not line.offset:
            chain.append((x, line.slope))
            x = line.x
        else:
            break
    view = View.whole(x)
    for node, factor in reversed(chain):
        view = (
            (view.then(node.op) or View.whole(node)) if factor is None else replace(view, factor=view.factor * factor)
        )
    return view


def moves_that_cancel(node: Tensor) -> Tensor | None:
    """Reshapes and transposes that put every value back where it was."""
    if not isinstance(node.op, ops.Reshape | ops.Transpose):
        return None
    source, transposes = node, 0
    for _ in range(_LONGEST_CHAIN):
        if not isinstance(source.op, ops.Reshape | ops.Transpose):
            break
        transposes += isinstance(source.op, ops.Transpose)
        source = source.inputs[0]
    if source is node.inputs[0] or not source.inputs or (not transposes and source.shape != node.shape):
        return None
    view = view_of(node)
    return reshaped(source, node.shape, node) if view.base is source and view.is_whole else None


def without_reshapes(x: Tensor) -> Tensor:
    while isinstance(x.op, ops.Reshape):
        x = x.inputs[0]
    return x


def reshaped(x: Tensor, shape: Sequence[int], like: Tensor) -> Tensor:
    return x if x.shape == tuple(shape) else node_like(like, ops.Reshape(tuple(shape[1:])), x)


def node_like(like: Tensor, op: ops.Op, *inputs: Tensor) -> Tensor:
    """A new f32 node, with the name and hints of the one that it helps to replace."""
    return Tensor(op, inputs, TensorType(op.shape(*(x.shape for x in inputs))), like.name, like.hints)


def _merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    """Neighbours that continue each other become one."""
    merged: list[Run] = []
    for run in runs:
        if merged and merged[-1].stride == run.size * run.stride:
            merged[-1] = Run(merged[-1].size * run.size, run.stride)
        elif run.size > 1:
            merged.append(run)
    return tuple(merged)
