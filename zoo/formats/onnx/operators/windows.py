"""Convolution and pooling. A signal of one dimension is a map of one row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.formats.onnx.operators.table import converts
from zoo.formats.onnx.value import Value
from zoo.graph import ops
from zoo.graph.ops import require

Ints = Sequence[int] | None


@converts("Conv")
def conv(
    x: Value,
    weights: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    maps, weights = _as_maps(x), _as_maps(weights)
    stride, dilation = _pair(strides, 1), _pair(dilations, 1)
    window = ops.Conv(dilation=dilation).window(weights.shape)
    op = ops.Conv(stride, _padding(auto_pad, pads, _same_totals(maps, window, stride)), dilation, group)
    return _like(x, maps.on_maps(op, weights, np.zeros(len(weights)) if bias is None else bias))


@converts("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: np.ndarray,
    bias: np.ndarray | None = None,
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
    maps, weights = _as_maps(x), _as_maps(weights)
    by_group = weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2)
    weights = by_group.reshape(-1, *by_group.shape[2:])
    stride, dilation, extra = _pair(strides, 1), _pair(dilations, 1), _pair(output_padding, 0)
    sides = np.array(maps.shape[2:])
    wanted = _pair(output_shape[2 - x.ndim :], 1) if output_shape else sides * stride
    surplus = (sides - 1) * stride + ops.Conv(dilation=dilation).window(weights.shape) + extra - wanted
    if output_shape:
        auto_pad = "SAME_UPPER" if auto_pad == "SAME_UPPER" else "SAME_LOWER"
    if auto_pad.startswith("SAME"):
        extra = _pair((extra + np.maximum(-surplus, 0)).tolist(), 0)
    op = ops.Deconv(stride, _padding(auto_pad, pads, np.maximum(surplus, 0).tolist()), dilation, group, extra)
    return _like(x, maps.on_maps(op, weights, np.zeros(len(weights)) if bias is None else bias))


@converts("AveragePool", "MaxPool")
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
    maps = _as_maps(x)
    require(_pair(dilations, 1) == (1, 1), "its window is dilated")
    window, stride = _pair(kernel_shape, 1), _pair(strides, 1)
    padding = _padding(auto_pad, pads, _same_totals(maps, window, stride))
    overhang = [0, 0]
    for axis, (side, size, step, (before, after)) in enumerate(
        zip(maps.shape[2:], window, stride, padding, strict=True)
    ):
        room = before + side + after - size
        if ceil_mode and room + -room % step < before + side:  # a last window never starts in the padding
            overhang[axis] = -room % step
    function: ops.PoolKind = "max" if operator == "MaxPool" else "average"
    op = ops.Pool(function, window, stride, padding, _pair(overhang, 0), bool(count_include_pad))
    return _like(x, maps.on_maps(op))


def _as_maps(x: Any) -> Any:
    require(x.ndim in (3, 4), f"it works in {x.ndim - 2} dimensions, and only 1 and 2 are supported")
    return x.reshape((*x.shape[:2], -1, x.shape[-1]))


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
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        before = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
        pads = [*before, *(total - first for total, first in zip(totals, before, strict=True))]
    pads = pads or ()
    (top, left), (bottom, right) = _pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0)
    return (top, bottom), (left, right)
