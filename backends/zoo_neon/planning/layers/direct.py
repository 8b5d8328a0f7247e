"""Depthwise convolution, and groups narrower than a vector."""

import math
from typing import Any

from zoo.backend import Group, ceil_div, round_up
from zoo.graph import DType, Tensor, ops
from zoo_neon.contracts.direct import Direct, DirectArguments, WideDepthwise, WideDepthwiseArguments
from zoo_neon.cpu import LANES, VECTORS
from zoo_neon.packing.channelwise import pack_diagonals, takes_line_words, word_depth
from zoo_neon.packing.weights import Weights
from zoo_neon.planning.addresses import Address, Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.layers.channelwise import Channelwise
from zoo_neon.planning.tasks import Call, Task
from zoo_neon.planning.windows import Windows

MOST_LINES = 4  # in a tile; more would need more addresses than there are registers
FEWEST_LINES_TO_HOLD_WEIGHTS = 3
MOST_UNROLLED_MULTIPLIES = 80  # for one pixel
LONGEST_CHAIN, CHAINS = 12, 5  # a sum of more taps is split into so many, which do not wait for each other
CYCLES_PER_MULTIPLY = 0.7  # of whole vectors
MOST_PIXELS, FEWEST_PIXELS = 14, 4  # in a wide window's tile
WIDEST_REACH = 13  # of a window, beyond which a block is mostly its border
BLOCK_BYTES = 26 << 10  # which leaves room in the nearest cache for the weights


