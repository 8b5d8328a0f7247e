"""Depthwise convolution, and groups narrower than a vector."""

import math

import numpy as np

from zoo.backend import Group
from zoo.graph import DType, Tensor, encode, ops
from zoo_neon.kernels.contracts import Direct, DirectArguments, product_for
from zoo_neon.kernels.cpu import LANES, VECTORS
from zoo_neon.layers.base import Context, Places, wide_values
from zoo_neon.layers.channelwise import Channelwise
from zoo_neon.layers.ending import Ending
from zoo_neon.layers.product import input_shift
from zoo_neon.layers.windows import Windows
from zoo_neon.schedule import Call, Task

MOST_LINES = 4  # in a tile; more would need more addresses than there are registers


class DirectConvolution(Channelwise):
    channel_unit = LANES

    @staticmethod
    def suits(node: Tensor) -> bool:
        x, weights, _ = node.inputs
        group, taps = weights.shape[1], math.prod(weights.shape[2:])
        narrow = group < LANES and LANES % group == 0
        fits_lanes = group == 1 or (narrow and (not x.type.quantization or _depth(node) == 4))
        dense = getattr(node.op, "dilation", None) == (1, 1)
        return x.shape[3] == node.shape[3] > group and fits_lanes and dense and taps * group // _depth(node) <= 80

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, weights = self.node.op, wide_values(self.node.inputs[1])
        assert isinstance(op, ops.Conv)
        channels, size, height, width = weights.shape
        signed_bytes = product_for(self.x.dtype).depth == 4 and (weights.astype(np.int8) == weights).all()
        dots, depth = bool(signed_bytes and size == 1 and 1 < width < 4), _depth(self.node)
        self.ending = Ending(group, self.heap, weights, input_shift(self.x.dtype) * (dots or depth > 1))
        self.windows, self.padding = Windows.of_conv(self.node), op.padding
        self.method = "optimized3x3" if weights.shape[1:] == (1, 3, 3) else "direct"
        if dots:
            words = np.pad(weights.astype(np.int8, order="C"), ((0, 0), (0, 0), (0, 0), (0, 4 - width)))
            weights = words.view(np.int32)
        elif depth > 1:
            stored = np.ascontiguousarray(self.node.inputs[1].read().transpose(0, 2, 3, 1))
            weights, size = stored.view(np.int32).transpose(0, 3, 1, 2), size // depth
        taps = math.prod(weights.shape[2:])
        chains = 5 if size == 1 and taps > 12 else 1
        sums = size * chains

        def registers(lines: int) -> int:
            """For the columns that a tile keeps from step to step, two that it loads, and its sums."""
            return ((lines - 1) * op.stride[0] + height) * max(taps // height - op.stride[1], 1) + 2 + lines * sums

        holds_weights = sums == 1 and registers(3) + taps <= VECTORS.registers
        free = VECTORS.registers - 1 - holds_weights * taps
        self.line_unit = max(lines for lines in range(1, MOST_LINES + 1) if lines == 1 or registers(lines) <= free)
        self.detail = f"{self.line_unit}x{LANES}"
        finish = self.ending.finish(channels, LANES)
        self.kernel = Direct(
            self.x.dtype, finish, (height, width), op.stride, size, self.line_unit, holds_weights, dots, depth, chains
        )

        padded = np.pad(weights.reshape(channels, size, taps), ((0, -channels % LANES), (0, 0), (0, 0)))
        lane = np.arange(len(padded))[:, None]
        diagonals = padded[lane ^ np.arange(size) * depth, lane // depth % size].reshape(-1, LANES, size, taps)
        self.weights = self.heap.keep(diagonals.transpose(0, 3, 2, 1))
        self.weight_bytes, self.cycles = padded.nbytes, self.node.multiplies / LANES / depth * 0.7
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


def _depth(node: Tensor) -> int:
    """How many of a group's channels one lane can multiply at once, with the weights as they are stored."""
    x, weights, _ = node.inputs
    depth, quantization = product_for(x.dtype).depth, weights.type.quantization
    as_stored = (weights.dtype, depth) in ((DType.BF16, 2), (DType.I8, 4)) and not (
        quantization and quantization.offset
    )
    return depth if as_stored and weights.shape[1] % depth == 0 else 1
