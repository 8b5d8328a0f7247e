"""Convolution and pooling. A signal of one dimension is a map of one row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.formats.onnx.constants import Constant, filled
from zoo.formats.onnx.operators.table import converts, support
from zoo.formats.onnx.value import Value
from zoo.graph import ops
from zoo.graph.ops import require

Ints = Sequence[int] | None


@converts("Conv")
def conv(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    _check_lists(x, weights.shape[2:], kernel_shape, pads, strides, dilations)
    maps, weights = _as_maps(x), _as_maps(weights)
    stride, dilation = _pair(strides, 1), _pair(dilations, 1)
    window = ops.Conv(dilation=dilation).window(weights.shape)
    op = ops.Conv(stride, _padding(auto_pad, pads, _same_totals(maps, window, stride)), dilation, group)
    return _like(x, _filter(maps, op, weights, bias))


@converts("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    _check_lists(x, weights.shape[2:], kernel_shape, pads, strides, dilations)
    maps, weights = _as_maps(x), _as_maps(weights)
    if group == 1:
        weights = weights.transpose((1, 0, 2, 3))
    else:
        by_group = weights.reshape((group, -1, *weights.shape[1:])).transpose((0, 2, 1, 3, 4))
        weights = by_group.reshape((-1, *by_group.shape[2:]))
    stride, dilation, extra = _pair(strides, 1), _pair(dilations, 1), _pair(output_padding, 0)
    sides = np.array(maps.shape[2:])
    wanted = _pair(output_shape[2 - x.ndim :], 1) if output_shape else sides * stride
    surplus = (sides - 1) * stride + ops.Conv(dilation=dilation).window(weights.shape) + extra - wanted
    if output_shape:
        auto_pad = "SAME_UPPER" if auto_pad == "SAME_UPPER" else "SAME_LOWER"
    if auto_pad.startswith("SAME"):
        extra = _pair((extra + np.maximum(-surplus, 0)).tolist(), 0)
    op = ops.Deconv(stride, _padding(auto_pad, pads, np.maximum(surplus, 0).tolist()), dilation, group, extra)
    return _like(x, _filter(maps, op, weights, bias))


@converts("AveragePool", "MaxPool", selects=True)
def pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    operator: str,
) -> Value:
    _check_lists(x, kernel_shape, kernel_shape, pads, strides, dilations)
    maps = _as_maps(x)
    support(_pair(dilations, 1) == (1, 1), "its window is dilated")
    window, stride = _pair(kernel_shape, 1), _pair(strides, 1)
    padding = _padding(auto_pad, pads, _same_totals(maps, window, stride))
    overhang = list(map(_overhang, maps.shape[2:], window, stride, padding)) if ceil_mode else None
    function: ops.PoolKind = "max" if operator == "MaxPool" else "average"
    op = ops.Pool(function, window, stride, padding, _pair(overhang, 0), bool(count_include_pad))
    return _like(x, maps.on_maps(op))


def _overhang(side: int, size: int, step: int, padding: ops.Pair) -> int:
    """How far the window that ceil_mode adds runs past the padding. It is left out if it would start in the padding."""
    before, after = padding
    room = before + side + after - size
    overhang = -room % step
    return overhang if room + overhang < before + side else 0


def _filter(maps: Value, op: ops.Filter, weights: Constant, bias: Constant | None) -> Value:
    require(weights.dtype == np.float32, f"its weights are {weights.dtype}")
    return maps.on_maps(op, weights.weights, (bias or filled(weights.shape[:1], 0)).tensor)


def _check_lists(
    x: Value, window: Sequence[int], kernel_shape: Ints, pads: Ints, strides: Ints, dilations: Ints
) -> None:
    count = x.ndim - 2
    require(len(window) == count > 0, f"the window {tuple(window)} does not suit the input {x.shape}")
    require(not kernel_shape or tuple(kernel_shape) == tuple(window), "its kernel_shape is not that of its weights")
    fit = all(not given or len(given) == count for given in (strides, dilations))
    require(fit and (not pads or len(pads) == 2 * count), f"its strides, dilations or pads are not for {count} axes")


def _as_maps(x: Any) -> Any:
    support(x.ndim in (3, 4), f"it works in {x.ndim - 2} dimensions, and only 1 and 2 are supported")
    return x if x.ndim == 4 else x.reshape((*x.shape[:2], 1, -1))


def _like(x: Value, maps: Value) -> Value:
    return maps if x.ndim == 4 else maps.reshape((*maps.shape[:2], -1))


def _pair(values: Ints, default: int) -> ops.Pair:
    rows, columns = [default, default, *(values or ())][-2:]
    return rows, columns


def _same_totals(x: Value, window: Sequence[int], stride: ops.Pair) -> list[int]:
    """The padding in all, for each axis, that gives an output of ceil(side / stride)."""
    axes = zip(x.shape[2:], window, stride, strict=True)
    return [max((math.ceil(side / step) - 1) * step + size - side, 0) for side, size, step in axes]


def _padding(auto_pad: str, pads: Ints, totals: Sequence[int]) -> ops.Padding:
    require(auto_pad in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"its auto_pad is {auto_pad!r}")
    if auto_pad == "VALID":
        return ops.NO_PADDING
    if auto_pad.startswith("SAME"):  # an odd row or column goes at the end for UPPER, and at the start for LOWER
        before = [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
        pads = [*before, *(total - first for total, first in zip(totals, before, strict=True))]
    pads = pads or ()
    (top, left), (bottom, right) = _pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0)
    return (top, bottom), (left, right)
