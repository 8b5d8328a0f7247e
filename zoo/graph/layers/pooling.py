"""Layers that change a map's height and width without weights.

A pool without a `size` covers the whole map, and its stride is its size unless given. `ceil` rounds the output's size
up. `count_padding` says whether padding counts toward the number that a sum is divided by.
"""

import numpy as np

from zoo.graph import ops
from zoo.graph.layers.windows import Border, Sides, overhang, pair, place, require_map
from zoo.graph.ops import require
from zoo.graph.tensor import Tensor, apply


def max_pool(
    x: Tensor,
    size: Sides | None = None,
    name: str | None = None,
    *,
    stride: Sides | None = None,
    padding: Border = 0,
    ceil: bool = False,
) -> Tensor:
    return _pool("max", x, size, name, stride, padding, ceil, True)


def average_pool(
    x: Tensor,
    size: Sides | None = None,
    name: str | None = None,
    *,
    stride: Sides | None = None,
    padding: Border = 0,
    ceil: bool = False,
    count_padding: bool = True,
) -> Tensor:
    return _pool("average", x, size, name, stride, padding, ceil, count_padding)


def l2_pool(
    x: Tensor,
    size: Sides | None = None,
    name: str | None = None,
    *,
    stride: Sides | None = None,
    padding: Border = 0,
    ceil: bool = False,
    count_padding: bool = True,
) -> Tensor:
    """The root of the mean square."""
    return _pool("l2", x, size, name, stride, padding, ceil, count_padding)


def resize(
    x: Tensor,
    size: Sides | None = None,
    name: str | None = None,
    *,
    scale: float | tuple[float, float] | None = None,
    mode: ops.ResizeMode = "nearest",
    coordinates: ops.Coordinates = "half_pixel",
) -> Tensor:
    """To `size`, or to the sides times `scale`, rounded down. Pixels beyond the edge repeat it."""
    require_map(x, name or "resize")
    require((size is None) != (scale is None), f"Layer {name or 'resize'!r} needs either a size or a scale.")
    if size is None:
        ratios = np.asarray(scale)
        require(ratios.shape in ((), (2,)), f"Layer {name or 'resize'!r} needs one scale or two, not {scale!r}.")
        size = tuple((np.multiply(x.shape[1:3], ratios) + 1e-6).astype(int))  # 100 * 0.29 is just under 29
    rounding: ops.Rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    return apply(ops.Resize(pair(size), mode, coordinates, rounding), x, name=name)


def _pool(
    function: ops.PoolKind,
    x: Tensor,
    size: Sides | None,
    name: str | None,
    stride: Sides | None,
    padding: Border,
    ceil: bool,
    count_padding: bool,
) -> Tensor:
    require_map(x, name or f"{function} pool")
    whole = x.shape[1], x.shape[2]
    window = whole if size is None else pair(size)
    steps = window if stride is None else pair(stride)
    pads = place(x, window, steps, padding)
    extra = overhang(x, window, steps, pads) if ceil else (0, 0)
    if window == whole and pads == ops.NO_PADDING and function != "l2":
        return apply(ops.Reduce("max" if function == "max" else "mean", (1, 2)), x, name=name)
    return apply(ops.Pool(function, window, steps, pads, extra, count_padding), x, name=name)
