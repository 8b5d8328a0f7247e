"""Layers that keep each channel in or near its own lane: depthwise and narrow groups, pools, resizes and reductions."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zoo.backend import Group
from zoo.graph import Tensor, encode, ops, resize_taps
from zoo_neon.kernels.contracts import (
    IDENTITY,
    Axis,
    Direct,
    DirectArguments,
    Gather,
    GatherArguments,
    Rowwise,
    RowwiseArguments,
    product_for,
)
from zoo_neon.kernels.cpu import LANES, VECTORS
from zoo_neon.layers.base import BandedLayer, Context, Ending, Layer, Places, split, wide_values
from zoo_neon.layers.product import input_shift
from zoo_neon.layers.windows import Windows
from zoo_neon.memory import round_up
from zoo_neon.schedule import Call, Stage, Task

MOST_LINES = 4  # in a tile; more would need more addresses than there are registers


class Channelwise(BandedLayer):
    """Any block of lines and channels is a task."""

    windows: Windows
    channel_unit: int

    @abstractmethod
    def task(self, places: Places, lines: range, channels: range) -> Task: ...

    def band(self, places: Places, lines: range) -> Task:
        return self.task(places, lines, range(self.x.shape[-1]))

    def lines_read(self, lines: range) -> range:
        return self.windows.lines_read(lines)

    def shares_columns(self, batch: int) -> None:
        return None

    def stages(self, places: Places, batch: int) -> list[Stage]:
        tasks, threads = self.context.tasks_for(batch * self.cycles), self.context.threads
        lines, channels = range(batch * len(self.windows.lines)), range(self.x.shape[-1])
        if places[self.output].by_columns or len(lines) < threads:
            return [[self.task(places, lines, part) for part in split(channels, tasks, self.channel_unit)]]
        shares = split(lines, min(tasks, threads))
        parts = [part for share in shares for part in split(share, tasks // len(shares), self.line_unit)]
        return [[self.task(places, part, channels) for part in parts]]


class DirectConvolution(Channelwise):
    channel_unit = LANES

    @staticmethod
    def suits(node: Tensor) -> bool:
        x, weights, _ = node.inputs
        group, taps = weights.shape[1], math.prod(weights.shape[2:])
        fits_lanes = group == 1 or (group < LANES and LANES % group == 0 and not x.type.quantization)
        dense = getattr(node.op, "dilation", None) == (1, 1)
        return x.shape[3] == node.shape[3] > group and fits_lanes and dense and taps * group <= 80

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, weights = self.node.op, wide_values(self.node.inputs[1])
        assert isinstance(op, ops.Conv)
        channels, size, height, width = weights.shape
        signed_bytes = product_for(self.x.dtype).depth == 4 and (weights.astype(np.int8) == weights).all()
        dots = bool(signed_bytes and 1 < width < 4)
        self.ending = Ending(group, self.heap, weights, input_shift(self.x.dtype) * dots)
        self.windows, self.padding = Windows.of_conv(self.node), op.padding
        self.method = "optimized3x3" if weights.shape[1:] == (1, 3, 3) else "direct"
        if dots:
            words = np.pad(weights.astype(np.int8, order="C"), ((0, 0), (0, 0), (0, 0), (0, 4 - width)))
            weights = words.view(np.int32)
        taps = math.prod(weights.shape[2:])

        def registers(lines: int) -> int:
            return ((lines - 1) * op.stride[0] + height) * max(taps // height - op.stride[1], 1) + 2 + lines * size

        holds_weights = size == 1 and registers(3) + taps <= VECTORS.registers
        free = VECTORS.registers - 1 - holds_weights * taps
        self.line_unit = max(lines for lines in range(1, MOST_LINES + 1) if lines == 1 or registers(lines) <= free)
        self.detail = f"{self.line_unit}x{LANES}"
        finish = self.ending.finish(channels, LANES)
        self.kernel = Direct(
            self.x.dtype, finish, (height, width), op.stride, size, self.line_unit, holds_weights, dots
        )

        padded = np.pad(weights.reshape(channels, size, taps), ((0, -channels % LANES), (0, 0), (0, 0)))
        lane = np.arange(len(padded))[:, None]
        diagonals = padded[lane ^ np.arange(size), lane % size].reshape(-1, LANES, size, taps)
        self.weights = self.heap.keep(diagonals.transpose(0, 3, 2, 1))
        self.weight_bytes, self.cycles = padded.nbytes, self.node.multiplies / LANES * 0.7
        self._padding_lines: dict[int, int] = {}

    def task(self, places: Places, lines: range, channels: range) -> Task:
        x, finish, task = places[self.x], self.ending.arguments(places), []
        (_, height, width, depth), (_, out_height, out_width, _) = self.x.shape, self.node.shape
        if x.pitch not in self._padding_lines:
            zeros = np.zeros(width * x.pitch // self.x.dtype.storage.itemsize)
            self._padding_lines[x.pitch] = self.heap.keep(encode(zeros, self.x.type))
        (top, _), (left, _) = self.padding
        for image in range(lines[0] // out_height, lines[-1] // out_height + 1):
            first, pixels = image * out_height, image * out_height * out_width
            out, residual = finish.out + pixels * finish.out_pitch, finish.residual + pixels * finish.residual_pitch
            source = x.start + image * height * width * x.pitch, x.pitch, self._padding_lines[x.pitch]
            ending = finish._replace(out=out, residual=residual)
            arguments = DirectArguments(*source, height, width, depth, top, left, out_width, ending, self.weights)
            own = range(max(lines.start - first, 0), min(lines.stop - first, out_height))
            task.append(Call(self.kernel, arguments, own, channels))
        return task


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


class AlongRows(Layer):
    """Softmax, or a reduction that ends at the last axis."""

    method = "rowwise"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op = self.node.op
        self.length = math.prod(self.x.shape[op.axes[0] if isinstance(op, ops.Reduce) else -1 :])
        self.ending = Ending(group, self.heap)
        self.kernel = Rowwise(self.x.dtype, self.ending.finish(1, LANES), getattr(op, "function", "softmax"))

    def stages(self, places: Places, batch: int) -> list[Stage]:
        x = places[self.x]
        arguments = RowwiseArguments(x.start, x.pitch * self.length // self.x.shape[-1], self.ending.arguments(places))
        rows = range(batch * self.x.type.size // self.length)
        blocks = split(rows, self.context.tasks_for(len(rows) * (self.length + 30)))
        return [[[Call(self.kernel, arguments, block, range(self.length))] for block in blocks]]
