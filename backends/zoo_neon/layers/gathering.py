"""Layers that combine a window of pixels channel by channel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zoo.backend import Group
from zoo.graph import Tensor, encode, ops, resize_taps
from zoo_neon.kernels.contracts import (
    IDENTITY,
    Axis,
    Gather,
    GatherArguments,
)
from zoo_neon.kernels.cpu import LANES
from zoo_neon.layers.base import Context, Places, wide_values
from zoo_neon.layers.channelwise import Channelwise
from zoo_neon.layers.ending import Ending
from zoo_neon.layers.windows import Windows
from zoo_neon.memory import round_up
from zoo_neon.schedule import Call, Task


class Gathering(Channelwise):
    """A pool, a resize, a reduction that leaves the last axis alone, or a depthwise convolution of any shape."""

    method = "gather"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, x, channels = self.node.op, self.x, self.x.shape[-1]
        filters = wide_values(self.node.inputs[1]) if isinstance(op, ops.Conv) else None
        self.ending = Ending(group, self.heap, filters)
        if filters is None:
            function, self.windows, (down, across) = _WINDOWS[type(op)](op, x)
        else:
            self.method, function, self.windows, down, across = "gemv", "depthwise", Windows.of_conv(self.node), 0, 0
        self.filters = 0 if filters is None else self.heap.keep(filters.reshape(channels, -1).T)
        self.padding = self.heap.keep(encode(np.full(channels, IDENTITY.get(function, 0)), x.type))

        def axis(sources: np.ndarray, weights: np.ndarray) -> Axis:
            return Axis(self.heap.keep(sources), self.heap.keep(weights, np.float32), sources.shape[1])

        lines, columns = self.windows.axes(context.max_batch)
        self.down = axis(lines, np.tile(np.broadcast_to(down, self.windows.lines.shape), (context.max_batch, 1)))
        self.across = axis(columns, np.broadcast_to(across, columns.shape))
        vectors = next(
            count for count in (4, 2, 1) if round_up(channels, count * LANES) <= round_up(channels, LANES) * 1.2
        )
        self.channel_unit = vectors * LANES
        self.kernel = Gather(x.dtype, self.ending.finish(channels, self.channel_unit), function, vectors)
        self.cycles = self.windows.count * (self.windows.taps + 2) * -(-channels // LANES) * 1.5

    def task(self, places: Places, lines: range, channels: range) -> Task:
        x, finish, width = places[self.x], self.ending.arguments(places), len(self.windows.columns)
        filters = self.filters, 4 * self.x.shape[-1]
        arguments = GatherArguments(x.start, x.pitch, self.padding, self.down, self.across, width, finish, *filters)
        return [Call(self.kernel, arguments, lines, channels)]


Taps = tuple[str, Windows, Sequence[Any]]  # the kernel's function, its windows, and its weights down and across


def _pool(op: ops.Pool, x: Tensor) -> Taps:
    windows = Windows.sliding(x.shape, op.shape(x.shape), op.size, op.stride, op.padding)
    margins = op.padding if op.count_padding else ops.NO_PADDING
    counts = [
        ((indices >= -before) & (indices < side + after)).sum(axis=1, keepdims=True)
        for indices, side, (before, after) in zip((windows.lines, windows.columns), x.shape[1:3], margins, strict=True)
    ]
    return "mean" if op.function == "average" else op.function, windows, counts


def _resize(op: ops.Resize, x: Tensor) -> Taps:
    (lines, down), (columns, across) = (resize_taps(op, axis, x.shape[1 + axis]) for axis in (0, 1))
    return "blend", Windows(x.shape[1], x.shape[2], lines, columns), (down, across)


def _reduce(op: ops.Reduce, x: Tensor) -> Taps:
    """Seen as a map whose lines are the axes up to the first reduced one."""
    first, stop = op.axes[0], op.axes[-1] + 1
    outer, rest, inner = (math.prod(sizes) for sizes in (x.shape[:first], x.shape[first + 1 : stop], x.shape[stop:-1]))
    lines, columns = np.arange(outer * x.shape[first]).reshape(outer, -1), np.arange(rest * inner).reshape(rest, -1).T
    return op.function, Windows(lines.size, columns.size, lines, columns), (x.shape[first], rest)


_WINDOWS: dict[type, Callable[..., Taps]] = {
    ops.Pool: _pool,
    ops.Resize: _resize,
    ops.Reduce: _reduce,
}