class LanePerChannel(Channelwise):
    """A subclass chooses the `kernel`."""

    channel_unit = LANES
    kernel: Address

    def __init__(self, group: Group, context: Context, slides: bool) -> None:
        super().__init__(group, context)
        self.packed = packed = context.packed(pack_diagonals, Weights.of(self.node), self.x.dtype, slides)
        self.epilogue = EpiloguePlan.of(group, context, packed.bias)
        self.windows, self.weights, self.weight_bytes = Windows.of_conv(self.node), packed.weights, packed.nbytes
        self.cycles = self.node.multiplies / LANES / packed.depth * CYCLES_PER_MULTIPLY

    def tasks(self, x: Place, out: Place, residual: Place, blocks: list[tuple[range, range]]) -> list[Task]:
        height, tasks = self.windows.down.length, []
        arguments: dict[int, tuple[Any, ...]] = {}
        for lines, channels in blocks:
            task = []
            for image in range(lines.start // height, (lines.stop - 1) // height + 1):
                if image not in arguments:
                    arguments[image] = self._completed(self._arguments(x, out, residual, image))
                own_lines = range(max(lines.start - image * height, 0), min(lines.stop - image * height, height))
                task.append(Call(self.kernel, arguments[image], own_lines, channels, self._block(own_lines)))
            tasks.append(task)
        return tasks

    def _block(self, lines: range) -> int:
        """The lines that the kernel takes at a time, or 0 for all of them."""
        return 0

    def _completed(self, arguments: DirectArguments) -> tuple[Any, ...]:
        return arguments

    def _arguments(self, x: Place, out: Place, residual: Place, image: int) -> DirectArguments:
        down, across = self.windows
        if image:
            x = x.after(image * down.side * across.side)
            out, residual = out.after(image * self.windows.per_image), residual.after(image * self.windows.per_image)
        return DirectArguments(
            x.start,
            x.pitch,
            padding=self.context.filled(self.x, 0, across.side * x.pitch),
            height=down.side,
            width=across.side,
            channels=self.x.shape[3],
            top=-down.offsets[0],
            left=-across.offsets[0],
            out_width=across.length,
            epilogue=self.epilogue.arguments(out, residual),
            weights=self.weights,
        )


class DirectConvolution(LanePerChannel):
    @staticmethod
    def suits(node: Tensor) -> bool:
        assert isinstance(node.op, ops.Conv)
        x, filters, _ = node.inputs
        group, taps = filters.shape[1], math.prod(filters.shape[2:])
        if not x.shape[3] == node.shape[3] > group or node.op.dilation != (1, 1):
            return False
        depth = word_depth(filters, x.dtype)
        narrow = group < LANES and LANES % group == 0
        beats_gemm = x.dtype != DType.U8 or depth > 1  # which joins narrow integer groups
        return (group == 1 or (narrow and beats_gemm)) and taps * group // depth <= MOST_UNROLLED_MULTIPLIES

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context, slides=True)
        op, (channels, group_size, height, width) = self.node.op, self.node.inputs[1].shape
        assert isinstance(op, ops.Conv)
        packed = self.packed
        chains = CHAINS if packed.group == 1 and packed.taps > LONGEST_CHAIN else 1
        sums = packed.group * chains
        kept_columns = max(packed.taps // height - op.stride[1], 1)

        def registers(lines: int) -> int:
            """For the columns that a tile keeps from pixel to pixel, two values that it loads, and its sums."""
            return ((lines - 1) * op.stride[0] + height) * kept_columns + 2 + lines * sums

        holds_weights = sums == 1 and registers(FEWEST_LINES_TO_HOLD_WEIGHTS) + packed.taps <= VECTORS.registers
        free = VECTORS.registers - 1 - (packed.taps if holds_weights else 0)
        self.line_unit = next((lines for lines in range(MOST_LINES, 1, -1) if registers(lines) <= free), 1)
        spec = Direct(
            packed.instruction,
            self.epilogue.spec(channels, LANES),
            (height, width),
            op.stride,
            packed.group,
            self.line_unit,
            holds_weights,
            packed.line_words,
            packed.depth,
            chains,
        )
        self.kernel = context.space.kernel(spec)
        self.method = "optimized3x3" if (group_size, height, width) == (1, 3, 3) else "direct"
        self.detail = f"{self.line_unit}x{LANES}"


class WideDepthwiseConvolution(LanePerChannel):
    method = "direct"

    @staticmethod
    def suits(node: Tensor) -> bool:
        assert isinstance(node.op, ops.Conv)
        x, filters, _ = node.inputs
        if not node.is_depthwise or x.shape[3] != node.shape[3] or max(node.op.window(filters.shape)) > WIDEST_REACH:
            return False
        if node.op.dilation != (1, 1):
            return max(node.op.stride) <= 2
        if takes_line_words(filters, x.dtype):
            return False
        if x.dtype == DType.U8 and node.op.stride == (1, 1):  # its taller tile hides the long epilogue
            return True
        return math.prod(filters.shape[2:]) > LONGEST_CHAIN and max(node.op.stride) <= 2

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context, slides=False)
        op, filters = self.node.op, self.node.inputs[1].shape
        assert isinstance(op, ops.Conv)
        pixels = max(FEWEST_PIXELS, min(MOST_PIXELS, VECTORS.registers - filters[3] - 2))
        if width := context.if_fixed(self.node.shape[2]):
            pixels = min(range(pixels, FEWEST_PIXELS - 1, -1), key=lambda n: round_up(width, n) * (1 + 3 / n))
        epilogue = self.epilogue.spec(filters[0], LANES)
        spec = WideDepthwise(self.packed.instruction, epilogue, filters[2:], op.stride, op.dilation, pixels)
        self.kernel, self.detail = context.space.kernel(spec), f"{pixels}x{LANES}"
        reach, line_bytes = op.window(filters)[0], spec.columns * LANES * 4
        self._most_lines = max(reach // 2 + 1, (BLOCK_BYTES // line_bytes - reach) // op.stride[0] + 1)
        self._block_bytes = ((self._most_lines - 1) * op.stride[0] + reach) * line_bytes

    def _block(self, lines: range) -> int:
        return ceil_div(len(lines), ceil_div(len(lines), self._most_lines))

    def _completed(self, arguments: DirectArguments) -> tuple[Any, ...]:
        block = self.context.space.local("depthwise block", self._block_bytes)
        return WideDepthwiseArguments(arguments, block, len(self.windows.down.offsets))
