"""Operators that make, pick and arrange values."""

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Literal

import numpy as np
from tflite import MirrorPadMode

import zoo
from zoo.graph import Shape
from zoo_tflite.host.kernel import Kernel, require_room
from zoo_tflite.layer import axis_of, fused_bounds
from zoo_tflite.model import Options

Index = tuple[slice | int | EllipsisType | None, ...]


def reshape(options: Options, x: np.ndarray, shape: np.ndarray | None = None) -> np.ndarray:
    if shape is not None and shape.ndim == 1:
        return x.reshape(shape.tolist())
    sizes = options["NewShape"] or []
    return x.reshape([] if sizes == [0] else sizes)  # early converters spelt a scalar's shape so


def squeeze(options: Options, x: np.ndarray) -> np.ndarray:
    return x.squeeze(tuple(options["SqueezeDims"]) if options["SqueezeDims"] else None)


def expand_dims(options: Options, x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return np.expand_dims(x, axis.item())


def strided_index(options: Options, starts: Sequence[int], stops: Sequence[int], steps: Sequence[int]) -> Index:
    """NumPy's spelling of a STRIDED_SLICE."""
    index: list[slice | int | EllipsisType | None] = []
    for position, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << position
        first = None if options["BeginMask"] & bit else start
        if options["EllipsisMask"] & bit:
            index.append(...)
        elif options["NewAxisMask"] & bit:
            index.append(None)
        elif options["ShrinkAxisMask"] & bit:
            index.append(first or 0)
        elif options["EndMask"] & bit:
            index.append(slice(first, None, step))
        else:
            index.append(slice(first, start + stop if options["Offset"] else stop, step))
    return tuple(index)


def slice_index(shape: Shape, starts: Sequence[int], sizes: Sequence[int]) -> Index:
    spans = []
    for length, start, size in zip(shape, starts, sizes, strict=True):
        stop = length if size == -1 else start + size
        if not 0 <= start <= stop <= length:
            raise zoo.Error(f"it takes {start} to {stop} from an axis of {length}")
        spans.append(slice(start, stop))
    return tuple(spans)


def split_sizes(sizes: Sequence[int], total: int) -> list[int]:
    """One size may be -1, for all that the others leave."""
    found = [total - sum(sizes) - 1 if size == -1 else size for size in sizes]
    if sum(found) != total or min(found) < 0:
        raise zoo.Error(f"it cannot cut an axis of {total} into {list(sizes)}")
    return found


def mirror_mode(options: Options) -> Literal["reflect", "symmetric"]:
    if options["Mode"] not in (MirrorPadMode.REFLECT, MirrorPadMode.SYMMETRIC):
        raise zoo.Error(f"its mode, number {options['Mode']}, is not supported")
    return "reflect" if options["Mode"] == MirrorPadMode.REFLECT else "symmetric"


def _strided_slice(options: Options, x: np.ndarray, *bounds: np.ndarray) -> np.ndarray:
    return x[strided_index(options, *(part.tolist() for part in bounds))]


def _split_by_sizes(options: Options, x: np.ndarray, sizes: np.ndarray, axis: np.ndarray) -> list[np.ndarray]:
    return np.split(x, np.cumsum(split_sizes(sizes.tolist(), x.shape[axis.item()]))[:-1], axis.item())


def _concatenate(options: Options, *parts: np.ndarray) -> np.ndarray:
    whole = np.concatenate(parts, options["Axis"])
    return np.clip(whole, *fused_bounds(options)) if options["FusedActivationFunction"] else whole


def _pad(options: Options, x: np.ndarray, widths: np.ndarray, value: np.ndarray | None = None) -> np.ndarray:
    require_room(x.shape + widths.sum(1))
    return np.pad(x, widths, constant_values=0 if value is None else value.item())


def _mirror_pad(options: Options, x: np.ndarray, widths: np.ndarray) -> np.ndarray:
    require_room(x.shape + widths.sum(1))
    return np.pad(x, widths, mirror_mode(options))


def _gather(options: Options, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    axis, shared = axis_of(options["Axis"], x.shape), options["BatchDims"]
    shared += indices.ndim if shared < 0 else 0
    shape = (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :])
    require_room(shape)
    result = np.empty(shape, x.dtype)
    for item in np.ndindex(x.shape[:shared]):
        result[item] = np.take(x[item], indices[item], axis - shared)
    return result


def _gather_nd(options: Options, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    require_room(indices.shape[:-1] + x.shape[indices.shape[-1] :])
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _scatter_nd(options: Options, indices: np.ndarray, updates: np.ndarray, shape: np.ndarray) -> np.ndarray:
    require_room(shape)
    result = np.zeros(shape, updates.dtype)
    np.add.at(result, tuple(np.moveaxis(indices, -1, 0)), updates)
    return result


def _broadcast(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    require_room(shape)
    return np.broadcast_to(x, shape.tolist())


def _tile(options: Options, x: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    require_room([x.size, *repeats])
    return np.tile(x, repeats)


def _range(options: Options, start: np.ndarray, stop: np.ndarray, step: np.ndarray) -> np.ndarray:
    count = math.ceil((stop.item() - start.item()) / step.item())
    require_room([count])
    return start.item() + step.item() * np.arange(count)


def _one_hot(options: Options, indices: np.ndarray, depth: np.ndarray, on: np.ndarray, off: np.ndarray) -> np.ndarray:
    require_room([indices.size, depth.item()])
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth.item()), on, off), -1, options["Axis"])


KERNELS = {
    "BROADCAST_ARGS": Kernel(lambda _, x, y: np.array(np.broadcast_shapes(x.tolist(), y.tolist()))),
    "BROADCAST_TO": Kernel(lambda _, x, shape: _broadcast(x, shape), sized_by=(1,)),
    "CONCATENATION": Kernel(_concatenate),
    "EXPAND_DIMS": Kernel(expand_dims, sized_by=(1,)),
    "FILL": Kernel(lambda _, shape, x: _broadcast(x, shape), sized_by=(0,)),
    "GATHER": Kernel(_gather),
    "GATHER_ND": Kernel(_gather_nd),
    "MIRROR_PAD": Kernel(_mirror_pad, sized_by=(1,)),
    "ONE_HOT": Kernel(_one_hot, sized_by=(1,)),
    "PACK": Kernel(lambda options, *parts: np.stack(parts, options["Axis"])),
    "PAD": Kernel(_pad, sized_by=(1,)),
    "PADV2": Kernel(_pad, sized_by=(1,)),
    "RANGE": Kernel(_range, sized_by=(0, 1, 2)),
    "RANK": Kernel(lambda _, x: x.ndim),
    "RESHAPE": Kernel(reshape, sized_by=(1,)),
    "REVERSE_V2": Kernel(lambda _, x, axes: np.flip(x, axes.tolist())),
    "SCATTER_ND": Kernel(_scatter_nd, sized_by=(2,)),
    "SHAPE": Kernel(lambda _, x: np.array(x.shape)),
    "SLICE": Kernel(lambda _, x, starts, sizes: x[slice_index(x.shape, starts, sizes)], sized_by=(1, 2)),
    "SPLIT": Kernel(lambda options, axis, x: np.split(x, options["NumSplits"], axis.item()), sized_by=(0,)),
    "SPLIT_V": Kernel(_split_by_sizes, sized_by=(1, 2)),
    "SQUEEZE": Kernel(squeeze),
    "STRIDED_SLICE": Kernel(_strided_slice, sized_by=(1, 2, 3)),
    "TILE": Kernel(_tile, sized_by=(1,)),
    "TRANSPOSE": Kernel(lambda _, x, order: x.transpose(order), sized_by=(1,)),
    "UNPACK": Kernel(lambda options, x: list(np.moveaxis(x, options["Axis"], 0))),
    "WHERE": Kernel(lambda _, x: np.argwhere(x), sized_by=(0,)),
}
