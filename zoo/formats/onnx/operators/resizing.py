"""Resize and Upsample. Filters wider than two taps become a matrix product for each axis."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, get_args

import numpy as np

from zoo import limits
from zoo.formats.onnx.axes import CHANNELS_LAST, plain
from zoo.formats.onnx.constants import filled, held
from zoo.formats.onnx.operators.table import converts, support
from zoo.formats.onnx.value import Value
from zoo.graph import ops
from zoo.graph.ops import require

HOST_COORDINATES = ("half_pixel_symmetric", "tf_crop_and_resize")


@converts("Resize", selects=True)
def resize(
    x: Value,
    roi: np.ndarray | None = None,
    scales: Any = None,
    sizes: np.ndarray | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Value:
    if opset < 11:
        return upsample(x, roi, mode=mode)
    coordinates = coordinate_transformation_mode
    if (coordinates, mode, nearest_mode) == ("tf_half_pixel_for_nn", "nearest", "floor"):  # half a pixel further on
        coordinates, nearest_mode = "half_pixel", "round_prefer_ceil"
    require(coordinates in (*get_args(ops.Coordinates), *HOST_COORDINATES), f"its coordinates are {coordinates!r}")
    support(coordinates not in HOST_COORDINATES, f"its coordinates are {coordinates!r}")
    chosen = [x.axis(axis) for axis in axes or range(x.ndim)]
    shape, ratios = np.array(x.shape), np.ones(x.ndim)
    if sizes is None or not sizes.size:
        require(scales is not None and len(scales) == len(chosen), "it needs a scale or a size for each axis")
        ratios[chosen] = scales
        shape = _scaled(x, ratios)
    elif keep_aspect_ratio_policy == "stretch":
        shape[chosen] = sizes
        ratios = shape / x.shape
    else:
        choose = {"not_larger": min, "not_smaller": max}[keep_aspect_ratio_policy]
        ratios[chosen] = choose(sizes / shape[chosen])
        shape = np.floor(shape * ratios + 0.5).astype(int)
    if mode == "cubic" or (mode == "linear" and antialias and ratios.min() < 1):
        kernel = partial(_cubic, a=cubic_coeff_a) if mode == "cubic" else _triangle
        for axis in np.flatnonzero(ratios != 1).tolist():
            side, ratio = x.shape[axis], ratios[axis]
            centres = _centres(side, shape[axis], ratio, coordinates)
            matrix = _mixing_matrix(side, centres, kernel, min(ratio, 1) if antialias else 1, bool(exclude_outside))
            x = x.along_last(
                axis, ops.MatMul(), held(matrix.astype(np.float32)).tensor, filled(matrix.shape[:1], 0).tensor
            )
        return x
    return _resample(x, shape, ratios, mode, coordinates, nearest_mode)


@converts("Upsample", selects=True)
def upsample(x: Value, scales: Any, *, mode: str = "nearest") -> Value:
    ratios = np.array(scales, float)
    require(mode != "nearest" or not ratios.min() < 1 < ratios.max(), "it shrinks one axis and enlarges another")
    return _resample(x, _scaled(x, ratios), ratios, mode, "asymmetric", "ceil" if ratios.min() < 1 else "floor")


def _scaled(x: Value, ratios: np.ndarray) -> np.ndarray:
    return np.multiply(x.shape, ratios, dtype=np.float32).astype(int)


def _resample(x: Value, shape: np.ndarray, ratios: np.ndarray, mode: str, coordinates: Any, rounding: Any) -> Value:
    require(mode in ("nearest", "linear", "bilinear"), f"its mode is {mode!r}")
    changed = set(np.flatnonzero(ratios != 1).tolist())
    on_map = x.ndim == 4 and (changed <= {2, 3} or changed <= {1, 2})
    support(on_map, "it resizes something other than the rows and columns of a feature map")
    order = CHANNELS_LAST if changed <= {2, 3} else plain(4)
    rows, columns = order[1:3]
    size = int(shape[rows]), int(shape[columns])
    scales = None if _is_whole(ratios * x.shape, shape, coordinates) else (float(ratios[rows]), float(ratios[columns]))
    op = ops.Resize(size, "nearest" if mode == "nearest" else "bilinear", coordinates, rounding, scales)
    return x.on_maps(op, order=order) if changed else x


def _is_whole(scaled: np.ndarray | float, rounded: np.ndarray | int, coordinates: str) -> bool:
    whole = np.allclose(scaled, rounded, rtol=1e-6, atol=0)
    # The standard's examples take the corner from the size before rounding, and ONNX Runtime from that after.
    require(whole or coordinates != "align_corners", "it aligns corners at a size that is not whole")
    return whole


def _centres(side: int, count: int, ratio: float, coordinates: str) -> np.ndarray:
    """Where each output lies among the source pixels."""
    if coordinates == "align_corners" and _is_whole(side * ratio, count, coordinates):
        return np.linspace(0, side - 1, count)
    half = 0 if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and count == 1) else 0.5
    return (np.arange(count) + half) / ratio - half


def _mixing_matrix(
    side: int, centres: np.ndarray, kernel: Callable[[np.ndarray], np.ndarray], narrowing: float, inside_only: bool
) -> np.ndarray:
    """Each output's weight for each source pixel. Pixels beyond the edge repeat it, or else do not count."""
    limits.enforce("Its matrix of weights", 8 * len(centres) * side, limits.TENSOR_BYTES, "bytes")
    reach = math.ceil(2 / narrowing)
    sources = np.floor(centres).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    inside = sources.clip(0, side - 1)
    weights = kernel(np.abs(sources - centres[:, None]) * narrowing)
    if inside_only:
        weights[sources != inside] = 0
    matrix = np.zeros((len(centres), side))
    np.add.at(matrix, (np.arange(len(centres))[:, None], inside), weights / weights.sum(axis=1, keepdims=True))
    return matrix


def _triangle(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys's kernel."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
    return np.select([distance <= 1, distance < 2], [near, far])
