"""Operators that only move values."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from zoo import limits
from zoo.formats.onnx.batches import MixesItems
from zoo.formats.onnx.constants import Constant, filled
from zoo.formats.onnx.hosting import HostValue
from zoo.formats.onnx.kernels import slice_ranges
from zoo.formats.onnx.operators.table import converts, support
from zoo.formats.onnx.value import Operand, Value, concat
from zoo.graph import ops
from zoo.graph.ops import require

TO_THE_END = 2**31 - 1  # exporters give at least this for a slice with no end


@converts("Reshape", selects=True, folds=True)
def reshape(x: Operand, shape: np.ndarray, *, allowzero: int = 0) -> Operand:
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape.tolist())]
    return x.reshape(sizes)


@converts("Flatten", selects=True, folds=True)
def flatten(x: Operand, *, axis: int = 1) -> Operand:
    require(-x.ndim <= axis <= x.ndim, f"the shape {x.shape} has no axis {axis}")
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze", selects=True, folds=True)
def squeeze(x: Operand, axes: Any = None) -> Operand:
    chosen = None if axes is None or not np.size(axes) else tuple(np.ravel(axes))
    return x.reshape(_hollow(x).squeeze(chosen).shape)


@converts("Unsqueeze", selects=True, folds=True)
def unsqueeze(x: Operand, axes: Any) -> Operand:
    return x.reshape(np.expand_dims(_hollow(x), tuple(np.ravel(axes))).shape)


def _hollow(x: Operand) -> np.ndarray:
    """An array of this shape that takes no memory, for NumPy's shape rules."""
    return np.broadcast_to(False, x.shape)


@converts("Transpose", selects=True, folds=True)
def transpose(x: Operand, *, perm: list[int] | None = None) -> Operand:
    return x.transpose(perm or range(x.ndim)[::-1])


@converts("Concat", selects=True)
def concatenate(*operands: Value | Constant | HostValue, axis: int) -> Value:
    support(all(not isinstance(x, HostValue) or x.type.is_static for x in operands), "a shape is unknown")
    parts: list[Any] = [x for x in operands if 0 not in x.shape]
    values = [x for x in parts if isinstance(x, Value)]
    support(values and not any(isinstance(x, HostValue) for x in parts), "only floats are computed")
    return concat(parts, values[0].axis(axis))


@converts("Split", selects=True)
def split(x: Value, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[Value]:
    axis = x.axis(axis)
    whole = range(x.shape[axis])
    if split is None:
        sizes = [math.ceil(len(whole) / outputs)] * outputs  # the last part may be smaller
    else:
        sizes = list(split)
        require(sum(sizes) == len(whole) and min(sizes) >= 0, f"parts of {split} do not add up to {len(whole)}")
    return [_slice(x, axis, whole[start:stop]) for start, stop in pairwise([0, *np.cumsum(sizes)])]


@converts("Slice", selects=True)
def strided_slice(x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    for (axis, indices), start, end in zip(slice_ranges(x.shape, starts, ends, axes, steps), starts, ends, strict=True):
        if x.batch and x.batch.axis == axis and (start != 0 or x.shape[axis] < end < TO_THE_END):
            raise MixesItems  # it may keep all of this batch, but would cut a larger one
        x = _slice(x, axis, indices)
    return x


def _slice(x: Value, axis: int, indices: range) -> Value:
    support(indices, "its result is empty")
    return x.slice(axis, indices)


@converts("Gather", selects=True)
def gather(x: Value, indices: np.ndarray, *, axis: int = 0) -> Value:
    """As slices, one for each run of evenly spaced indices."""
    axis = x.axis(axis)
    x.touch([axis])
    side = x.shape[axis]
    require(((-side <= indices) & (indices < side)).all(), f"an index is outside axis {axis} of {x.shape}")
    support(0 < indices.size <= limits.NODES, "it has too many indices, or none")
    first, *others = (indices.ravel() % side).tolist()
    runs = [range(first, first + 1)]
    for index in others:
        last = runs[-1]
        step = index - last[-1]
        if step and (len(last) == 1 or step == last.step):
            runs[-1] = range(last.start, index + step, step)
        else:
            runs.append(range(index, index + 1))
    gathered = concat([x.slice(axis, run) for run in runs], axis)
    return gathered.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@converts("Expand", selects=True, folds=True)
def expand(x: Operand, shape: np.ndarray) -> Operand:
    result = np.broadcast_shapes(x.shape, tuple(shape.tolist()))
    support(0 not in result, "its result is empty")
    limits.enforce("Its result", 4 * math.prod(result), limits.TENSOR_BYTES, "bytes")
    return x.broadcast_to(result)


@converts("ConstantOfShape", folds=True)
def constant_of_shape(shape: np.ndarray, *, value: Any = None) -> Constant:
    return (value or filled((), 0)).reshape(()).broadcast_to(tuple(shape.tolist()))


@converts("Tile", selects=True)
def tile(x: Value, repeats: np.ndarray) -> Value:
    for axis, count in zip(range(x.ndim), repeats.tolist(), strict=True):
        support(0 < count <= limits.NODES, "it has too many repeats, or none")
        x = concat([x] * count, axis)
    return x


@converts("Pad")
def pad(x: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: Any = "constant") -> Value:
    support(mode != "wrap", "it wraps")
    axes = range(x.ndim) if axes is None else axes
    widths = {}
    for axis, (before, after) in zip(map(x.axis, axes), np.reshape(pads, (2, -1)).T.tolist(), strict=True):
        x = _slice(x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))  # negative padding crops
        support(mode != "reflect" or max(before, after) < x.shape[axis], "it reflects more than once")
        if max(before, after) > 0:
            widths[axis] = max(before, 0), max(after, 0)
    fill = 0.0 if value is None else float(np.array(value).item())

    def make(places: list[int]) -> ops.Op:
        by_place = dict(zip(places, widths.values(), strict=True))
        rank = len(x.view(x.order, widths).shape)
        return ops.Pad(tuple(by_place.get(place, (0, 0)) for place in range(rank)), mode, fill)

    return x.along(list(widths), make) if widths else x


@converts("DepthToSpace", selects=True)
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(mode in ("DCR", "CRD"), f"its mode is {mode!r}")
    batch, _, height, width = x.shape
    if mode == "DCR":
        blocks = x.reshape((batch, blocksize, blocksize, -1, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((batch, -1, blocksize, blocksize, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((batch, -1, height * blocksize, width * blocksize))


@converts("SpaceToDepth", selects=True)
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(mode in ("DCR", "CRD"), f"its mode is {mode!r}")
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape((batch, channels, rows, blocksize, columns, blocksize))
    moves = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(moves).reshape((batch, -1, rows, columns))
