"""Layers that keep each channel in or near its own lane: depthwise and narrow groups, pools, resizes and reductions."""

import math
from collections.abc import Callable

import numpy as np

from zoo.backend import Group
from zoo.graph import Tensor, ops, resize_taps
from zoo_neon.kernels.contracts import (
    Direct,
    DirectArguments,
    Gather,
    GatherArguments,
    Rowwise,
    RowwiseArguments,
    Spec,
)
from zoo_neon.kernels.cpu import LANES, VECTORS
from zoo_neon.layers.base import BandedLayer, Context, Ending, Layer, Places, split, wide_values
from zoo_neon.layers.windows import Reader, Windows
from zoo_neon.memory import round_up
from zoo_neon.schedule import Call, Stage, Task

FIRST_LEVEL_BYTES = 20_000  # of weights that stay in the nearest cache while pixels pass through it


class Channelwise(BandedLayer):
    """One kernel over windows and channels."""

    kernel: Spec
    windows: Windows
    channel_unit: int
    channel_blocks = 1

    def arguments(self, places: Places) -> tuple[object, ...]:
        raise NotImplementedError

    def band(self, places: Places, lines: range) -> Task:
        arguments = self.arguments(places)
        return [Call(self.kernel, arguments, self.windows.in_lines(lines), block) for block in self._channels(1)]

    def lines_read(self, lines: range) -> range:
        return self.windows.lines_read(lines)

    def stages(self, places: Places, batch: int) -> list[Stage]:
        arguments, tasks = self.arguments(places), self.context.tasks_for(batch * self.cycles)
        windows = range(batch * self.windows.count)
        columns = self._channels(tasks // len(windows))
        blocks = split(windows, -(-tasks // len(columns)))
        return [[[Call(self.kernel, arguments, block, channels)] for block in blocks for channels in columns]]

    def _channels(self, parts: int) -> list[range]:
        return split(range(self.x.shape[-1]), max(parts, self.channel_blocks), self.channel_unit)


class DirectConvolution(Channelwise):
    channel_unit = LANES

    @staticmethod
    def suits(node: Tensor) -> bool:
        x, weights, _ = node.inputs
        group, taps = weights.shape[1], math.prod(weights.shape[2:])
        fits_lanes = group == 1 or (group < LANES and LANES % group == 0 and not x.type.quantization)
        return x.shape[3] == node.shape[3] > group and fits_lanes and taps * group <= 80

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        weights = wide_values(self.node.inputs[1])
        channels, size, taps = *weights.shape[:2], math.prod(weights.shape[2:])
        self.ending = Ending(group, self.heap, weights)
        self.method = "optimized3x3" if weights.shape[1:] == (1, 3, 3) else "direct"

        most = min(8, (VECTORS.registers * 3 // 4 if size > 4 else VECTORS.registers // 2) // size)
        pixels = min(range(most, 0, -1), key=lambda count: round_up(self.node.shape[2], count) * (1 + 1 / count))
        self.detail = f"{pixels}x{LANES}"
        single, tiles = Windows.of_conv(self.node), Windows.tiling(self.node.shape, (1, pixels))
        stride = single.columns[1, 0] - single.columns[0, 0] if len(single.columns) > 1 else 0
        # A tile's pixels share most of their columns, and each is loaded once.
        spread = single.columns[0] + stride * np.arange(pixels)[:, None]
        columns, which = np.unique(spread, return_inverse=True)
        reads = np.arange(single.lines.shape[1])[:, None] * len(columns) + which.reshape(pixels, 1, -1)
        self.windows = Windows(single.height, single.width, single.lines, tiles.columns[:, :1] * stride + columns)
        self.reader = Reader(self.x, self.windows, context)
        self.targets = self.heap.keep(tiles.table(context.max_batch))
        finish = self.ending.finish(channels, LANES)
        self.kernel = Direct(self.x.dtype, finish, tuple(map(tuple, reads.reshape(pixels, taps).tolist())), size)

        padded = np.pad(weights.reshape(channels, size, taps), ((0, -channels % LANES), (0, 0), (0, 0)))
        lane = np.arange(len(padded))[:, None]
        diagonals = padded[lane ^ np.arange(size), lane % size].reshape(-1, LANES, size, taps)
        self.weights = self.heap.keep(diagonals.transpose(0, 3, 2, 1))
        self.weight_bytes, self.cycles = padded.nbytes, self.node.multiplies / LANES * 0.7
        self.channel_blocks = -(-self.weight_bytes // FIRST_LEVEL_BYTES)

    def arguments(self, places: Places) -> DirectArguments:
        return DirectArguments(
            self.reader.source(places[self.x]), self.ending.arguments(places), self.targets, self.weights
        )


class Gathering(Channelwise):
    """A pool, a resize, a reduction that leaves the last axis alone, or a depthwise convolution of any shape."""

    method = "gather"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, x, channels = self.node.op, self.x, self.x.shape[-1]
        filters = wide_values(self.node.inputs[1]) if isinstance(op, ops.Conv) else None
        self.ending = Ending(group, self.heap, filters)
        if filters is not None:
            self.method, function = "gemv", "depthwise"
            self.windows, weights = Windows.of_conv(self.node), filters.reshape(channels, -1).T
        else:
            function, self.windows, weights = _WINDOWS[type(op)](op, x, self.node)
            weights = np.tile(weights.astype(np.float32).reshape(self.windows.count, -1), (context.max_batch, 1))
        self.weights, self.weights_pitch = self.heap.keep(weights), weights[0].nbytes
        self.reader = Reader(x, self.windows, context, fill=-math.inf if function == "max" else 0)
        vectors = next(
            count for count in (4, 2, 1) if round_up(channels, count * LANES) <= round_up(channels, LANES) * 1.2
        )
        self.channel_unit = vectors * LANES
        self.kernel = Gather(x.dtype, self.ending.finish(channels, self.channel_unit), function, vectors)
        self.cycles = self.windows.count * (self.windows.taps + 2) * -(-channels // LANES) * 1.5

    def arguments(self, places: Places) -> GatherArguments:
        source = self.reader.source(places[self.x])
        return GatherArguments(source, self.ending.arguments(places), self.weights, self.weights_pitch)


def _pool(op: ops.Pool, x: Tensor, node: Tensor) -> tuple[str, Windows, np.ndarray]:
    windows = Windows.sliding(x.shape, node.shape, op.size, op.stride, op.padding)
    margins = op.padding if op.count_padding else ops.NO_PADDING
    lines, columns = (
        ((indices >= -before) & (indices < side + after)).sum(axis=1)
        for indices, side, (before, after) in zip((windows.lines, windows.columns), x.shape[1:3], margins, strict=True)
    )
    return "mean" if op.function == "average" else op.function, windows, np.outer(lines, columns)


def _resize(op: ops.Resize, x: Tensor, node: Tensor) -> tuple[str, Windows, np.ndarray]:
    (lines, down), (columns, across) = (resize_taps(op, axis, x.shape[1 + axis]) for axis in (0, 1))
    return "blend", Windows(x.shape[1], x.shape[2], lines, columns), down[:, None, :, None] * across[None, :, None, :]


def _reduce(op: ops.Reduce, x: Tensor, node: Tensor) -> tuple[str, Windows, np.ndarray]:
    """Seen as a map whose lines are the axes up to the last reduced one."""
    first, stop = op.axes[0], op.axes[-1] + 1
    outer, reduced, inner = (math.prod(sizes) for sizes in (x.shape[:first], x.shape[first:stop], x.shape[stop:-1]))
    windows = Windows(outer * reduced, inner, np.arange(outer * reduced).reshape(outer, -1), np.arange(inner)[:, None])
    return op.function, windows, np.full(windows.count, reduced)


_WINDOWS: dict[type, Callable[..., tuple[str, Windows, np.ndarray]]] = {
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
