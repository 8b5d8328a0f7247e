"""Operators that only move values."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from zoo import limits
from zoo.formats.onnx.operators.table import converts
from zoo.formats.onnx.value import Value, concat
from zoo.graph import ops
from zoo.graph.ops import require


@converts("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


@converts("Size")
def size_of(x: Value) -> np.ndarray:
    return np.array(math.prod(x.shape), np.int64)


@converts("Reshape")
def reshape(x: Value, shape: np.ndarray, *, allowzero: int = 0) -> Value:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())])


@converts("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(x: Value, axes: Any = None) -> Value:
    return x.reshape(np.broadcast_to(False, x.shape).squeeze(None if axes is None else tuple(np.ravel(axes))).shape)


@converts("Unsqueeze")
def unsqueeze(x: Value, axes: Any) -> Value:
    return x.reshape(np.expand_dims(np.broadcast_to(False, x.shape), tuple(np.ravel(axes))).shape)


@converts("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return x.transpose(perm or range(x.ndim)[::-1])


@converts("Concat")
def concatenate(*operands: Value | np.ndarray, axis: int) -> Value:
    return concat(operands, next(x for x in operands if isinstance(x, Value)).axis(axis))


@converts("Split")
def split(x: Value, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[Value]:
    axis = x.axis(axis)
    whole = range(x.shape[axis])
    sizes = [-(-len(whole) // outputs)] * outputs if split is None else split
    require(split is None or sum(split) == len(whole), f"parts of {split} do not add up to {len(whole)}")
    return [x.slice(axis, whole[start:stop]) for start, stop in pairwise([0, *np.cumsum(sizes)])]


@converts("Slice")
def strided_slice(x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    for axis, start, end, step in zip(map(x.axis, axes), starts, ends, steps, strict=True):
        # Unlike Python, ONNX moves a start that lies before the first element onto it when stepping back, too.
        x = x.slice(axis, range(x.shape[axis])[max(int(start), -x.shape[axis]) : int(end) : int(step)])
    return x


@converts("Gather")
def gather(x: Value, indices: np.ndarray, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    limits.enforce("The list of indices", indices.size, limits.NODES, "entries")
    runs: list[range] = []
    for index in map(range(x.shape[axis]).__getitem__, indices.ravel().tolist()):
        last = runs[-1] if runs else range(index, index + 1)
        step = index - last[-1]
        if step and (len(last) == 1 or step == last.step):
            runs[-1] = range(last.start, index + step, step)
        else:
            runs.append(range(index, index + 1))
    gathered = concat([x.slice(axis, run) for run in runs], axis)
    return gathered.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@converts("Expand")
def expand(x: Value, shape: np.ndarray) -> Value:
    result = np.broadcast_shapes(x.shape, tuple(shape.tolist()))
    if math.prod(result) == math.prod(x.shape):
        return x.reshape(result)
    limits.enforce("Its result", 4 * math.prod(result), limits.TENSOR_BYTES, "bytes")
    old = (1,) * (len(result) - x.ndim) + x.shape
    return replace(x * np.broadcast_to(np.float32(1), np.floor_divide(result, old)), expanded_from=x)


@converts("Tile")
def tile(x: Value, repeats: np.ndarray) -> Value:
    for axis, count in zip(range(x.ndim), repeats.tolist(), strict=True):
        limits.enforce("The tiling", count, limits.NODES, "repeats")
        x = concat([x] * count, axis)
    return x


@converts("Pad")
def pad(x: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: ops.PadMode = "constant") -> Value:
    axes = range(x.ndim) if axes is None else axes
    widths = {}
    for axis, (before, after) in zip(map(x.axis, axes), np.reshape(pads, (2, -1)).T.tolist(), strict=True):
        x = x.slice(axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))  # negative padding crops
        if max(before, after) > 0:
            widths[axis] = max(before, 0), max(after, 0)
    fill = 0.0 if value is None else float(np.array(value).item())

    def make(places: list[int]) -> ops.Op:
        by_place = dict(zip(places, widths.values(), strict=True))
        rank = len(x.view(x.order, widths).shape)
        return ops.Pad(tuple(by_place.get(place, (0, 0)) for place in range(rank)), mode, fill)

    return x.along(list(widths), make) if widths else x


@converts("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, _, height, width = x.shape
    if mode == "DCR":
        blocks = x.reshape((batch, blocksize, blocksize, -1, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((batch, -1, blocksize, blocksize, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((batch, -1, height * blocksize, width * blocksize))


@converts("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape((batch, channels, rows, blocksize, columns, blocksize))
    moves = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(moves).reshape((batch, -1, rows, columns))
